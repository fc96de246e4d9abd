"""Guessing which table is the log, which describe its users and items, and which columns join them."""

from dataclasses import dataclass, field, replace

import polars as pl

from thawline.warehouse.dataset import SIDES, Side
from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.lists import LIST_MARK, WRITTEN_LIST
from thawline.warehouse.init.column_kinds import EMAIL, event_column, rating_column, share_like, time_column, time_doubt
from thawline.warehouse.init.names import (
    BY_VISIT,
    ID_WORDS,
    ORDER_WORDS,
    QUALIFIED,
    SIDE_WORDS,
    WEAK,
    name_score,
    own_words,
    singular,
    words,
)
from thawline.warehouse.init.samples import Sample
from thawline.warehouse.schema import Pairs

CLEAR_LEAD = 0.35  # of one column's score over the next one's
JOIN_SCORE = 2.0
MOST_CANDIDATES = 6
_TYPICAL_COLUMNS = {"user": {"age", "gender", "income", "email"}, "item": {"title", "brand", "price", "category"}}
_TRIPLE_WORDS = {
    "head": {"head", "subject", "source", "src", "from", "h"},
    "relation": {"relation", "predicate", "property", "rel", "edge", "r"},
    "tail": {"tail", "object", "target", "dst", "to", "t"},
}
_PROPERTY_WORDS = {"property", "attribute", "key", "field", "feature", "name", "meta", "option"}


@dataclass(frozen=True)
class Join:
    table: Sample
    by: str
    key: str


@dataclass(frozen=True)
class Nodes:
    table: Sample  # of pairs, with a column for each property
    key: str
    pairs: Pairs | None = None


@dataclass
class Roles:
    source: Sample  # the log's own files
    log: Sample  # with the joined table's columns
    join: Join | None
    ids: dict[Side, str]
    doubts: dict[Side, list[str]]  # the candidates, where none is sure. `ids` has the first.
    nodes: dict[Side, Nodes] = field(default_factory=dict)
    knowledge: tuple[Sample, dict[str, str]] | None = None
    unused: list[Sample] = field(default_factory=list)


def assign_roles(samples: list[Sample]) -> Roles:
    samples = list(map(_by_line, samples))
    graphs = [(sample, columns) for sample in samples if (columns := _triple_columns(sample))]
    tables = [sample for sample in samples if not _triple_columns(sample)]
    if not tables:
        raise UserError("None of the files is an interaction log: a table with a user and an item in each row.")
    joins = {table: _join_for(table, tables) for table in tables}
    logs = {table: _joined(table, join) if join else table for table, join in joins.items()}
    source = max(tables, key=lambda each: (_likeness_to_a_log(logs[each]), each.height, each.paths[0].stat().st_size))
    log, join = logs[source], joins[source]
    others = {table: _as_nodes(table) for table in tables if table is not source and not (join and table is join.table)}
    roles = Roles(source, log, join, *_id_columns(log, [each for keyed in others.values() for each in keyed]))
    candidates = [
        (_join_score(log, roles.ids[side], nodes, side), side, table, nodes)
        for table, keyed in others.items()
        for nodes in keyed
        for side in SIDES
    ]
    for score, side, table, nodes in sorted(candidates, key=lambda candidate: (-candidate[0], len(candidate[2].label))):
        is_another_log = side == "user" and _best_name(table, "item") > QUALIFIED
        if (
            score > 0
            and not is_another_log
            and side not in roles.nodes
            and table in others
            and side not in roles.doubts
        ):
            roles.nodes[side] = nodes
            del others[table]
    roles.knowledge = graphs[0] if graphs else None
    roles.unused = [*others, *(sample for sample, _ in graphs[1:])]
    return roles


def overlap(log: Sample, column: str, table: Sample, key: str) -> tuple[float, float]:
    """The values that two columns share, as a part of the smaller set of values and of the larger."""
    ours, theirs = _whole(log.distinct(column)), _whole(table.distinct(key))
    shared = int(ours.is_in(theirs.implode()).sum())
    return shared / max(1, min(len(ours), len(theirs))), shared / max(1, len(ours), len(theirs))


