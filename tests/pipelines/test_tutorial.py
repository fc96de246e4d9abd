import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from planted import two_genres, write_project

from thawline.assets.project.loading import load_project
from thawline.models import baselines, registry

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.pipeline
def test_the_tutorial_runs_as_written(home):
    script = "\n".join(re.findall(r"```sh\n(.*?)```", (DOCS / "tutorial.md").read_text(), re.DOTALL))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-e", "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"^new-customer,\d,.*,profile,", done.stdout, re.MULTILINE)) == 6
    assert re.search(r"^new-lamp,5,.*,profile,", done.stdout, re.MULTILINE)
    assert "\nnew-customer,1,new-lamp," in done.stdout


def test_the_documented_project_file_is_valid(tmp_path):
    [example] = re.findall(r"```yaml\n(.*?)```", (DOCS / "project-file.md").read_text(), re.DOTALL)
    (tmp_path / "project.yaml").write_text(example)
    assert load_project(tmp_path / "project.yaml").schema.items.max_age == "30d"


def test_the_guides_model_trains_and_answers(home, thawline, tmp_path, monkeypatch):
    guide = (DOCS / "adding-a-model.md").read_text()
    (tmp_path / "cosine.py").write_text(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)[0])
    monkeypatch.setattr(baselines, "__path__", [*baselines.__path__, str(tmp_path)])
    monkeypatch.setitem(registry.SCORERS, *re.search(r'`"(cosine)": "(.*?)"`', guide).groups())
    project, options = write_project(tmp_path / "data", two_genres()), re.findall(r"thawline run demo (.*)", guide)[0]
    thawline("run", project, *options.split())
    answer = thawline("recommend", project, "--model", "cosine", "--user", "jazz-fan-0", "-k", 3).table
    assert answer["item"].str.starts_with("jazz").all()
