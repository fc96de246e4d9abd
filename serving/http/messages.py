"""The bodies of HTTP requests and answers, and their limits."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StrictBool, StrictInt, field_validator

from thawline.serving.rules.settings import MOST_BOOST, MOST_OFFSET, Filter, Operator

MOST_BYTES = 2_000_000
MOST_CELLS = 20_000  # askers times k
MOST_KEYS = 200  # in all the rows of one list, since each key becomes a column

type Text = Annotated[str, Field(max_length=20_000)]
type Whole = Annotated[StrictInt, Field(gt=-(2**63), lt=2**63)]
type Id = Annotated[str, Field(min_length=1, max_length=1_000)] | Whole
type Value = StrictBool | Whole | Annotated[float, Field(strict=True)] | Text
type Row = Annotated[dict[Text, Value | list[Text] | None], Field(min_length=1, max_length=MOST_KEYS)]


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @field_validator("*")
    @classmethod
    def _has_few_keys(cls, value: object) -> object:
        rows = value if isinstance(value, list) else ()
        if len({key for row in rows if isinstance(row, dict) for key in row}) > MOST_KEYS:
            raise ValueError(f"its rows have over {MOST_KEYS} different keys")
        return value


class Test(Message):
    column: Text
    op: Operator = "eq"
    value: Value | Annotated[list[Value], Field(max_length=1_000)]


class Boost(Message):
    where: list[Test] = Field(max_length=20)
    by: float = Field(ge=1 / MOST_BOOST, le=MOST_BOOST, description="Divides an item's place in the ranking.")


class Question(Message):
    items: list[Row] | None = Field(None, max_length=1_000, description="New items, in the catalogue's columns.")
    knowledge: list[Row] | None = Field(None, max_length=10_000, description="New triples.")
    alias: str | None = Field(None, pattern=r"^[\w-]{1,64}$", description="An alias, or a version's number.")

    def arguments(self) -> dict[str, Any]:
        """For the model's method of the same name. What is left out is left to the placement."""
        return {name: getattr(self, name) for name in self.model_fields_set - {"alias"}}


class ListQuestion(Question):
    placement: str | None = Field(
        None, max_length=64, description="Its rules apply. The request cannot relax its filters."
    )
    k: int | None = Field(None, ge=1, le=1_000, description="Default: 10.")
    offset: int | None = Field(None, ge=0, le=MOST_OFFSET, description="The places to pass over, for a later page.")
    diversity: float | None = Field(None, ge=0, le=1, description="How far near-identical items are kept apart.")
    boost: list[Boost] | None = Field(None, max_length=10)
    pin: list[Id] | None = Field(None, max_length=100, description="These items come first, if they are allowed.")
    among: list[Id] | None = Field(None, max_length=100_000, description="Rank only these items.")
    exclude: list[Id] | list[Row] | None = Field(None, max_length=10_000, description="Items, or users and items.")
    where: list[Test] = Field([], max_length=20, description="Tests of catalogue columns. All must pass.")
    max_per: dict[Text, Annotated[int, Field(ge=1)]] = Field(
        {}, max_length=5, description="Column: the most of one value."
    )
    at: AwareDatetime | None = Field(
        None,
        gt=datetime(1900, 1, 1, tzinfo=UTC),
        lt=datetime(9000, 1, 1, tzinfo=UTC),
        description="When items' ages are judged. Default: now.",
    )

    def arguments(self) -> dict[str, Any]:
        given = super().arguments()
        if "where" in given:
            given["where"] = _filters(self.where)
        if self.boost:
            given["boost"] = [{"where": _filters(each.where), "by": each.by} for each in self.boost]
        return given


def _filters(tests: list[Test]) -> list[Filter]:
    return [Filter(test.column, test.op, test.value) for test in tests]


class PersonalQuestion(ListQuestion):
    events: list[Row] | None = Field(None, max_length=10_000, description="Recent events, in the log's columns.")
    repeats: Literal["none", "only", "any"] | Annotated[StrictInt, Field(ge=0)] | None = Field(
        None, description="Items that the user has had: none, only those, any, or at most so many."
    )


class Recommend(PersonalQuestion):
    users: list[Id | Row] = Field(min_length=1, max_length=1_000, description="IDs, or rows with attributes.")
    new_item_slots: int | None = Field(None, ge=0, le=100, description="Places that exploration fills.")
    explain: bool | None = Field(None, description="Add `because` and its fields to each row.")


class Together(PersonalQuestion):
    basket: list[Id] = Field(max_length=200)
    user: Id | None = None


class Audience(Question):
    item: Id | Annotated[list[Id], Field(min_length=1, max_length=100)]
    k: int | None = Field(None, ge=1, le=MOST_CELLS, description="Default: 10.")


class Predict(Question):
    pairs: list[Row] = Field(min_length=1, max_length=10_000, description="A user and an item in each row.")
    users: list[Row] | None = Field(None, max_length=1_000, description="New users, with their attributes.")
    events: list[Row] | None = Field(None, max_length=10_000, description="Recent events, in the log's columns.")


class Similar(ListQuestion):
    item: Id | Annotated[list[Id], Field(min_length=1, max_length=100)]
    explain: bool | None = Field(None, description="Add `because` and its fields to each row.")


class Answer(BaseModel):
    version: int
    model: str
    request_id: str | None = Field(None, description="Of a list that is logged. Post it with the events that follow.")
    results: list[dict[str, int | float | str | None]]


class Post(Message):
    events: list[Row] = Field([], max_length=10_000, description="In the log's columns, and perhaps an `event_id`.")
    items: list[Row] = Field([], max_length=1_000, description="New or changed items, in the catalogue's columns.")
    users: list[Row] = Field([], max_length=1_000, description="New or changed users, with their attributes.")


class Counts(BaseModel):
    events: int = 0
    items: int = 0
    users: int = 0
    duplicates: int = Field(description="Events whose `event_id` was posted before.")
    left_out: int = Field(description="Rows of erased users, and events outside the project's `where` or `window`.")
