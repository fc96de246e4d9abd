"""`thawline worker`: lends this machine to every process group that a project's runs call for."""

import time
from contextlib import suppress

from thawline.assets.distributed.job import ASSET, SPEC, FitTask, Job, is_wanted
from thawline.assets.progress import say
from thawline.assets.workspace import code_version
from thawline.warehouse.errors import UserError
from thawline.warehouse.storage.home import project_folder

SECONDS_BETWEEN_LOOKS = 1


def serve_jobs(project: str) -> None:
    jobs, last = project_folder(project), None
    say(f"Waiting for a run of '{project}' in {jobs}.")
    while True:
        for spec in jobs.glob(f"*/{ASSET}/*/{SPEC}"):
            with suppress(FileNotFoundError):  # a job that has just ended
                job = Job.open(spec.parent)
                if job.folder != last and job.spec.machines > 1 and is_wanted(job.folder):
                    last = job.folder
                    _take_part(job)
        time.sleep(SECONDS_BETWEEN_LOOKS)


def _take_part(job: Job) -> None:
    if job.spec.code != code_version():
        raise UserError("The run has another version of Thawline or its libraries. Install the same one here.")
    work = f"{task.model}: training" if isinstance(task := job.spec.task, FitTask) else "recommendations: listing"
    say(f"{work} in {job.spec.processes} of this machine's processes")
    with job.start() as torchrun:
        try:
            torchrun.wait()
        finally:
            torchrun.terminate()
