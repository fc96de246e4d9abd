"""Any data set in RecBole's atomic files: NAME.inter, and perhaps NAME.user, NAME.item, NAME.kg and NAME.link.

Their fields differ from one data set to the next, so each user and item gets one list of `field=value` entries.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from thawline.warehouse.dataset import SIDES, Side
from thawline.warehouse.errors import UserError, suggest
from thawline.warehouse.formats.files import open_input
from thawline.warehouse.graphs.attributes import NUMBER_MARK
from thawline.warehouse.graphs.tokens import tokenize
from thawline.warehouse.sources.base import RawData
from thawline.warehouse.sources.raw import read_unquoted

_OPTIONAL = (".user", ".item", ".kg", ".link")
_MOST_UNBINNED = 16  # distinct values of a float field
_MOST_UNSPLIT = 200  # distinct tokens of a sequence field; with more, it is taken for free text
_LEAST_OVERLAP = 0.9  # of two fields that hold the same IDs under different names


class _AtomicFiles(RawData):
    def find(self, folder: Path) -> dict[str, Path]:
        """The files of the folder's one data set, by their endings."""
        logs = sorted(folder.glob("*.inter")) or sorted(folder.glob("*/*.inter"))
        if not logs:
            raise UserError(f"{folder} has no .inter file. {self._advice()}")
        if len(logs) > 1:
            names = ", ".join(log.relative_to(folder).as_posix() for log in logs[:5])
            raise UserError(f"{folder} has several .inter files ({names}). Pass a folder with one as --data.")
        paths = {suffix: logs[0].with_suffix(suffix) for suffix in (".inter", *_OPTIONAL)}
        return {suffix: path for suffix, path in paths.items() if path.is_file()}


RAW = _AtomicFiles(
    title="A RecBole data set",
    required=("NAME.inter",),
    optional=tuple(f"NAME{suffix}" for suffix in _OPTIONAL),
    by_hand="https://github.com/RUCAIBox/RecSysDatasets",
    optional_tables=("knowledge.parquet", "links.parquet"),
)


@dataclass(frozen=True)
class _File:
    path: Path
    rows: pl.DataFrame  # as text
    types: dict[str, str]

    @classmethod
    def read(cls, path: Path, ids: int) -> Self:
        with open_input(path) as file:
            header = next((line for line in file.lines("utf-8") if line.strip()), "").strip()
        fields = [cell.strip().rpartition(":") for cell in header.split("\t")]
        types = {name: kind for name, _, kind in fields}
        if "" in types or len(types) < len(fields) or list(types.values()).count("token") < ids:
            raise UserError(
                f"{path} must start with a header of distinct name:type fields, separated by tabs, "
                f"{ids} or more of them of the type token, such as item_id:token."
            )
        return cls(path, read_unquoted(path, list(types)).slice(1), types)

    @property
    def tokens(self) -> list[str]:
        return [name for name, kind in self.types.items() if kind == "token"]

    def fields(self, wanted: dict[str, str], advice: str) -> dict[str, str]:
        """Each role's field. Those that the file names otherwise go by order, if no token field is left over."""
        spare = [name for name in self.tokens if name not in wanted.values()]
        unnamed = [role for role, name in wanted.items() if name not in self.types]
        if unnamed and len(spare) != len(unnamed):
            raise UserError(f"{self.path}: cannot tell which of {', '.join(spare)} is the {unnamed[0]}. {advice}")
        return wanted | dict(zip(unnamed, spare, strict=False))


def prepare(folder: Path, out: Path, user: str | None = None, item: str | None = None) -> str:
    """Writes no graph where there is none, and no `time` column where the log has no timestamp."""
    paths = RAW.find(folder)
    files = {
        suffix: _File.read(path, {".user": 1, ".item": 1, ".kg": 3}.get(suffix, 2)) for suffix, path in paths.items()
    }
    fields = _id_fields(files, {"user": user, "item": item})
    log, types = files[".inter"].rows, files[".inter"].types
    if "label" in types:  # click logs list what was not clicked, too
        log = log.filter(pl.col("label").cast(pl.Float64, strict=False) > 0)
    times = {"time": "timestamp"} if "timestamp" in types else {}
    log = log.select(**fields, **times, rating=pl.col("rating") if "rating" in types else pl.lit("1"))
    log.write_parquet(out / "interactions.parquet")
    nodes = {side: _nodes(files.get(f".{side}"), side, fields[side], log[side]) for side in SIDES}
    for side, table in nodes.items():
        table.write_parquet(out / f"{side}s.parquet")

    triples = _ids(files.get(".kg"), {"head": "head_id", "relation": "relation_id", "tail": "tail_id"})
    if len(triples):
        triples.write_parquet(out / "knowledge.parquet")
        links = _ids(files.get(".link"), {"item": fields["item"], "entity": "entity_id"})
        if links.is_empty():  # as in any project, an entity with an item's ID is then that item
            ids = pl.concat([nodes["item"]["item"], log["item"]]).drop_nulls().unique().sort()
            links = pl.DataFrame({"item": ids, "entity": ids})
        links.write_parquet(out / "links.parquet")
    return f"users are '{fields['user']}' and items '{fields['item']}'; `id_fields` sets others"


