"""The result of a PostgreSQL query, as a CSV file. libpq finds the password, and whatever the address leaves out."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl
import psycopg
from psycopg import sql

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.files import MAX_TABLE_BYTES
from thawline.warehouse.formats.lists import LIST_MARK
from thawline.warehouse.origins.base import Delivery
from thawline.warehouse.servers import ServerError, safe_line

FILE_NAME = "query"

# Whatever the server's defaults are, cells are written as the readers expect them. The zone stays the server's,
# so that `current_date` means in a query what it does in any other client.
_SESSION = "SET LOCAL DateStyle = 'ISO'; SET LOCAL extra_float_digits = 1"
# A row stays on one line, where the quick reader can take it and nothing looks like a stray quote.
_TEXT = r"translate({cell}::text, E'\n\r', '  ')"
_FLOAT = """CASE WHEN {cell} = trunc({cell}) AND abs({cell}) < 9e18 THEN {cell}::bigint::text
    ELSE nullif({cell}, 'NaN')::text END"""
# An array of plain values is a list, and any other array or object stays JSON, for a dotted name to reach into.
_JSON = r"""translate(CASE WHEN jsonb_typeof({cell}::jsonb) = 'array'
        AND NOT jsonb_path_exists({cell}::jsonb, 'strict $[*] ? (@.type() == "object")', silent => true)
    THEN (SELECT {mark} || string_agg(value, {mark}) FROM jsonb_array_elements_text({cell}::jsonb))
    ELSE {cell}::jsonb #>> ARRAY[]::text[] END, E'\n\r', '  ')"""
_BY_TYPE = {
    "timestamptz": "({cell} AT TIME ZONE 'UTC')::text || 'Z'",
    "numeric": "trim_scale(nullif({cell}, 'NaN'))",
    "money": "trim_scale({cell}::numeric)",
    **dict.fromkeys(("float4", "float8"), _FLOAT),
    **dict.fromkeys(("json", "jsonb"), _JSON),
}
_BY_CATEGORY = {  # pg_type.typcategory
    "A": r"translate(nullif({mark} || array_to_string({cell}, {mark}), {mark}), E'\n\r', '  ')",
    "B": "{cell}::text",  # true, and not t
    "D": "{cell}",
    "N": "{cell}",
}


@dataclass(frozen=True)
class Query:
    address: str
    text: str

    def stamps(self) -> list[object]:
        """Only running the query could tell whether its rows have changed."""
        return []

    def deliver(self, scratch: Path) -> Delivery:
        path = scratch / FILE_NAME
        try:
            with psycopg.connect(self.address, client_encoding="utf8", fallback_application_name="thawline") as server:
                server.read_only = True
                server.execute(_SESSION)
                self._copy(server, path)
        except psycopg.OperationalError as error:
            raise ServerError(f"Cannot read from {self.address}: {safe_line(error)}.") from None
        except psycopg.Error as error:
            is_static = (error.sqlstate or "").startswith("42")  # syntax, names and privileges: no cell was read
            cause = UserError(safe_line(error), redacted=None if is_static else f"SQLSTATE {error.sqlstate}")
            raise cause.map_message(
                lambda text: f"The query on {self.address} failed: {text}. Check `query`."
            ) from None
        return Delivery(
            {path.name: str(_digest(path))},
            lambda names: [path] * len(names),
            (path, f"The result of the query on {self.address}"),
        )

    def _copy(self, server: psycopg.Connection, path: Path) -> None:
        size = 0
        with server.cursor().copy(self._statement(server)) as rows, path.open("wb") as file:
            for row in rows:
                size += file.write(row)
                if size > MAX_TABLE_BYTES:
                    raise UserError(
                        f"The query on {self.address} gives over {MAX_TABLE_BYTES / 1e9:.0f} GB, the limit for one "
                        "table. Select fewer rows or columns."
                    )

    def _statement(self, server: psycopg.Connection) -> sql.Composed:
        query = sql.SQL(self.text.strip().rstrip(";"))
        # A binary result takes the extended protocol, which refuses a second statement, such as a COMMIT.
        described = server.execute(sql.SQL("SELECT * FROM ({}\n) AS query LIMIT 0").format(query), binary=True)
        columns = described.description
        if not columns:
            raise UserError(f"The query on {self.address} selects no columns. Check `query`.")
        find_types = "SELECT oid, typname::text, typcategory::text FROM pg_type WHERE oid = ANY(%s::oid[])"
        types = server.execute(find_types, [[column.type_code for column in columns]])
        forms = {oid: _BY_TYPE.get(name) or _BY_CATEGORY.get(category, _TEXT) for oid, name, category in types}
        places = [sql.Identifier(f"c{place}") for place in range(len(columns))]  # names may repeat
        cells = [
            sql.SQL(forms[column.type_code] + " AS {name}").format(
                cell=place, mark=LIST_MARK, name=sql.Identifier(column.name)
            )
            for place, column in zip(places, columns, strict=True)
        ]
        copy = sql.SQL("COPY (SELECT {} FROM ({}\n) AS query ({})) TO STDOUT (FORMAT csv, HEADER)")
        return copy.format(sql.SQL(", ").join(cells), query, sql.SQL(", ").join(places))


def _digest(path: Path) -> list[int]:
    """The same in whatever order the server sent the rows."""
    rows = pl.scan_csv(path, has_header=False, infer_schema=False, glob=False)
    return list(rows.select(pl.struct(pl.all()).hash().sum(), pl.len()).collect(engine="streaming").row(0))