def determines(table: Sample, one: str, other: str) -> bool:
    """Whether nearly every value of one column goes with a single value of the other."""
    pairs = (
        pl.DataFrame({"one": table.text(one), "other": table.text(other)}).drop_nulls().group_by("one", "other").len()
    )
    usual = pairs.group_by("one").agg(pl.max("len"))["len"]
    repeats = int(pairs["len"].sum()) - len(usual)  # a value that comes once proves nothing
    return repeats > 0 and int(usual.sum()) - len(usual) >= 0.8 * repeats


def _whole(ids: pl.Series) -> pl.Series:
    return ids.str.strip_suffix(".0")


def _best_name(table: Sample, side: Side) -> float:
    return max(name_score(name, side) for name in table.names)


def _by_line(sample: Sample) -> Sample:
    """Orders that hold their lines in an array, and a file that is one object around its rows, get a row for each."""
    best = max(sample.names, key=lambda name: (name_score(name, "item"), sample.filled(name)))
    if name_score(best, "item") and _best_name(sample, "user"):
        is_list = share_like(sample.text(best).drop_nulls(), f"^{LIST_MARK}|{WRITTEN_LIST}") > 0.9
        return sample.by_element(best if "[]" in best else f"{best}[]") if is_list else sample
    inner = min((name for name in sample.names if "[]" in name), key=lambda name: name.count("[]"), default=None)
    return sample.by_element(inner) if inner and sample.height == 1 else sample


def _triple_columns(sample: Sample) -> dict[str, str]:
    found = {role: name for role, known in _TRIPLE_WORDS.items() for name in sample.names if words(name) & known}
    is_log = all(_best_name(sample, side) for side in SIDES)
    return found if len(set(found.values())) == len(_TRIPLE_WORDS) and not is_log else {}


def _likeness_to_a_log(table: Sample) -> int:
    """A catalogue may name each item's seller, but it has each item once."""
    best = _best_name(table, "item")
    items = [name for name in table.names if name_score(name, "item") == best]
    is_a_line = any(words(name) - ID_WORDS <= ORDER_WORDS and words(name) & ORDER_WORDS for name in table.names)
    if best and (all if is_a_line else any)(len(table.distinct(name)) == table.height > 20 for name in items):
        return -1
    return -1 if _pairs_of(table) else 2 * all(_best_name(table, side) for side in SIDES)


def _join_for(lines: Sample, tables: list[Sample]) -> Join | None:
    """The orders that these lines belong to, if they have the user or the time that the lines lack."""
    has_user, has_time = _best_name(lines, "user") > BY_VISIT, bool(time_column(lines, lines.names))
    for orders in tables if _best_name(lines, "item") else ():
        brings_user = not has_user and _best_name(orders, "user") > BY_VISIT
        for by in (
            name for name in lines.names if not (name_score(name, "item") or name_score(name, "user") > BY_VISIT)
        ):
            stem = words(by) - ID_WORDS
            is_useful = brings_user or (stem <= ORDER_WORDS and not has_time and time_column(orders, orders.names))
            for key in orders.names if orders is not lines and stem and is_useful else ():
                is_plain = words(key) <= ID_WORDS | {"entity"} and stem <= singular(words(orders.label))
                is_same = words(key) == words(by) or is_plain
                is_key = is_same and len(orders.distinct(key)) >= 0.95 * orders.height
                if is_key and overlap(lines, by, orders, key)[0] > 0:
                    return Join(orders, by, key)
    return None


def _joined(lines: Sample, join: Join) -> Sample:
    own = {name.casefold() for name in lines.names}
    added = [join.table.text(name) for name in join.table.names if name.casefold() not in own and name != join.key]
    keys = pl.DataFrame([_whole(join.table.text(join.key)).alias(LIST_MARK), *added]).unique(LIST_MARK, keep="last")
    rows = lines.rows.with_columns(_whole(lines.text(join.by)).alias(LIST_MARK))
    return replace(lines, rows=rows.join(keys, on=LIST_MARK, maintain_order="left").drop(LIST_MARK))


