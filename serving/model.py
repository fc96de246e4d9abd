"""A registered version, loaded and ready to answer."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

import numpy as np
import polars as pl

from thawline.serving.answers import Answers, as_frame, as_records
from thawline.serving.fitted import Fitted
from thawline.serving.request import Request
from thawline.serving.rows import Rows, are_clean_ids, normalize_ids, read_request_exclusions, read_request_ids
from thawline.serving.rules.settings import Boost, Filter, Rules
from thawline.warehouse.ids import codes
from thawline.warehouse.schema import Schema

USERS_A_BLOCK = 2_000
NOBODY = " nobody"  # no file can hold this ID, since cells are trimmed


class Options(TypedDict, total=False):
    """A list's rules. `where`, `among`, `exclude` and `max_per` add to the placement's; the others override them."""

    placement: str | None
    offset: int | None
    among: "Rows | None"
    exclude: "Rows | None"
    where: str | Sequence[Filter] | None
    max_per: Mapping[str, int] | None
    repeats: int | Literal["none", "only", "any"] | None
    diversity: float | None
    new_item_slots: int | None
    boost: Sequence[Boost | Mapping[str, Any]] | None
    pin: Sequence[str | int] | int | None
    at: datetime | None
    explain: bool | None


class Share(NamedTuple):
    """The users whom one version answers."""

    model: "LoadedModel"
    users: pl.Series
    arm: str | None = None


@dataclass(frozen=True)
class LoadedModel:
    """Every method takes `items`, `knowledge` and more that arrived after training, and uses them for that call only.

    Rows may be a Polars or pandas frame, a `Path`, a list of dictionaries or, where IDs are enough, a list of IDs.
    """

    project: str
    model: str
    version: int | None
    fitted: Fitted = field(repr=False)
    # Of those that placements and the experiment name, the ones that exist. None, if a version was asked for.
    aliases: Mapping[str, Callable[[], "LoadedModel"]] = field(default_factory=dict, repr=False)

    @property
    def schema(self) -> Schema:
        return self.fitted.encoded.schema

    def recommend(
        self,
        users: "Rows | None" = None,
        k: int | None = None,
        *,
        items: "Rows | None" = None,
        knowledge: "Rows | None" = None,
        events: "Rows | None" = None,
        **options: Unpack[Options],
    ) -> pl.DataFrame:
        """Each user's best k items: user, rank, item, score, route, version. With no users, all known ones."""

        def read(fitted: Fitted) -> Request:
            return Request.read(fitted, users=users, items=items, knowledge=knowledge, events=events)

        first, *others = self.recommend_in_blocks(read, self.rules(k, **options))
        return pl.concat([first, *others], how="diagonal") if others else first

    def recommend_in_blocks(
        self,
        read: Callable[[Fitted], Request],
        rules: Rules,
        on_progress: Callable[[float], None] = lambda share_done: None,
    ) -> Iterator[pl.DataFrame]:
        """`read` makes the request for a version. Each arm of an experiment reads it by its own columns."""
        own = Answers.of(read(self.fitted), rules, self.version)
        answers, everyone = {id(self.fitted): own}, own.request.every_user()
        for start in range(0, max(len(everyone), 1), USERS_A_BLOCK):
            on_progress(start / max(len(everyone), 1))
            block, parts = everyone.slice(start, USERS_A_BLOCK), []
            for model, users, arm in self.shares(block, rules):
                if id(model.fitted) not in answers:
                    answers[id(model.fitted)] = Answers.of(read(model.fitted), rules, model.version)
                parts.append(with_arm(as_frame(answers[id(model.fitted)].recommend(users)), arm))
            rows = pl.concat(parts, how="diagonal") if parts[1:] else parts[0]
            yield rows[np.argsort(codes(rows["user"], block), kind="stable")] if parts[1:] else rows

    def recommend_as_records(self, users: list[str], rules: Rules) -> list[dict[str, Any]]:
        """The rows of `recommend` for a few distinct, clean IDs. A server has no use for the frames around them."""
        records: list[dict[str, Any]] = []
        for model, own, arm in self.shares(pl.Series("user", users, pl.String), rules):
            rows = as_records(Answers.of(Request(model.fitted, None, None, None), rules, model.version).recommend(own))
            records += [row | {"arm": arm} for row in rows] if arm else rows
        return records

    def predict(
        self,
        pairs: Rows,
        *,
        users: "Rows | None" = None,
        items: "Rows | None" = None,
        knowledge: "Rows | None" = None,
        events: "Rows | None" = None,
    ) -> pl.DataFrame:
        """A rating or a ranking score for each pair, in the order given: user, item, score."""
        asked = read_request_ids(self.schema, ("user", "item"), pairs)
        request = Request.read(self.fitted, users=users, items=items, knowledge=knowledge, events=events)
        request = request.knowing(asked["item"])
        askers = asked["user"].unique(maintain_order=True)
        rows, columns = codes(asked["user"], askers), request.fitted.encoded.items.index.codes(asked["item"])
        scores = request.fitted.scorer.score(request.queries(askers), rows, columns) if len(asked) else np.empty(0)
        return asked.with_columns(score=pl.Series(scores, dtype=pl.Float64))

    def similar(
        self,
        item: Rows,
        k: int | None = None,
        *,
        items: "Rows | None" = None,
        knowledge: "Rows | None" = None,
        **options: Unpack[Options],
    ) -> pl.DataFrame:
        """The k items nearest to each given one: item, rank, similar, score, route, version."""
        answers, asked = self._about(item, self.rules(k, **options), items=items, knowledge=knowledge)
        return as_frame(answers.similar(asked))

    def together(
        self,
        basket: Rows,
        user: str | int | None = None,
        k: int | None = None,
        *,
        items: "Rows | None" = None,
        knowledge: "Rows | None" = None,
        events: "Rows | None" = None,
        **options: Unpack[Options],
    ) -> pl.DataFrame:
        """One list that completes a basket: rank, item, score, route, version."""
        asker = (
            pl.Series("user", [NOBODY]) if user is None else read_request_ids(self.schema, ("user",), [user])["user"]
        )
        answers, asked = self._about(basket, self.rules(k, **options), items=items, knowledge=knowledge, events=events)
        return as_frame(answers.together(asked, asker))

    def audience(
        self, item: Rows, k: int | None = None, *, items: "Rows | None" = None, knowledge: "Rows | None" = None
    ) -> pl.DataFrame:
        """The k users most likely to want each given item: item, rank, user, score, route, version."""
        answers, asked = self._about(item, self.rules(k), items=items, knowledge=knowledge)
        return as_frame(answers.audience(asked))

    def rules(self, k: int | None = None, **options: Unpack[Options]) -> Rules:
        given: dict[str, Any] = {**options, "k": k}
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"There is no option {unknown.pop()!r}.")
        if (among := options.get("among")) is not None:
            given["among"] = read_request_ids(self.schema, ("item",), among)["item"].unique()
        if (exclude := options.get("exclude")) is not None:
            given["exclude"] = read_request_exclusions(self.schema, exclude)
        rules, slots = self.fitted.policy.rules(**given), self.schema.new_item_slots
        if not are_clean_ids(rules.pin):
            rules = replace(rules, pin=tuple(normalize_ids(self.schema, "item", rules.pin)))
        return replace(rules, new_item_slots=slots) if slots and rules.new_item_slots is None else rules

    def shares(self, users: pl.Series, rules: Rules) -> list[Share]:
        """An experiment runs once all of its aliases exist, in every placement that names no alias of its own."""
        experiment = self.fitted.policy.experiment
        if rules.alias or not (experiment and self.aliases.keys() >= experiment.arms.keys()):
            return [Share(self._named_by(rules), users)]
        arms = experiment.arms_of(users.to_list())
        if len(distinct := set(arms)) <= 1:
            arm = next(iter(arms or experiment.shares))
            return [Share(self.aliases[arm](), users, arm)]
        return [Share(self.aliases[arm](), users.filter(pl.Series(arms) == arm), arm) for arm in sorted(distinct)]

    def _named_by(self, rules: Rules) -> "LoadedModel":
        return self.aliases[rules.alias]() if rules.alias and rules.alias in self.aliases else self

    def _about(self, item: Rows, rules: Rules, **rows: "Rows | None") -> tuple[Answers, pl.Series]:
        """For a question about items, which need not be known."""
        model = self._named_by(rules)
        asked = read_request_ids(model.schema, ("item",), item)["item"].unique(maintain_order=True)
        return Answers.of(Request.read(model.fitted, **rows).knowing(asked), rules, model.version), asked


def with_arm(rows: pl.DataFrame, arm: str | None) -> pl.DataFrame:
    return rows.with_columns(arm=pl.lit(arm)) if arm else rows
