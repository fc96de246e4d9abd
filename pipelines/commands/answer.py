"""Commands that ask a registered model. They need none of the training files."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Context, Option, Typer

from thawline.assets.progress import progress
from thawline.pipelines import options
from thawline.pipelines.locate import name_of
from thawline.warehouse.errors import UserError

if TYPE_CHECKING:
    from thawline.serving.fitted import Fitted
    from thawline.serving.model import LoadedModel, Options

app = Typer()

Explain = Annotated[bool | None, Option("--explain", help="Add the reason for each row: `because` and its fields.")]


@app.command()
def recommend(
    context: Context,
    project: options.Trained,
    user: Annotated[list[str] | None, Option(metavar="ID", help="Repeatable. Default: all known users.")] = None,
    users: options.Users = None,
    items: options.Items = None,
    knowledge: options.Knowledge = None,
    events: options.Events = None,
    among: options.Among = None,
    exclude: options.Exclude = None,
    where: options.Where = None,
    max_per: options.MaxPer = None,
    diversity: options.Diversity = None,
    boost: options.Boost = None,
    pin: options.Pin = None,
    placement: options.Placement = None,
    offset: options.Offset = None,
    k: options.K = None,
    model: options.Model = None,
    version: options.Version = None,
    out: options.Out = None,
    repeats: options.Repeats = None,
    new_item_slots: Annotated[int | None, Option(min=0, metavar="N", help="Places that exploration fills.")] = None,
    explain: Explain = None,
) -> None:
    """List the best items for users, known or new."""
    import polars as pl

    from thawline.pipelines.terminal import show
    from thawline.serving.request import Request

    def read(fitted: "Fitted") -> Request:
        request = Request.read(fitted, users=users, items=items, knowledge=knowledge, events=events)
        return request.also_for(user) if user else request

    loaded = _load(project, version, model, out)
    rules = loaded.rules(k, **_rules(context))
    with progress("recommending") as advance:
        answers = pl.concat(loaded.recommend_in_blocks(read, rules, advance), how="diagonal")
    show(answers, out)


@app.command()
def predict(
    project: options.Trained,
    pairs: Annotated[Path, Option(metavar="FILE", help="A user and an item in each row.")],
    users: options.Users = None,
    items: options.Items = None,
    knowledge: options.Knowledge = None,
    events: options.Events = None,
    model: options.Model = None,
    version: options.Version = None,
    out: options.Out = None,
) -> None:
    """Score pairs of a user and an item: a rating, or else a ranking score."""
    from thawline.pipelines.terminal import show

    loaded = _load(project, version, model, out)
    show(loaded.predict(pairs, users=users, items=items, knowledge=knowledge, events=events), out)


@app.command()
def similar(
    context: Context,
    project: options.Trained,
    item: Annotated[list[str] | None, Option(metavar="ID", help="Repeatable. Default: those in --items.")] = None,
    items: options.Items = None,
    knowledge: options.Knowledge = None,
    among: options.Among = None,
    exclude: options.Exclude = None,
    where: options.Where = None,
    max_per: options.MaxPer = None,
    diversity: options.Diversity = None,
    boost: options.Boost = None,
    pin: options.Pin = None,
    placement: options.Placement = None,
    offset: options.Offset = None,
    k: options.K = None,
    model: options.Model = None,
    version: options.Version = None,
    out: options.Out = None,
    explain: Explain = None,
) -> None:
    """List the items nearest to an item, even one with no clicks yet."""
    from thawline.pipelines.terminal import show

    asked, loaded = _asked(item, items), _load(project, version, model, out)
    show(loaded.similar(asked, k, items=items, knowledge=knowledge, **_rules(context)), out)


@app.command()
def together(
    context: Context,
    project: options.Trained,
    item: Annotated[list[str], Option(metavar="ID", help="An item in the basket. Repeatable.")],
    user: Annotated[str | None, Option(metavar="ID", help="Whose basket it is.")] = None,
    items: options.Items = None,
    knowledge: options.Knowledge = None,
    events: options.Events = None,
    among: options.Among = None,
    exclude: options.Exclude = None,
    where: options.Where = None,
    max_per: options.MaxPer = None,
    repeats: options.Repeats = None,
    diversity: options.Diversity = None,
    boost: options.Boost = None,
    pin: options.Pin = None,
    placement: options.Placement = None,
    offset: options.Offset = None,
    k: options.K = None,
    model: options.Model = None,
    version: options.Version = None,
    out: options.Out = None,
) -> None:
    """List the items that complete a basket."""
    from thawline.pipelines.terminal import show

    loaded = _load(project, version, model, out)
    show(loaded.together(item, user, k, items=items, knowledge=knowledge, events=events, **_rules(context)), out)


@app.command()
def audience(
    project: options.Trained,
    item: Annotated[list[str] | None, Option(metavar="ID", help="Repeatable. Default: those in --items.")] = None,
    items: options.Items = None,
    knowledge: options.Knowledge = None,
    k: options.K = None,
    model: options.Model = None,
    version: options.Version = None,
    out: options.Out = None,
) -> None:
    """List the users most likely to want an item, even one with no clicks yet."""
    from thawline.pipelines.terminal import show

    asked, loaded = _asked(item, items), _load(project, version, model, out)
    with progress("finding users"):
        users = loaded.audience(asked, k, items=items, knowledge=knowledge)
    show(users, out)


def _asked(item: list[str] | None, items: Path | None) -> list[str] | Path:
    if not (asked := item or items):
        raise UserError("Name an item with --item ID, or give new ones with --items FILE.")
    return asked


def _rules(context: Context) -> "Options":
    """Those of the command's options that are rules of its lists."""
    from thawline.serving.model import Options

    given = {name: value for name, value in context.params.items() if name in Options.__optional_keys__}
    files = {name: given[name] and Path(given[name]) for name in ("among", "exclude")}
    parsed = {"max_per": options.parse_limits(given["max_per"]), "boost": options.parse_boosts(given["boost"])}
    return cast(Options, given | files | parsed | {"pin": given["pin"] or None})


def _load(project: str, version: str | None, model: str | None, out: Path | None) -> "LoadedModel":
    from thawline.serving import load
    from thawline.serving.export import check_destination

    if out:
        check_destination(out)
    return load(name_of(project), version, model=model)
