"""A folder that holds all that a process group needs for one task, and the `torchrun` command that joins it."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any, Self

import torch
from filelock import FileLock, Timeout

from thawline.warehouse.errors import UserError
from thawline.warehouse.storage.home import home, replacing

ASSET = "teams"  # on a shelf, so that pruning and `forget` reach what a killed run left
SPEC, MEMBERS, MESSAGES, FAILURE = "order.json", "members", "messages.jsonl", "failure.json"
JOINED, POSTS, START, TO_JUDGE = "joined", "posts.json", "start.safetensors", ".judge"
SECONDS_TO_GATHER = 300
# What a member passes on for the run to raise. The others' complaints of a lost peer would bury the cause.
CAUSES = (UserError, ArithmeticError, OSError)


def share_file(rank: int) -> str:
    """Its data set, or its users."""
    return f"share-{rank}"


def figure_file(weights: Path) -> Path:
    """Where the run puts the validation figure of weights that wait to be judged."""
    return weights.with_suffix(".figure")


@dataclass(frozen=True)
class FitTask:
    model: str
    settings: dict[str, Any]
    checkpoint: str  # from the job's folder, since each machine may mount the home at another path
    is_validated: bool
    seconds: float  # at most


@dataclass(frozen=True)
class BatchTask:
    bundle: str  # from the job's folder
    version: int
    k: int
    placement: str | None


@dataclass(frozen=True)
class JobSpec:
    task: FitTask | BatchTask
    processes: int
    machines: int
    timeout_seconds: float
    code: str
    pipes: dict[str, str]


@dataclass(frozen=True)
class Job:
    folder: Path
    spec: JobSpec

    @classmethod
    def open(cls, folder: Path) -> Self:
        spec = json.loads((folder / SPEC).read_text())
        task = FitTask if "model" in spec["task"] else BatchTask
        return cls(folder, JobSpec(**spec | {"task": task(**spec["task"])}))

    def post(self) -> None:
        with replacing(self.folder / SPEC) as draft:
            draft.write_text(json.dumps(asdict(self.spec)))

    def start(self, output: IO[bytes] | None = None) -> "subprocess.Popen[bytes]":
        """This machine's share of the group. They meet through files, so nothing listens but the gradients' sockets."""
        spec = self.spec
        defaults = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // spec.processes))}
        if spec.machines == 1:
            loopback = socket.if_indextoname(1)
            defaults |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
        command = [
            *(sys.executable, "-P", "-m", "torch.distributed.run", "--max-restarts=0"),
            *(f"--nnodes={spec.machines}", f"--nproc-per-node={spec.processes}"),
            f"--local-addr={socket.gethostname()}",  # only a name, to tell machines apart
            *("--rdzv-backend=c10d", "--rdzv-endpoint=./agents", f"--rdzv-id={self.folder.name}"),
            f"--rdzv-conf=store_type=file,join_timeout={SECONDS_TO_GATHER}",
            *("--module", "thawline.assets.distributed.member"),
        ]
        environment = defaults | os.environ | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", "THAWLINE_HOME": str(home())}
        return subprocess.Popen(command, cwd=self.folder, env=environment, stdout=output, stderr=output)

    @staticmethod
    def launchers_lock(folder: Path) -> FileLock:
        """Held by the run that wants the fit. The system frees it however that run ends."""
        return FileLock(folder / "launcher.lock")


def is_wanted(folder: Path) -> bool:
    try:
        with Job.launchers_lock(folder).acquire(timeout=0):
            return False
    except Timeout:
        return True
