"""What `dagster dev` and `thawline ui` load. THAWLINE_PROJECTS lists the projects, with commas between them."""

import json
import os

from dagster import Definitions

from thawline.assets.papers.plan import PAPERS
from thawline.assets.project.loading import load_project
from thawline.pipelines.jobs import build_definitions
from thawline.pipelines.locate import project_path
from thawline.pipelines.process import tune_process
from thawline.pipelines.reproduce import reproduction_job

tune_process()

_listed = os.environ.get("THAWLINE_PROJECTS") or "demo"
_projects = json.loads(_listed) if _listed.startswith('["') else [name.strip() for name in _listed.split(",")]
_overrides = json.loads(os.environ.get("THAWLINE_SET") or "[]")

_loaded = [load_project(project_path(project), _overrides) for project in _projects if project]

definitions = Definitions.merge(build_definitions(_loaded), Definitions(jobs=list(map(reproduction_job, PAPERS))))
