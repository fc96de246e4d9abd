"""A commented project file, proposed from the data files themselves, for the user to check."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile
from pathlib import Path

import polars as pl

from thawline.warehouse.dataset import SIDES, Side
from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.files import find_files
from thawline.warehouse.init.column_kinds import EMAIL, Kind, feature_kind, name_column, share_like
from thawline.warehouse.init.log_section import LogSection
from thawline.warehouse.init.names import SIDE_WORDS, TITLE_WORDS, own_words, words
from thawline.warehouse.init.roles import Nodes, Roles, assign_roles, determines, overlap
from thawline.warehouse.init.samples import Sample, sample_tables
from thawline.warehouse.init.yaml_text import listed, scalar
from thawline.warehouse.sources import SOURCES

SMALL_LOG = 600  # rows; a tenth of so few has too few users to choose a model by
_CATEGORY_WORDS = {"category", "brand", "genre", "genres", "department", "vendor", "author", "artist", "tags"}
_PEOPLE_WORDS = SIDE_WORDS["user"] | {"billing", "shipping", "recipient", "first", "last"}
_TEXT_LINES = (
    "",
    "# The items' words are used as they are. To try more, remove the # before a line, and compare the runs in MLflow.",
    "# linking: {names: true}  # names that recur become nodes of the graph, with no download",
    "# embeddings: {model: sentence-transformers/all-MiniLM-L6-v2}  # needs the `text` extra, and downloads the model",
)


def propose_project(paths: Sequence[Path], folder: Path, encoding: str | None = None) -> str:
    """The text of a project file that will be saved in `folder`."""
    samples, mistakes = sample_tables(paths, encoding)
    roles = _with_names(assign_roles(samples))
    log = LogSection(roles)
    described = [] if "item" in roles.nodes else _describing_items(roles, log.columns.values())

    def file_lines(sample: Sample, ids: Iterable[str]) -> list[str]:
        return [_path_line(sample, samples, folder), *_layout_lines(sample, ids)]

    own = file_lines(roles.source, [*roles.ids.values(), *([roles.join.by] if roles.join else [])])
    if join := roles.join:
        keys = [f"by: {scalar(join.by)}", *([f"key: {scalar(join.key)}"] if join.key != join.by else [])]
        own += _section("join", [*file_lines(join.table, [join.key, *roles.ids.values()]), *keys])[1:]
    lines = [
        "# Proposed from the files' headers and first rows. Read it through, above all any line marked CHECK.",
        f"name: {scalar(_project_name(folder))}",
        *log.repeats_lines(),
        *_section("interactions", [*own, *log.lines(described)]),
    ]
    for side, nodes in ((side, roles.nodes[side]) for side in SIDES if side in roles.nodes):
        lines += _section(f"{side}s", [*file_lines(nodes.table, [nodes.key]), *_node_lines(roles, nodes, side)])
    if described:
        lines += _section(
            "items", [*file_lines(roles.source, [roles.ids["item"]]), *_lines_from_the_log(roles, described)]
        )
    if roles.knowledge:
        graph, columns = roles.knowledge
        named = [f"{role}: {scalar(name)}" for role, name in columns.items()]
        lines += _section("knowledge", [*file_lines(graph, columns.values()), *named])
    if any(line.startswith("  text: ") for line in dropwhile(lambda line: line != "items:", lines)):
        lines += _TEXT_LINES
    if roles.log.height < SMALL_LOG:
        lines += ["", "split: {ratios: [5, 3, 2]}  # the log is small, so more of it is held out to judge by"]
    unused = [f"{scalar(each.label)} is not used: it found no place beside the log." for each in roles.unused]
    unused += [f"Not used: {scalar(mistake)}" for mistake in mistakes]
    return "\n".join([*lines, *[""] * bool(unused), *(f"# CHECK: {each}" for each in unused)]) + "\n"


def _with_names(roles: Roles) -> Roles:
    """The columns of a file with no header are named for their roles, where those are sure."""
    if roles.log.table.columns:
        names = {name: key for key, name in LogSection(roles).columns.items() if key not in roles.doubts}
        ids = {side: names.get(name, name) for side, name in roles.ids.items()}
        doubts = {side: [names.get(name, name) for name in each] for side, each in roles.doubts.items()}
        roles = replace(roles, source=roles.source.renamed(names), log=roles.log.renamed(names), ids=ids, doubts=doubts)
    for side, nodes in roles.nodes.items():
        if (table := nodes.table).table.columns:
            worded = (
                name for name in table.names if side == "item" and share_like(table.distinct(name), r"\pL.* ") > 0.5
            )
            title = next(
                (name for name in worded if name != nodes.key and len(table.distinct(name)) > 0.9 * table.height), None
            )
            roles.nodes[side] = Nodes(table.renamed({nodes.key: side} | ({title: "title"} if title else {})), side)
    return roles


def _project_name(folder: Path) -> str:
    name = "-".join(re.findall(r"[a-z0-9]+", folder.resolve().name.lower()))[:40].strip("-") or "shop"
    return f"my-{name}" if name in SOURCES or name[0].isdigit() else name


def _section(title: str, lines: Iterable[str]) -> list[str]:
    return ["", f"{title}:", *(f"  {line}" for line in lines)]


def _path_line(sample: Sample, samples: Sequence[Sample], folder: Path) -> str:
    pattern = sample.pattern(folder)
    line = f"path: {scalar(pattern)}"
    if len(sample.paths) == 1 or sample.folder:
        return line
    extra = {path.resolve() for path in find_files(pattern, folder)} - {path.resolve() for path in sample.paths}
    if clash := extra & {path.resolve() for other in samples for path in other.paths}:
        raise UserError(
            f"{sample.paths[0].name} and the files like it need a folder of their own: "
            f"the pattern {pattern} would take in {min(clash).name} too."
        )
    if extra:
        return f"{line}  # CHECK: also matches {scalar(min(extra).name)}"
    if len(kinds := {re.sub(r"\d+", "", path.name): path.name for path in sample.paths}) > 1:
        return f"{line}  # CHECK: {listed([*kinds.values()][:6])} are read as one table, having the same columns"
    return f"{line}  # {len(sample.paths)} files"


def _layout_lines(sample: Sample, ids: Iterable[str]) -> Iterator[str]:
    table = sample.table
    for key in ("member", "sheet", "encoding", "separator", "escape"):
        if (value := getattr(table, key)) not in (None, "utf-8"):
            yield f"{key}: {scalar(value)}"
    if table.skip:
        yield f"skip: {table.skip}  # CHECK: what is above that did not look like the other rows"
    if table.columns:
        yield f"columns: [{listed(table.columns)}]  # CHECK: the file has no header, so these names are guesses"
    floats = (sample.distinct(name) for name in ids if name in sample.names)
    if example := next((each[-1] for each in floats if share_like(each, r"^-?\d+\.0$") > 0.9), None):
        yield f"float_ids: true  # CHECK: IDs such as {scalar(example)} are read without the .0"


def _node_lines(roles: Roles, nodes: Nodes, side: Side) -> Iterator[str]:
    table, matched = nodes.table, overlap(roles.log, roles.ids[side], nodes.table, nodes.key)[0]
    yield f"id: {scalar(nodes.key)}" + (
        "" if matched >= 0.3 else f"  # CHECK: only {matched:.0%} of the IDs match the log's"
    )
    if nodes.pairs:
        named = ", ".join(f"{role}: {scalar(name)}" for role, name in vars(nodes.pairs).items() if name)
        yield f"pairs: {{{named}}}  # one row for each {side} and property"
    kinds = {name: feature_kind(table, name, side) for name in table.names if name != nodes.key}
    yield from _feature_lines(kinds, name_column(table, list(kinds)) if side == "item" else None)


def _describing_items(roles: Roles, taken: Collection[str]) -> list[str]:
    """The titles and categories that each row of the log repeats."""
    log, item = roles.source, roles.ids["item"]
    if roles.doubts or item not in log.names:
        return []
    worded = [name for name in log.names if name not in taken and own_words(name) & (TITLE_WORDS | _CATEGORY_WORDS)]
    # What nearly all rows share, or what goes with the user, would pass for the item's too.
    varied = [
        name for name in worded if not log.text(name).is_null().all() and share_like(log.distinct(name), EMAIL) < 0.5
    ]
    varied = [
        name
        for name in varied
        if log.text(name).drop_nulls().unique_counts().to_numpy().max() < 0.8 * log.text(name).count()
    ]
    # One order's lines share a recipient, so only different users can show that a cell goes with the item.
    pairs = pl.DataFrame({side: roles.log.text(name) for side, name in roles.ids.items()})
    across_users = replace(roles.log, rows=roles.log.rows.filter(pairs.to_struct().is_first_distinct()))
    return [name for name in varied if determines(across_users, item, name) and not words(name) & _PEOPLE_WORDS]


def _lines_from_the_log(roles: Roles, names: list[str]) -> Iterator[str]:
    log, item = roles.source, roles.ids["item"]
    rows = pl.DataFrame([log.text(name) for name in (item, *names)])
    items = replace(log, rows=rows.filter(log.text(item).is_first_distinct()))
    titles = (name for name in names if own_words(name) & TITLE_WORDS and 2 * len(items.distinct(name)) > items.height)
    yield f"id: {scalar(item)}  # with each item's usual cells in the log"
    yield from _feature_lines(
        {name: feature_kind(items, name, "item") for name in names}, name_column(items, names) or next(titles, None)
    )
    yield "unlisted: true  # an item that is posted before it is in the log may be returned too"


def _feature_lines(kinds: dict[str, Kind], title: str | None) -> Iterator[str]:
    if title:
        kinds = kinds | {title: Kind("text")}
        yield f"name: {scalar(title)}  # shown beside the ID"
    for role, meaning in (("attributes", "one category a cell"), ("numbers", ""), ("text", "free text")):
        if names := [name for name, kind in kinds.items() if kind.role == role]:
            yield f"{role}: [{listed(names)}]" + (f"  # {meaning}" if meaning else "")
    if lists := [f"{scalar(name)}: {scalar(kind.detail)}" for name, kind in kinds.items() if kind.role == "lists"]:
        yield f"lists: {{{', '.join(lists)}}}  # several categories a cell, with their separator"
    for name, kind in kinds.items():
        if kind.role == "unused":
            yield f"# Not used: {scalar(name)} ({kind.detail})"
