"""The terminal shows the cells that a message is about. Nothing that is stored or sent holds them."""

import dagster as dg
import pytest
import yaml
from observe import files_that_mention
from shop_nights import shop_log

from thawline.assets.project.loading import load_project
from thawline.pipelines.instance import open_instance
from thawline.pipelines.jobs import build_definitions
from thawline.warehouse.errors import UserError

HEADER = "user,item,time,action\n"
HEADERLESS_FILE = "secret-header,P0001,2025-04-11T10:00:00Z,buy\nC00001,P0001,2025-04-11T11:00:00Z,buy\n"


@pytest.fixture
def project(home, tmp_path, webhook):
    (tmp_path / "log").mkdir()
    rows = shop_log().filter(shop_log()["day"] <= 40).select("user", "item", "time").write_csv(include_header=False)
    (tmp_path / "log/old.csv").write_text(HEADER + rows.replace("\n", ",buy\n"))
    log = {"path": "log/*.csv", "user": "user", "item": "item", "time": "time"}
    log["event"] = {"column": "action", "weights": {"buy": 1}}
    settings = {"name": "shop", "interactions": log, "models": {"popularity": {}}, "schedule": {"webhook": webhook[0]}}
    (tmp_path / "shop.yaml").write_text(yaml.safe_dump(settings))
    return tmp_path / "shop.yaml"


def test_cells_reach_the_terminal_and_no_stored_message(project, thawline, home, tmp_path, webhook, capfd):
    thawline("run", project)
    (tmp_path / "log/a.csv").write_text(HEADERLESS_FILE)
    (tmp_path / "log/b.csv").write_text(HEADER + "C00001,P0001,2025-04-11T10:00:00Z,secret-event\n" * 10)
    (tmp_path / "log/c.csv").write_text(HEADER + '"secret-cell\nC00002",P0001,2025-04-11T10:00:00Z,buy\n')
    error_line = thawline("run", project, status=2).err.splitlines()[-1]
    assert all(f"secret-{kind}" in error_line for kind in ("header", "event", "cell"))
    reason = webhook[1][-1]["reason"]
    assert "a.csv has no column 'user'" in reason
    assert "c.csv, row 1: the cell in 'user'" in reason

    # A learned file that becomes unreadable fails the step. Outside the command line, Dagster stores what is printed.
    (tmp_path / "log/old.csv").write_text(HEADERLESS_FILE)
    assert "secret-header" in thawline("run", project, status=2).err
    with open_instance() as instance:
        job = build_definitions([load_project(project)]).resolve_job_def("train_shop")
        assert not job.execute_in_process(instance=instance, raise_on_error=False).success
    assert "secret-" not in str(capfd.readouterr())
    assert "secret-" not in str(webhook[1])
    assert {path.suffix for path in files_that_mention(home, "secret-")} == {".parquet"}  # the rejects


def test_forget_removes_the_cells_that_earlier_releases_stored(project, thawline, home, tmp_path, monkeypatch):
    thawline("run", project)
    (tmp_path / "log/a.csv").write_text(HEADERLESS_FILE)
    with monkeypatch.context() as patch:  # they stored the original messages
        patch.setattr(UserError, "redacted", property(str, lambda error, text: None), raising=False)
        thawline("run", project, status=2)
        thawline("run", project)
    (home / "logs").mkdir()
    (home / "logs/dagster-code.log").write_text("first\nWarning: the user 'secret-header' has 2,000 rows\nlast\n")
    stored = {path.name for path in files_that_mention(home, "secret-header")}
    assert {"parts.json", "manifest.json"} < stored

    (tmp_path / "erase.csv").write_text("user\nsecret-header\n")
    thawline("forget", project, "--users", tmp_path / "erase.csv")
    assert files_that_mention(home, "secret-header") == []
    assert (home / "logs/dagster-code.log").read_text().split() == ["first", "last"]
    assert "Still set aside: a.csv" in thawline("run", project).err
    assert files_that_mention(home, "secret-header") == []
    with open_instance() as instance:
        assert len(instance.get_runs(dg.RunsFilter(tags={"thawline/project": "shop"}))) == 2
