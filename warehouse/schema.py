"""What each input table holds: its files, how they are written, and the role of each column."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from thawline.warehouse.addresses import POSTGRESQL, check_address, scheme_of
from thawline.warehouse.settings import (
    Bounds,
    NonNegativeInt,
    PositiveInt,
    Settings,
    Share,
    check_time_zone,
    parse_span,
)

EVERY_PAIR = "properties"  # a list column of a table of pairs, which has them all as name=value
DECIMAL_COMMA, DECIMAL_POINT = "decimal comma", "decimal point"

type ColumnFormats = dict[str, tuple[str, ...]]  # by `fold_name` of the column, such as {"date": ("day first",)}


def fold_name(name: str) -> str:
    """Return a column name without differences of case and spacing."""
    return "_".join(name.casefold().split())


def without_folders(settings: Settings) -> dict[str, Any]:
    """Settings as plain values that are the same wherever the files lie. A query is part of where."""

    def section(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {
            key: PurePath(value).name if key in ("path", "wikidata") and isinstance(value, str) else value
            for key, value in pairs
            if key != "query"
        }

    return asdict(settings, dict_factory=section)


@dataclass(frozen=True, kw_only=True)
class Table(Settings):
    path: str  # a file, a glob, s3://… or postgresql://…
    query: str | None = field(default=None, repr=False)
    separator: str | None = None
    encoding: str = "utf-8"
    skip: int | None = None
    columns: tuple[str, ...] | None = None
    decimal: Literal[".", ","] | None = None
    time_format: str | None = None
    time_zone: str | None = None  # of times that name none, or an ambiguous one; default: UTC
    escape: Literal["backslash"] | None = None  # of a quote inside a cell; default: it is doubled
    sheet: str | None = None  # of a workbook; default: the first
    member: str | None = None  # the file in a ZIP archive, or a glob
    float_ids: bool = False  # IDs were saved as floats, so 17850.0 is 17850
    # Not a setting: a run infers these from the files, and requests and posts are parsed with them.
    inferred_formats: ColumnFormats = field(default_factory=dict, repr=False, metadata={"internal": True})

    def __post_init__(self) -> None:
        check_address(self.path)
        if self.time_zone:
            check_time_zone(self.time_zone)
        if scheme_of(self.path) != POSTGRESQL:
            if self.query is not None:
                raise ValueError("query needs a postgresql:// path. To read files, remove it")
        elif not self.query:
            raise ValueError("a postgresql:// path needs `query`, such as SELECT * FROM orders")
        elif self.separator or self.skip or self.columns or self.escape or self.encoding != "utf-8":
            raise ValueError("separator, encoding, escape, skip and columns describe files, and do not go with a query")

    def get_formats(self, column: str) -> tuple[str, ...]:
        return self.inferred_formats.get(fold_name(column), ())

    def get_decimal(self, column: str) -> str | None:
        """Return the decimal mark of `column`: the configured one, or else the inferred one, if any."""
        formats = self.get_formats(column)
        return self.decimal or ("," if DECIMAL_COMMA in formats else "." if DECIMAL_POINT in formats else None)

    @property
    def origin(self) -> tuple[str | None, ...]:
        """The same for two tables that are read from the same rows."""
        return self.path, self.query, self.sheet, self.member


@dataclass(frozen=True, kw_only=True)
class JoinedTable(Table):
    by: str  # the log's column
    key: str | None = None  # the same column in this table; default: of the same name


@dataclass(frozen=True, kw_only=True)
class EventTypes(Settings):
    column: str
    weights: dict[str, float]
    target: tuple[str, ...] | None = None  # default: every type with a positive weight
    hide: tuple[str, ...] | None = None  # default: every type, or none when the project allows repeats


@dataclass(frozen=True, kw_only=True)
class InteractionsTable(Table):
    user: str
    item: str
    time: str | None = None
    time_of_day: str | None = None  # where `time` has only the date
    join: JoinedTable | None = None  # whose columns can be named as the log's own
    weight: str | None = None  # plays, hours or quantity
    guest: str | None = None  # what the user column has for a guest, besides nothing or NULL
    session: str | None = None  # a visit or basket; a row with a session and no user is a guest's
    rating: str | None = None
    liked_from: float | None = None  # when ranking, a lower rating is a dislike; default: the middle of the scale
    unrated: float | None = None  # when ranking, a rating that stands for none
    where: str | None = None
    window: str | None = None
    event: EventTypes | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.liked_from, self.unrated) != (None, None) and not self.rating:
            raise ValueError("liked_from and unrated need `rating`, the column that holds the ratings")
        if self.user == self.item:
            raise ValueError(f"user and item are both '{self.user}'. They must be two columns")
        if self.time_of_day and not self.time:
            raise ValueError("time_of_day needs `time`, the column that holds the date")
        if self.guest and not self.session:
            raise ValueError(f"guest needs `session`. Without one, leave those rows out: where: {self.user} <> '…'")
        if self.window:
            parse_span(self.window)
            if not self.time:
                raise ValueError("window needs a time column")


@dataclass(frozen=True, kw_only=True)
class Pairs(Settings):
    """The columns of a table that has one row for each ID and property."""

    name: str
    value: str
    time: str | None = None  # by which a property's newest value is told; default: its last row


@dataclass(frozen=True, kw_only=True)
class NodesTable(Table):
    """The users file or the catalogue."""

    id: str
    name: str | None = None
    attributes: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    lists: dict[str, str] = field(default_factory=dict)
    text: tuple[str, ...] = ()
    pairs: Pairs | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pairs and not self.features:
            object.__setattr__(self, "lists", {EVERY_PAIR: "|"})

    @property
    def features(self) -> tuple[str, ...]:
        """The columns that models learn from."""
        return (*self.attributes, *self.numbers, *self.lists, *self.text)


@dataclass(frozen=True, kw_only=True)
class ItemsTable(NodesTable):
    available: str | None = None  # SQL; other items still train, but are never returned
    published: str | None = None
    max_age: str | None = None
    unlisted: bool = False  # whether items that are in the log but not here may be returned

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_age:
            parse_span(self.max_age)
            if not self.published:
                raise ValueError("max_age needs `published`, the column that says when an item appeared")


@dataclass(frozen=True, kw_only=True)
class LinksTable(Table):
    item: str = "item"
    entity: str = "entity"


@dataclass(frozen=True, kw_only=True)
class KnowledgeTable(Table):
    head: str = "head"
    relation: str = "relation"
    tail: str = "tail"
    links: LinksTable | None = None


@dataclass(frozen=True, kw_only=True)
class ImpressionsTable(Table):
    impression: str = "impression"
    user: str = "user"
    item: str = "item"
    time: str = "time"
    clicked: str = "clicked"


@dataclass(frozen=True, kw_only=True)
class LinkingSettings(Settings):
    names: bool = True  # those that recur in the items' text become nodes
    wikidata: str | None = None  # a folder of Wikidata5M-style files, or spacy-entity-linker's SQLite file
    annotations: str | None = None  # an items column of ready-made entity IDs, separated by "|"
    model: str | None = None  # a trained spaCy pipeline; default: a blank English one
    confidence: Share = 0.33  # below this, the linker abstains
    depth: Annotated[int, Bounds(ge=0, le=3)] = 1  # steps from a linked entity to the Wikidata neighbours that are kept
    min_relation_triples: PositiveInt = 10  # a relation with fewer triples in the graph is dropped
    max_hub_triples: PositiveInt = 500  # a neighbour that more triples point to is dropped

    def __post_init__(self) -> None:
        if not (self.names or self.wikidata or self.annotations):
            raise ValueError("with names: false, set wikidata (a knowledge base) or annotations (a column of IDs)")


@dataclass(frozen=True, kw_only=True)
class EmbeddingSettings(Settings):
    model: str  # a sentence-transformers model's name or folder


@dataclass(frozen=True, kw_only=True)
class Schema(Settings):
    """The part of a project file that is saved with each model, to read requests by."""

    task: Literal["ranking", "rating"] = "ranking"
    repeats: bool = False
    new_item_slots: NonNegativeInt = 0  # places in each list that go to items with no clicks at training
    interactions: InteractionsTable
    users: NodesTable | None = None
    items: ItemsTable | None = None
    knowledge: KnowledgeTable | None = None
    linking: LinkingSettings | None = None
    embeddings: EmbeddingSettings | None = None

    def __post_init__(self) -> None:
        links_text = self.linking and (self.linking.wikidata or not self.linking.annotations)
        if (self.embeddings or links_text) and not (self.items and self.items.text):
            raise ValueError("linking and embeddings need items.text, the columns of free text")
        if self.task == "rating" and not self.interactions.rating:
            raise ValueError("task: rating needs interactions.rating, the column that holds the ratings")

    @property
    def offers_only_listed(self) -> bool:
        return self.items is not None and not self.items.unlisted

    @property
    def has_float_ids(self) -> bool:
        return any(table and table.float_ids for table in (self.interactions, self.users, self.items))

    def adapt_for_requests[SomeTable: Table](self, table: SomeTable) -> SomeTable:
        """Return `table` with `float_ids` if any table has it, since a request's ID may be copied from any of them."""
        return replace(table, float_ids=True) if self.has_float_ids and not table.float_ids else table

    def with_formats(self, **formats: ColumnFormats) -> Self:
        """Return the schema with the `inferred_formats` of the tables that the keywords name."""
        tables = {name: table for name in formats if (table := getattr(self, name))}
        changes: dict[str, Any] = {
            name: replace(table, inferred_formats=formats[name]) for name, table in tables.items()
        }
        return replace(self, **changes)

    def on_scale(self, liked_from: float | None, unrated: float | None) -> Self:
        """With what reading the whole log settled about its ratings."""
        log = self.interactions
        return replace(self, interactions=replace(log, liked_from=liked_from, unrated=unrated)) if log.rating else self

    def with_rules_of(self, today: "Schema") -> Self:
        """To read a request's rows as today's files were read, for the features that this version learned from."""
        log = today.interactions
        schema = replace(self, repeats=today.repeats, new_item_slots=today.new_item_slots)
        own_log = today.adapt_for_requests(self.interactions)
        schema = replace(schema, interactions=replace(own_log, event=log.event, weight=log.weight))
        schema = schema.on_scale(log.liked_from, log.unrated).with_formats(
            interactions=log.inferred_formats,
            users=today.nodes("user").inferred_formats,
            items=today.nodes("item").inferred_formats,
        )
        if not (table := schema.items or (today.items and ItemsTable(path="", id=today.items.id))):
            return schema
        rules = today.items or ItemsTable(path="", id=table.id)
        names = ("available", "published", "max_age", "unlisted")
        return replace(schema, items=replace(table, **{name: getattr(rules, name) for name in names}))

    def nodes(self, side: Literal["user", "item"]) -> NodesTable:
        """A side's table. Without a section of its own it has only IDs, under the log's column name."""
        declared = self.users if side == "user" else self.items
        return declared or NodesTable(path="", id=getattr(self.interactions, side))


def stored_name(column: str, side: str) -> str:
    """A column's name in a clean table, where the ID has taken the name `user` or `item`."""
    return f"{column}_" if column == side else column
