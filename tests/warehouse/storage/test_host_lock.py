"""A home that two hosts mount. The other host is a process with another host ID."""

import subprocess
import sys
from contextlib import contextmanager

import pytest
from planted import two_genres, write_project
from servers import free_ports

from thawline.serving.live.journal import Entry, Journal
from thawline.warehouse.servers import ServerError
from thawline.warehouse.storage.forgotten import Forgotten
from thawline.warehouse.storage.home import make_folder
from thawline.warehouse.storage.host_lock import get_host_id

HOLDER = """
import pathlib, sys
from thawline.warehouse.storage import host_lock
host_lock.get_host_id = lambda: sys.argv[2]
host_lock.acquire_host_lock(pathlib.Path(sys.argv[1]), "")
print("locked", flush=True)
sys.stdin.read()
"""


@contextmanager
def hold_lock(path, host_id):
    command = [sys.executable, "-c", HOLDER, path, host_id]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"locked\n"
        yield


def append_event():
    return Journal("records").append([Entry("events", "{}")], Forgotten({}))


def test_the_journal_is_refused_only_while_another_host_uses_it(home):
    path = make_folder("projects", "records") / "journal.db"
    with hold_lock(path, "another host"), pytest.raises(ServerError, match="THAWLINE_EVENTS_DATABASE"):
        append_event()
    assert not path.exists()
    with hold_lock(path, get_host_id()):
        assert append_event() == ["stored"]


def test_commands_name_the_variable_to_set_on_a_second_host(home, thawline, tmp_path):
    project = write_project(tmp_path, two_genres(), models={"popularity": {}})
    with hold_lock(make_folder("dagster") / "history", "another host"):
        assert "THAWLINE_DAGSTER_DATABASE" in thawline("run", project, status=1).err
    thawline("run", project)
    with hold_lock(home / "projects/records/journal.db", "another host"):
        command = [sys.executable, "-c", "from thawline.pipelines.cli import main; main()", "serve", project]
        server = subprocess.run([*command, "--port", str(*free_ports(1))], capture_output=True, text=True, timeout=90)
    assert (server.returncode, "THAWLINE_EVENTS_DATABASE" in server.stderr) == (1, True)
