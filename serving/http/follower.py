"""Keeps a server's loaded models in step with posts, promotions, refreshes and erasures."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from polars.exceptions import PanicException

from thawline.serving.live.journal import Entry, Journal, Outcome
from thawline.serving.live.posts import with_posts
from thawline.serving.live.state import load_live
from thawline.serving.model import LoadedModel
from thawline.serving.registry import local, store
from thawline.serving.registry.bundle import Bundle
from thawline.serving.registry.local import CHAMPION
from thawline.serving.registry.readings import live_readings
from thawline.serving.registry.versions import ERASED, Registry
from thawline.serving.rules.paging import PageCache
from thawline.warehouse.errors import UserError
from thawline.warehouse.servers import safe_line
from thawline.warehouse.storage.forgotten import Forgotten, list_paths
from thawline.warehouse.storage.snapshots import CURRENT, LIVE, Warehouse

SECONDS_BETWEEN_LOOKS = 1.0
MOST_LOADED = 4  # besides the champion, and those that placements and the experiment name

_POSTS, _VERSIONS = "the newest posts", "a newer version"

logger = logging.getLogger("thawline")


@dataclass(frozen=True)
class _State:
    """What a loaded model was made from."""

    version: int
    tables: tuple[str, bool] | None  # the live ones' content, and whether they are as new as the version's own
    erasures: tuple[object, ...]


@dataclass
class _Loaded:
    model: LoadedModel
    state: _State
    forgotten: Forgotten
    head: int = 0  # of the journal, when the model last took in its entries
    lock: threading.Lock = field(default_factory=threading.Lock)


class Follower:
    """A new model is loaded and warmed beside the old one, and then takes its place, so no request waits or fails."""

    def __init__(self, project: str, page_cache_path: Path | None = None) -> None:
        """`page_cache_path` is a file in which several workers share the pages that they have returned."""
        self._get_page_cache = cache(partial(PageCache, page_cache_path))  # by alias, so that it outlasts a reload
        self.project, self.registry = project, Registry(project)
        self.journal, self._stamps = Journal(project), list[object]()
        self.journal.database.require_single_host()
        self._troubles: dict[str, bool] = {}  # whether each kind of catching up failed when it was last tried
        self._loading, self._stop = threading.Lock(), threading.Event()
        self._loaded = OrderedDict({CHAMPION: self._load(CHAMPION)})
        with self._trying(_VERSIONS):
            self._load_named()

    @property
    def is_behind(self) -> bool:
        return any(self._troubles.values())

    def has(self, wanted: str) -> bool:
        return wanted in self._loaded

    @property
    def forgotten(self) -> Forgotten:
        return self._loaded[CHAMPION].forgotten

    def model(self, wanted: str | None = None) -> LoadedModel:
        """By alias or by version number. It may lack the last second's posts."""
        return self._find(wanted or CHAMPION).model

    def newest(self, wanted: str | None = None) -> LoadedModel:
        """With every post that any worker has stored. By default the champion, with the aliases that it needs."""
        model = self._with_posts(self._find(wanted or CHAMPION))
        if wanted or not (named := model.fitted.policy.aliases):
            return model
        aliases = {name: partial(self._with_posts, loaded) for name in named if (loaded := self._loaded.get(name))}
        return replace(model, aliases=aliases | {CHAMPION: lambda: model})

    def with_version(self, only: set[object]) -> LoadedModel | None:
        return next((each.model for each in list(self._loaded.values()) if {each.model.version} == only), None)

    def store(self, entries: list[Entry]) -> list[Outcome]:
        return self.journal.append(entries, self.forgotten) if entries else []

    def follow(self) -> None:
        """Runs until `stop`."""
        while not self._stop.wait(SECONDS_BETWEEN_LOOKS):
            with self._trying(_POSTS):
                for loaded in list(self._loaded.values()):
                    self._read_journal(loaded)
                    _prepare_exploration(loaded.model)
            with self._trying(_VERSIONS):
                # Asking MLflow takes longer than a question does, so a local store's files are looked at first.
                if (stamps := self._local_stamps()) != self._stamps or not stamps:
                    self.catch_up()
                    self._stamps = stamps

    def stop(self) -> None:
        self._stop.set()

    def catch_up(self) -> None:
        store.require_answer()
        with self._loading:
            for wanted, loaded in list(self._loaded.items()):
                if wanted != CHAMPION and self.registry.find(wanted) is None:
                    del self._loaded[wanted]
                elif self._state(wanted) != loaded.state:
                    self._loaded[wanted] = self._load(wanted)
            self._load_named()

    def _load_named(self) -> None:
        if missing := self.model().fitted.policy.aliases - self._loaded.keys():
            for wanted in sorted(missing & self.registry.aliases().keys()):
                self._loaded[wanted] = self._load(wanted)

    def _with_posts(self, loaded: _Loaded) -> LoadedModel:
        """While the journal fails, no question waits for it."""
        if not self._troubles.get(_POSTS):
            with self._trying(_POSTS):
                self._read_journal(loaded)
        return loaded.model

    def _state(self, wanted: str) -> _State:
        version, live = self.registry.resolve(wanted), live_readings(self.project)
        tables = (live.key, live.sequence >= version.sequence) if live else None
        # The tag tells a machine that does not share the home.
        erasures = (version.tags.get(ERASED), *(path.stat().st_mtime_ns for path in list_paths().values()))
        return _State(version.number, tables, erasures)

    def _find(self, wanted: str) -> _Loaded:
        if (loaded := self._loaded.get(wanted)) is None:
            store.require_answer()
            self.registry.resolve(wanted)  # an unknown one is refused without waiting for the lock
            with self._loading:
                loaded = self._loaded[wanted] = self._loaded.get(wanted) or self._load(wanted)
                needed = {CHAMPION, *self.model().fitted.policy.aliases}
                for oldest in [name for name in self._loaded if name not in needed][:-MOST_LOADED]:
                    del self._loaded[oldest]
        return loaded

    def _load(self, wanted: str) -> _Loaded:
        state, forgotten = self._state(wanted), Forgotten.load()
        with self.registry.resolve(state.version).files() as folder:
            bundle = Bundle.open(folder)
            fitted = replace(load_live(bundle).warmed(), page_cache=self._get_page_cache(wanted))
            model = LoadedModel(self.project, bundle.model, state.version, fitted)
        loaded = _Loaded(model, state, forgotten)
        with self._trying(_POSTS):
            self._read_journal(loaded)
        for placement in (None, *loaded.model.fitted.policy.placements):  # builds the look-up tables
            with suppress(UserError):  # it is told to whoever asks for that placement
                loaded.model.recommend(["a stranger"], k=1, placement=placement, explain=False)
        return loaded

    def _read_journal(self, loaded: _Loaded) -> None:
        if (head := self.journal.head()) > loaded.head:
            with loaded.lock:
                fitted = with_posts(loaded.model.fitted, self.journal, loaded.forgotten)
                loaded.model, loaded.head = replace(loaded.model, fitted=fitted), head

    def _local_stamps(self) -> list[object]:
        """Empty where the store is not in the home, or a file is too new for its time to tell a further change."""
        if not local.is_in_use():
            return []
        paths = [*store.local_files(), *list_paths().values(), *Warehouse(self.project, LIVE).root.glob(f"*/{CURRENT}")]
        stats = [path.stat() for path in paths if path.exists()]
        if any(abs(time.time() - each.st_mtime) < SECONDS_BETWEEN_LOOKS for each in stats):
            return []
        return [(each.st_ino, each.st_mtime_ns, each.st_size) for each in stats]

    @contextmanager
    def _trying(self, what: str) -> Iterator[None]:
        try:
            yield
            self._troubles[what] = False
        except (Exception, PanicException) as error:  # whatever the trouble, the model in memory still answers
            if not self._troubles.get(what):
                logger.warning(
                    "Still answering from what is loaded, since %s failed to load: %s", what, safe_line(error)
                )
            self._troubles[what] = True


def _prepare_exploration(model: LoadedModel) -> None:
    """So that no question waits for a new hour's evidence."""
    if model.schema.new_item_slots or any(each.new_item_slots for each in model.fitted.policy.placements.values()):
        model.fitted.exploration.beliefs(model.fitted.encoded, time.time())
