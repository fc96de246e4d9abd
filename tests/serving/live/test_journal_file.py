"""What happens when the journal's SQLite file is damaged or deleted."""

import os

import pytest

from thawline.serving.live.journal import Entry, Journal
from thawline.warehouse.servers import ServerError
from thawline.warehouse.storage.forgotten import Forgotten


def append_event(journal, text):
    return journal.append([Entry("events", text)], Forgotten({}))


def read_events(journal):
    return [entry.cells for batch in journal.entries("events", 0) for entry in batch]


def test_posts_go_to_a_new_journal_once_the_open_one_is_deleted(home):
    writer, reader = Journal("shop"), Journal("shop")
    append_event(writer, "before")
    old_head = reader.head()
    writer.database.path.unlink()
    assert append_event(writer, "after") == ["stored"]
    assert read_events(Journal("shop")) == read_events(reader) == ["after"]
    assert reader.head() > old_head


def test_a_write_fails_if_the_journal_is_deleted_before_it_commits(home):
    database = Journal("shop").database
    with pytest.raises(ServerError, match="removed during a write"), database.writing():
        database.path.unlink()


@pytest.mark.parametrize(("size", "is_open"), [(0, True), (5_000, True), (0, False), (8_192, False)])
def test_a_truncated_journal_is_refused_with_a_remedy_that_works(home, size, is_open):
    journal = Journal("shop")
    append_event(journal, "before")
    if not is_open:
        journal = Journal("shop")  # closes the first connection, which checkpoints the write-ahead log
    os.truncate(journal.database.path, size)
    for operation in (journal.head, lambda: append_event(journal, "lost")):
        with pytest.raises(ServerError, match=r"journal\.db is corrupt.*Delete it"):
            operation()
    journal.database.path.unlink()
    append_event(journal, "after")
    assert read_events(Journal("shop")) == ["after"]