def _pairs_of(table: Sample) -> Pairs | None:
    value = next(
        (name for name in table.names if "value" in words(name) and words(name) - {"value"} <= _PROPERTY_WORDS), None
    )
    named = (name for name in table.names if words(name) and words(name) <= _PROPERTY_WORDS)
    name = next((name for name in named if 1 < len(table.distinct(name)) <= table.height / 2), None)
    return (
        Pairs(name=name, value=value, time=time_column(table, table.names, besides=(value,)))
        if name and value
        else None
    )


def _as_nodes(table: Sample) -> list[Nodes]:
    """By each column that could be its ID. A few items listed twice do not stop one from being that."""
    if not (pairs := _pairs_of(table)):
        return [Nodes(table, name) for name in table.names if len(table.distinct(name)) >= 0.75 * table.height]
    properties = (
        table.text(pairs.name).drop_nulls().value_counts(name="rows").sort("rows", pairs.name, descending=[True, False])
    )
    found = []
    for key in (name for name in table.names if name not in vars(pairs).values()):
        cells = pl.DataFrame({"key": table.text(key), "name": table.text(pairs.name), "value": table.text(pairs.value)})
        wide = cells.drop_nulls("key").select("key").unique(maintain_order=True)
        columns = [wide["key"].alias(key)]
        for name in (name for name in properties.to_series().head(30) if name != key):
            own = cells.filter(name=name).unique("key", keep="last")
            columns.append(wide.join(own, on="key", how="left", maintain_order="left")["value"].alias(name))
        found.append(Nodes(replace(table, rows=pl.DataFrame(columns)), key, pairs))
    return found


def _describes(nodes: Nodes, side: Side) -> float:
    """How much a table's name and columns speak of this side."""
    named, columns = (
        singular(words(nodes.table.label) | own_words(nodes.key)),
        set().union(*map(words, nodes.table.names)),
    )
    return bool(named & SIDE_WORDS[side]) + 0.5 * bool(columns & _TYPICAL_COLUMNS[side])


def _join_score(log: Sample, column: str, nodes: Nodes, side: Side) -> float:
    """Above 0 if the table is keyed by this column. Small whole numbers overlap by chance, so they need a name too."""
    of_smaller, of_larger = overlap(log, column, nodes.table, nodes.key)
    is_named_alike = own_words(column) == own_words(nodes.key) and not log.table.columns
    describes, opposite = (_describes(nodes, each) for each in (side, SIDES[side == "user"]))
    if not is_named_alike and share_like(nodes.table.distinct(nodes.key), r"^\d{1,6}(\.0)?$") > 0.9:
        is_plain = own_words(nodes.key) <= ID_WORDS or name_score(nodes.key, side) or nodes.key == "column_1"
        if not (is_plain and describes > opposite and of_smaller >= 0.9):
            return 0
    return 2 * is_named_alike + of_smaller + of_larger + describes if is_named_alike or of_smaller >= 0.3 else 0


