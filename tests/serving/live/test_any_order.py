"""Whatever the order of posts, nights, refreshes, rollbacks and erasures, every route gives the same right answers."""

import itertools
import os
import shutil
import socket
import tempfile
import threading
from dataclasses import dataclass, replace
from io import StringIO
from pathlib import Path

import dagster as dg
import httpx
import polars as pl
import uvicorn
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from observe import ask, post
from planted import events, two_genres, write_project

from thawline.assets.project.loading import load_project
from thawline.pipelines.instance import open_instance
from thawline.pipelines.jobs import build_definitions
from thawline.pipelines.run import execute
from thawline.serving import load
from thawline.serving.batch import batch_path
from thawline.serving.http.app import create_app
from thawline.serving.http.follower import Follower
from thawline.serving.registry.versions import Registry

PLANTED = two_genres(users=120)
USERS = ["jazz-fan-0", "metal-fan-1", "jazz-fan-2", "newcomer-1", "newcomer-2"]
ITEMS = ["jazz-0", "jazz-1", "jazz-2", "metal-0", "metal-1", "metal-2", "launch-1", "launch-2"]
K = 50  # more than the catalogue, so a list shows everything that may be returned

some_users, some_items = st.sampled_from(USERS), st.sampled_from(ITEMS)
some_version = st.integers(0, 20)


@dataclass(frozen=True)
class Shop:
    """The files as they stood at one reading."""

    reading: int = 0
    bought: tuple = ()
    listed: frozenset = frozenset(PLANTED.items["item"])
    sold_out: frozenset = frozenset()

    @property
    def log(self):
        return pl.concat([PLANTED.interactions, events(list(self.bought))])

    def export(self, folder):
        rows = [(item, item, item.split("-")[0], int(item not in self.sold_out)) for item in sorted(self.listed)]
        items = pl.DataFrame(rows, ["item", "title", "genre", "stock"], orient="row")
        options = {"items": {"available": "stock > 0"}, "batch": {"k": K}, "keep": {"versions": 2}}
        return write_project(folder, replace(PLANTED, interactions=self.log, items=items), **options)


changes = st.lists(
    st.tuples(st.just("buy"), some_users, some_items) | st.tuples(st.sampled_from(["listed", "sold_out"]), some_items),
    min_size=1,
    max_size=4,
)
traffic = st.sets(st.sampled_from(["customers", "visitors", "bot", "id_only"]), min_size=1).map(sorted)


def read_histories(model, users, items):
    """Return the (user, item) pairs in the histories of `users`, as the scorer gets them."""
    users = pl.Series(sorted(users), dtype=pl.String)
    encoded = model.fitted.knowing(pl.Series(sorted(items), dtype=pl.String)).encoded
    history = encoded.queries(users).events
    return set(zip(users.gather(history.user), encoded.items.ids.gather(history.item), strict=True))


