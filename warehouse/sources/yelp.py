"""The Yelp Open Dataset's ratings, cut down as in the AGNN paper. Reads the 2014 layout and the 2022 one."""

from pathlib import Path

import duckdb

from thawline.warehouse.errors import UserError
from thawline.warehouse.sources.base import RawData
from thawline.warehouse.sql import connect, sql_path

_REVIEWS, _BUSINESSES, _USERS = (f"yelp_academic_dataset_{kind}.json" for kind in ("review", "business", "user"))

RAW = RawData(
    title="Yelp", required=(_REVIEWS, _BUSINESSES), optional=(_USERS,), by_hand="https://www.yelp.com/dataset"
)


def prepare(folder: Path, out: Path, min_ratings: int = 20) -> None:
    files = RAW.find(folder)
    with connect() as connection:
        _load(connection, "reviews", files[_REVIEWS], "user_id, business_id, stars, date")
        # Someone who reviews a place again has changed their mind: the last rating stands.
        connection.execute(
            """CREATE TABLE interactions AS
            SELECT user_id AS "user", business_id AS item, arg_max(TRY_CAST(stars AS DOUBLE), (date, stars)) AS rating
            FROM reviews GROUP BY ALL; DROP TABLE reviews"""
        )
        _keep_core(connection, min_ratings)
        _load(connection, "businesses", files[_BUSINESSES], "business_id, name, city, state, categories")
        if _USERS in files:
            is_kept = 'user_id IN (SELECT "user" FROM interactions)'
            _load(connection, "people", files[_USERS], "user_id, friends", is_kept)
        else:
            connection.execute("CREATE TABLE people (user_id VARCHAR, friends VARCHAR)")
        for name, query in (("interactions", "FROM interactions"), ("items", _ITEMS), ("users", _FRIENDS)):
            connection.sql(f"{query} ORDER BY ALL").write_parquet(str((out / f"{name}.parquet").absolute()))


def _as_list(column: str) -> str:
    """A JSON list in 2014, and text with commas in 2022."""
    return f"""CASE WHEN starts_with({column}, '[') THEN json_extract_string({column}, '$[*]')
        ELSE string_split({column}, ', ') END"""


_ITEMS = f"""SELECT business_id AS item, name, city, state, {_as_list("categories")} AS categories
    FROM businesses WHERE business_id IN (SELECT item FROM interactions)"""

# Everyone is in their own list, so two friends share an attribute and become neighbours in the user graph.
_FRIENDS = f"""WITH kept AS (SELECT DISTINCT "user" FROM interactions),
    pairs AS (SELECT user_id AS "user", unnest({_as_list("friends")}) AS friend FROM people
              UNION SELECT "user", "user" FROM kept)
    SELECT "user", list(friend ORDER BY friend) AS friends FROM pairs WHERE friend IN (FROM kept) GROUP BY 1"""


def _load(connection: duckdb.DuckDBPyConnection, table: str, path: Path, keys: str, where: str = "true") -> None:
    """Streams a few keys of each line into a table: the review texts alone are gigabytes."""
    columns = ", ".join(f"{key}: 'VARCHAR'" for key in keys.split(", "))
    lines = f"read_json({sql_path(path)}, format = 'nd', columns = {{{columns}}}, hive_partitioning = false)"
    try:
        connection.execute(f"CREATE TABLE {table} AS FROM {lines} WHERE {where}")
    except duckdb.InvalidInputException:
        raise UserError(f"{path} is not one JSON object a line. It may be cut short: unpack it again.") from None


def _keep_core(connection: duckdb.DuckDBPyConnection, min_ratings: int) -> None:
    """Dropping a user can take a business under the threshold, and the reverse, so this repeats until stable."""
    sparse = " OR ".join(
        f"{side} IN (SELECT {side} FROM interactions GROUP BY 1 HAVING count(*) < {min_ratings:d})"
        for side in ('"user"', "item")
    )
    while connection.execute(f"DELETE FROM interactions WHERE {sparse}").fetchall()[0][0]:
        pass
    if not connection.sql("FROM interactions LIMIT 1").fetchall():
        raise UserError(f"No users and businesses with {min_ratings} ratings each are left. Use the whole {_REVIEWS}.")