def _id_columns(log: Sample, others: list[Nodes]) -> tuple[dict[Side, str], dict[Side, list[str]]]:
    possible = _possible_ids(log)
    scores = {side: {name: _score(log, name, side) for name in possible} for side in SIDES}
    for side, opposite in (SIDES, SIDES[::-1]):
        own = [nodes for nodes in others if _describes(nodes, side) > _describes(nodes, opposite)]
        joins = {name: max((_join_score(log, name, nodes, side) for nodes in own), default=0) for name in possible}
        best, *rest = sorted([*joins.values(), 0], reverse=True)
        name = max(joins, key=joins.__getitem__, default="")
        is_free = name and not (name_score(name, opposite) or (log.table.columns and _is_partial(log, name, own)))
        if is_free and best >= max(rest) + CLEAR_LEAD:
            scores[side][name] += JOIN_SCORE
    scores["item"] = {
        name: score for name, score in scores["item"].items() if share_like(log.distinct(name), EMAIL) < 0.5
    }
    if any(name_score(name, "item") > WEAK and score > WEAK for name, score in scores["item"].items()):
        scores["item"] = {name: score for name, score in scores["item"].items() if not words(name) & {"url", "page"}}
    ids = {side: found for side in SIDES if (found := _sure(log, scores[side]))}
    if "user" in ids and _may_be_staff(log, ids["user"], scores["user"]):
        del ids["user"]
    if len(set(ids.values())) < len(ids):
        del ids["user"]
    if len(ids) == 1 and len(possible) == 2 and log.table.columns:  # nothing else can be the other
        ids[next(side for side in SIDES if side not in ids)] = next(
            name for name in possible if name not in ids.values()
        )

    doubts, sure = dict[Side, list[str]](), set(ids.values())
    for side in (side for side in SIDES if side not in ids):
        own_scores = {name: score for name, score in scores[side].items() if name not in sure}
        named = [name for name in own_scores if own_scores[name]]
        listed = sorted(named or own_scores, key=lambda name: (name in ids.values(), -own_scores[name]))[
            :MOST_CANDIDATES
        ]
        if not listed or listed[0] in ids.values() or any(len(log.distinct(name)) == log.height for name in sure):
            raise UserError(
                f"Cannot tell which columns of {log.paths[0]} hold the user and the item: it has "
                f"{', '.join(log.names[:40])}. Include the interaction log, with columns such as user_id and item_id."
            )
        ids[side], doubts[side] = listed[0], listed
    return ids, doubts


def _may_be_staff(log: Sample, name: str, scores: dict[str, float]) -> bool:
    """A few who are in every row, beside a column with many more people."""
    most = max(len(log.distinct(other)) for other, score in scores.items() if score > QUALIFIED or other == name)
    return log.filled(name) > 0.95 and most >= 10 * len(log.distinct(name))


def _is_partial(log: Sample, name: str, tables: list[Nodes]) -> bool:
    """With no name to go by, only a table of much the same IDs says what a column is."""
    return all(overlap(log, name, nodes.table, nodes.key)[1] < 0.5 for nodes in tables)


def _possible_ids(log: Sample) -> list[str]:
    def is_possible(name: str) -> bool:
        values = log.distinct(name)
        if any(name_score(name, side) for side in SIDES):
            return len(values) > 1 or log.height < 20
        is_measure = share_like(values, r"^-?\d+[.,]\d*[1-9]\d*$") > 0.1 or values.str.starts_with(LIST_MARK).any()
        return 1 < len(values) < log.height and not is_measure and time_doubt(log, name) is None

    names = list(filter(is_possible, log.names))
    others = [name for name in names if name not in (rating_column(log, names), event_column(log, names))]
    return others if len(others) > 1 or log.height > 20 else names


def _score(log: Sample, name: str, side: Side) -> float:
    """By its name, less for being empty, and for never coming twice."""
    if not (score := name_score(name, side)):
        return 0
    filled, is_unique = log.filled(name), len(log.distinct(name)) == log.text(name).count() > 50
    return max(score - (1.5 if filled < 0.5 else 0.3 * (filled < 0.95)) - 1.2 * is_unique, 0.1)


def _sure(log: Sample, scores: dict[str, float]) -> str | None:
    """Of columns that score alike and stand for the same thing, as a SKU and its product do, the coarsest."""
    best = max(scores.values(), default=0)
    close = sorted(
        (name for name in scores if scores[name] > max(best - CLEAR_LEAD, 0)), key=lambda name: -scores[name]
    )
    full = [name for name in close if log.filled(name) >= 0.95 * max(map(log.filled, close))]
    return next((name for name in full if all(other == name or determines(log, other, name) for other in full)), None)