class Operations(RuleBasedStateMachine):
    def __init__(self, thawline, first_night, scratch):
        super().__init__()
        self.thawline, self.folder = thawline, Path(tempfile.mkdtemp(dir=scratch))
        os.environ["THAWLINE_HOME"] = str(shutil.copytree(first_night, self.folder / "home"))
        self.registry, self.files, self.live = Registry("records"), Shop(), Shop()
        self.project = self.files.export(self.folder)
        self.trained_on = {version.number: self.files for version in self.registry.versions()}
        self.erased, self.chosen, self.is_batch_behind = set(), None, False
        self.acknowledged, self.unexported, self.posted_users = set(), [], set()
        self.id_numbers, self.has_posts_since_batch = itertools.count(), False

        self.follower, listener = Follower("records"), socket.create_server(("127.0.0.1", 0))
        self.server = uvicorn.Server(uvicorn.Config(create_app(self.follower, None), lifespan="off", log_level="error"))
        self.client = httpx.Client(
            base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False, timeout=60
        )
        self.thread = threading.Thread(target=self.server.run, args=([listener],))
        self.thread.start()

    def teardown(self):
        self.client.close()
        self.server.should_exit = True
        self.thread.join()

    def post_traffic(self, kinds):
        """Post each of `kinds` of traffic over HTTP, and record what the server acknowledged."""

        def generate_ids(prefix, count):
            return [f"{prefix}-{number}" for number in itertools.islice(self.id_numbers, count)]

        pairs, profiles = [], generate_ids("signup", 200 if "id_only" in kinds else 0)
        if "customers" in kinds:
            pairs += [(user, ITEMS[next(self.id_numbers) % len(ITEMS)]) for user in USERS if user not in self.erased]
        if "visitors" in kinds:
            pairs += itertools.product(generate_ids("cookie", 15), ["jazz-3", "metal-3"])
        self.unexported += pairs
        if "bot" in kinds:
            pairs += itertools.product(generate_ids("bot", 150), ["metal-4"])
        rows = {
            "events": [{"user": user, "item": item} for user, item in pairs],
            "users": [{"user": user} for user in profiles],
        }
        assert post(self.client, **rows) == {kind: len(kind_rows) for kind, kind_rows in rows.items() if kind_rows}
        self.acknowledged.update(pairs)
        self.posted_users.update(profiles, (user for user, _ in pairs))
        self.has_posts_since_batch = True

    def read_files(self, changes, traffic, *command):
        """Customers buy, and items are listed, delisted, sold out or restocked. The export lags behind the posts."""
        exported, self.unexported = self.unexported[:20], self.unexported[20:]
        self.files = replace(self.files, bought=(*self.files.bought, *exported))
        self.post_traffic(traffic)
        for kind, *what in changes:
            now = (*self.files.bought, tuple(what)) if kind == "buy" else getattr(self.files, kind) ^ set(what)
            self.files = replace(self.files, **{"bought" if kind == "buy" else kind: now})
        self.files = replace(self.files, reading=self.files.reading + 1)
        self.thawline(command[0], self.files.export(self.folder), *command[1:])
        self.trained_on = {
            each.number: self.trained_on.get(each.number, self.files) for each in self.registry.versions()
        }

    def pick(self, place):
        return sorted(self.trained_on)[place % len(self.trained_on)]

    def state_behind(self, version):
        return max(self.live, self.trained_on[version], key=lambda shop: shop.reading)

    def followed(self):
        self.live, self.is_batch_behind = self.state_behind(self.registry.find().number), False
        self.has_posts_since_batch = False

    @initialize(traffic=traffic)
    def refresh_with_posts(self, traffic):
        """Give every order posts to preserve, whichever rules it draws."""
        self.refresh([], traffic)

    @rule(changes=changes, traffic=traffic)
    def night(self, changes, traffic):
        self.read_files(changes, traffic, "run")
        self.live, self.is_batch_behind, self.has_posts_since_batch = self.files, False, False

    @rule(changes=changes, traffic=traffic)
    def trial(self, changes, traffic):
        self.read_files(changes, traffic, "run", "--no-promote")

    @rule(changes=changes, traffic=traffic)
    def refresh(self, changes, traffic):
        self.read_files(changes, traffic, "refresh")
        self.live, self.is_batch_behind, self.has_posts_since_batch = self.files, False, False

    @rule(place=some_version)
    def promote(self, place):
        self.chosen = self.pick(place)
        self.thawline("promote", self.project, self.chosen)
        self.followed()

    @rule()
    def unpin(self):
        self.thawline("promote", self.project, "--auto")
        self.chosen = None

    @rule(place=some_version, is_ui_running=st.booleans())
    def move_alias_in_mlflow(self, place, is_ui_running):
        others = sorted(set(self.trained_on) - {self.registry.find().number})
        is_move_back = self.is_batch_behind  # which may leave no trace, if nothing looked in between
        self.chosen, self.is_batch_behind = others[place % len(others)], True
        if is_move_back:
            self.registry.pin_if_moved()
        self.registry.client.set_registered_model_alias("records", "champion", str(self.chosen))
        if is_ui_running:
            self.tick_sensor()

    def tick_sensor(self):
        definitions = build_definitions([load_project(self.project)])
        with open_instance() as instance, dg.build_sensor_context(instance) as context:
            tick = definitions.resolve_sensor_def("champion_moved_records")(context)
            for event in getattr(tick, "asset_events", ()):
                instance.report_runless_asset_event(event)
        if getattr(tick, "run_requests", None):
            assert execute(definitions.resolve_job_def("batch_records")).success
        self.followed()

    @rule(user=some_users)
    def forget(self, user):
        (self.folder / "gone.csv").write_text(f"user\n{user}\n")
        self.thawline("forget", self.project, "--users", self.folder / "gone.csv")
        self.erased.add(user)
        self.followed()

    @invariant()
    def every_version_offers_exactly_what_it_may(self):
        champion = self.registry.find().number
        for version in {champion, min(self.trained_on), max(self.trained_on)}:
            model, shop = load("records", version), self.state_behind(version)
            on_offer, lists = shop.listed - shop.sold_out, model.recommend(USERS, K)
            acknowledged = {(user, item) for user, item in self.acknowledged if user not in self.erased}
            assert acknowledged <= read_histories(
                model, {user for user, _ in acknowledged}, {item for _, item in acknowledged}
            )
            for user in USERS:
                had = set() if user in self.erased else set(shop.log.filter(user=user)["item"])
                had |= {item for poster, item in acknowledged if poster == user}
                assert set(lists.filter(user=user)["item"]) == on_offer - had
            assert set(model.recommend(["x"], K, among=ITEMS)["item"]) == on_offer & set(ITEMS)
            assert set(model.similar("jazz-9", K)["similar"]) == on_offer - {"jazz-9"}
            assert set(lists.filter(pl.col("user").is_in(self.erased))["route"]) <= {"popular"}
            assert not self.erased & set(model.recommend(k=1)["user"])

    @invariant()
    def every_route_answers_alike_from_the_version_that_a_person_chose(self):
        self.follower.catch_up()
        in_python = load("records").recommend(USERS, K)
        assert self.chosen in (None, in_python["version"][0])
        assert pl.DataFrame(ask(self.client, users=USERS, k=K)["results"]).drop("request_id").equals(in_python)
        printed = self.thawline("recommend", self.project, "-k", K, *(f"--user={user}" for user in USERS)).out
        assert pl.read_csv(StringIO(printed)).equals(in_python)

        batch = pl.read_parquet(batch_path("records"))
        assert not self.erased & set(batch["user"])
        if not (self.is_batch_behind or self.has_posts_since_batch):
            known = (set(self.live.log["user"]) | self.posted_users) - self.erased
            assert set(batch["user"]) == known
            for user in known & set(USERS):
                assert batch.filter(user=user).equals(in_python.filter(user=user))


def test_any_order_of_operations_leaves_right_answers_on_every_route(thawline, tmp_path, monkeypatch):
    monkeypatch.setenv("THAWLINE_HOME", str(tmp_path / "first night"))
    thawline("run", Shop().export(tmp_path / "export"))
    orders = int(os.environ.get("THAWLINE_TEST_ORDERS", 2))
    run_state_machine_as_test(
        lambda: Operations(thawline, tmp_path / "first night", tmp_path),
        settings=settings(max_examples=orders, stateful_step_count=12, phases=[Phase.generate]),
    )
