"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from thawline.warehouse.errors import UserError

Project = Annotated[str, Argument(metavar="PROJECT", help="A project file, or the name of a built-in project.")]
Trained = Annotated[str, Argument(metavar="PROJECT", help="A project file, or the project's name.")]
Data = Annotated[Path | None, Option(metavar="DIR", help="The folder that holds the raw files.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Such as split.seed=1. Repeatable.")]

Users = Annotated[Path | None, Option(metavar="FILE", help="User IDs, with or without their attribute columns.")]
Items = Annotated[Path | None, Option(metavar="FILE", help="Items that arrived after training.")]
Knowledge = Annotated[Path | None, Option(metavar="FILE", help="Triples that arrived after training.")]
Events = Annotated[Path | None, Option(metavar="FILE", help="Interactions since training, in the log's columns.")]
Among = Annotated[Path | None, Option(metavar="FILE", help="Rank only these item IDs.")]
Exclude = Annotated[Path | None, Option(metavar="FILE", help="Items to leave out; with a user column, for that user.")]
Where = Annotated[str | None, Option(metavar="SQL", help="A filter on catalogue columns, such as 'price < 20'.")]
MaxPer = Annotated[list[str] | None, Option(metavar="COLUMN=N", help="At most N items of one value. Repeatable.")]
K = Annotated[int | None, Option("-k", min=1, metavar="N", help="The length of each list. Default: 10.")]
Placement = Annotated[str | None, Option(metavar="NAME", help="Its rules hold, but for the options that are given.")]
Offset = Annotated[int | None, Option(min=0, metavar="N", help="The places to pass over, for a later page.")]
Repeats = Annotated[str | None, Option(metavar="none|only|any|N", help="Items that the user has had.")]
Diversity = Annotated[float | None, Option(metavar="0..1", help="How far near-identical items are kept apart.")]
Boost = Annotated[list[str] | None, Option(metavar="SQL=FACTOR", help="Such as 'margin > 0.4=1.5'. Repeatable.")]
Pin = Annotated[list[str] | None, Option(metavar="ID", help="Put this item first, if it is allowed. Repeatable.")]
Model = Annotated[str | None, Option(metavar="NAME", help="Answer from this model's newest version.")]
Version = Annotated[str | None, Option(metavar="N|ALIAS", help="Answer from this version, not the champion.")]
Out = Annotated[Path | None, Option(metavar="FILE", help="A .csv or .parquet file. Default: standard output.")]


def with_data(overrides: list[str] | None, data: Path | None) -> list[str]:
    return [*(overrides or []), *([f"data={data.resolve()}"] if data else [])]


def parse_limits(limits: list[str] | None) -> dict[str, int] | None:
    parsed = [limit.rpartition("=") for limit in limits or []]
    if not all(column and count.isdecimal() for column, _, count in parsed):
        raise UserError("--max-per takes COLUMN=N, such as brand=2.")
    return {column: int(count) for column, _, count in parsed} or None


def parse_boosts(boosts: list[str] | None) -> list[dict[str, str]] | None:
    parsed = [boost.rpartition("=") for boost in boosts or []]
    if not all(where and by.strip().replace(".", "", 1).isdecimal() for where, _, by in parsed):
        raise UserError("--boost takes SQL=FACTOR, such as 'margin > 0.4=1.5'.")
    return [{"where": where, "by": by.strip()} for where, _, by in parsed] or None
