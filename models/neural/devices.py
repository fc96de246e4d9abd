"""What differs between a CPU and a GPU."""

import ctypes
import functools
import logging
import warnings
from typing import Literal

import torch
from scipy.sparse import csr_array
from torch import Tensor

from thawline.warehouse.errors import UserError
from thawline.warehouse.servers import safe_line

type Device = Literal["auto", "cpu", "cuda"]
type Precision = Literal["auto", "float32", "bfloat16"]

# These run ahead of Python. A shape that depends on values would make Python wait, so there they do spare work instead.
ACCELERATORS = ("cuda",)
CELLS_A_GPU_BLOCK = 250_000_000  # scores held at once
_OMP_PAUSE_SOFT = 1  # from omp.h


def choose_device(wanted: str) -> torch.device:
    if wanted == "cuda" and (error := probe_gpu()):
        raise UserError(f"`device` is cuda, but PyTorch cannot use a GPU: {error}. Set `device: auto`.")
    return available_device(wanted)


def available_device(wanted: str) -> torch.device:
    """For answering: a model that was trained on a GPU must not need one."""
    return torch.device("cpu" if wanted == "cpu" or probe_gpu() else "cuda")


@functools.cache
def probe_gpu() -> str | None:
    """Run one kernel, and return why the GPU is unusable, or None if it works.

    `torch.cuda.is_available` is also true for a GPU whose architecture the installed build has no kernels for.
    """
    if not torch.cuda.is_available():
        return "none was found"
    try:
        torch.ones(1, device="cuda").add_(1).item()
    except RuntimeError as error:
        reason = safe_line(error)
        logging.getLogger("thawline").warning("The GPU is not used, because a test kernel failed: %s.", reason)
        return reason
    return None


def flush_denormals() -> None:
    """Make this thread and its OpenMP workers treat denormal floats as zero.

    Weight decay produces denormals, which slow a CPU many times over. The mode belongs to a thread and is inherited
    at thread creation, so existing workers are released. The next parallel operation starts new ones.
    """
    torch.set_flush_denormal(True)
    ctypes.CDLL(torch._C.__file__).omp_pause_resource_all(_OMP_PAUSE_SOFT)


def is_accelerator(device: torch.device) -> bool:
    return device.type in ACCELERATORS


def steady_size(count: int, device: torch.device) -> int:
    """What to pad an array to. A GPU replays recorded steps, so their shapes must be few."""
    if not is_accelerator(device):
        return count
    unit = 1 << max(count.bit_length() - 2, 0)  # so that it is 2, 3 or 4 times a power of two
    return -(-count // unit) * unit


def all_products(users: Tensor, items: Tensor, precision: Precision) -> Tensor:
    """[users, items] in float32. This is a step's one large product, and the only part worth a lower precision."""
    is_fast = users.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    is_lowered = precision == "bfloat16" or (precision == "auto" and is_fast)
    with torch.autocast(users.device.type, torch.bfloat16, is_lowered, cache_enabled=False):
        return (users @ items.T).float()


def sparse_tensor(matrix: csr_array, device: torch.device) -> Tensor:
    offsets, columns, values = (torch.tensor(part) for part in (matrix.indptr, matrix.indices, matrix.data))
    with warnings.catch_warnings(), torch.sparse.check_sparse_tensor_invariants(enable=False):
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(offsets, columns, values, matrix.shape).to(device)