def _id_fields(files: dict[str, _File], given: dict[Side, str | None]) -> dict[str, str]:
    """The log's fields for the user and the item: as given, by RecBole's usual names, or as the side files' IDs."""
    log, found = files[".inter"], {}
    for side, name in given.items():
        if name and name not in log.types:
            raise UserError(f"`id_fields.{side}`: {log.path} has no field '{name}'. {suggest(name, log.tokens)}")
        found[str(side)] = name or f"{side}_id"
    for side in SIDES:
        if found[side] not in log.types and (listing := files.get(f".{side}")):
            spare = [name for name in log.tokens if name not in found.values()]
            matches = [name for name in spare if _key_for(listing, name, log.rows[name])]
            matches = [name for name in matches if name in listing.tokens] or matches
            found[side] = matches[0] if len(matches) == 1 else found[side]
    return log.fields(found, "Name both, as in --set id_fields.user=FIELD --set id_fields.item=FIELD.")


def _key_for(listing: _File, name: str, ids: pl.Series) -> str | None:
    """The field by which a side file lists these IDs: one of the same name, or else the one that has most of them."""
    keys = [key for key in listing.tokens if listing.rows[key].n_unique() >= _LEAST_OVERLAP * len(listing.rows)]
    if name in keys:
        return name
    distinct = ids.drop_nulls().unique()
    shares = {key: distinct.is_in(listing.rows[key].implode()).sum() / max(len(distinct), 1) for key in keys}
    return next((key for key in sorted(keys, key=lambda key: -shares[key]) if shares[key] >= _LEAST_OVERLAP), None)


def _ids(file: _File | None, usual: dict[str, str]) -> pl.DataFrame:
    if file is None:
        return pl.DataFrame()
    return file.rows.select(**file.fields(usual, f"Call its fields {', '.join(usual.values())}."))


def _nodes(file: _File | None, side: Side, log_field: str, logged: pl.Series) -> pl.DataFrame:
    if file is None or file.rows.is_empty():
        return pl.select(logged.drop_nulls().unique().sort(), features=pl.lit(None, pl.List(pl.String)))
    key = log_field if log_field in file.types else _key_for(file, log_field, logged) or f"{side}_id"
    key = file.fields({side: key}, f"Call that field {log_field}, as the log does.")[side]
    rows, entries = file.rows.drop_nulls(key), [pl.DataFrame(schema={side: pl.String, "features": pl.String})]
    for name, kind in file.types.items():
        if name != key and kind in ("token", "token_seq", "float"):
            entries.append(_entries(rows.select(pl.col(key).alias(side), features=name), name, kind))
    features = pl.concat(entries).drop_nulls().group_by(side).agg(pl.col("features").unique().sort())
    return rows.select(pl.col(key).unique().alias(side)).join(features, on=side, how="left").sort(side)


def _entries(cells: pl.DataFrame, name: str, kind: str) -> pl.DataFrame:
    """One field's categories or words, or its numbers, which training cuts into bins on its own rows."""
    value, mark = pl.col("features"), "="
    if kind == "float" and cells["features"].cast(pl.Float64, strict=False).drop_nulls().n_unique() > _MOST_UNBINNED:
        mark = NUMBER_MARK
    elif kind == "token_seq":
        tokens = cells.with_columns(value.str.extract_all(r"\S+")).explode("features")
        is_free_text = tokens["features"].n_unique() > _MOST_UNSPLIT
        cells = cells.with_columns(tokenize(cells["features"])).explode("features") if is_free_text else tokens
    return cells.with_columns(features=pl.lit(name + mark) + value)
