"""Lets a table be read a batch at a time, and still give what reading it whole would.

Some things only a whole column can settle, such as whether the day or the month comes first. Each batch votes on them.
A pass goes by the first batch's answer, and is repeated if the full count overturns it, which is rare.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.columns import Column
from thawline.warehouse.schema import DECIMAL_COMMA, DECIMAL_POINT, ColumnFormats, fold_name

# The questions about how a column is written. A few rows, as in a request, cannot answer them.
_FORMAT_QUESTIONS = (
    DECIMAL_COMMA,
    DECIMAL_POINT,
    "day first",
    "month first",
    "long clocks 0",
    "long clocks 1",
    "American zones",
)


@dataclass
class ColumnVotes:
    presumed: dict[str, bool] = field(default_factory=dict)
    totals: Counter[str] = field(default_factory=Counter)

    def carries(self, question: str, count: int) -> bool:
        """Whether the votes of all batches sum to more than 0."""
        self.totals[question] += count
        return self.presumed.setdefault(question, count > 0)

    def share(self) -> Self:
        """For some of the rows, to count their votes apart while going by the same answers."""
        return type(self)(self.presumed)

    def as_cast(self) -> Self:
        """With only the answers that these rows went by."""
        return type(self)({question: self.presumed[question] for question in self.totals}, self.totals)

    def adopt(self, earlier: "ColumnVotes") -> bool:
        """Counts the votes of rows that were read before, unless they went by other answers."""
        if any(self.presumed.get(question, answer) != answer for question, answer in earlier.presumed.items()):
            return False
        self.presumed.update(earlier.presumed)
        self.totals.update(earlier.totals)
        return True

    @property
    def outcome(self) -> dict[str, bool]:
        return {question: total > 0 for question, total in self.totals.items()}

    @property
    def is_settled(self) -> bool:
        return self.outcome.items() <= self.presumed.items()


def extract_formats(answers: Mapping[str, bool], columns: Sequence[Column]) -> ColumnFormats:
    """Return the formats of `columns` that the `answers` of a whole table's votes affirm."""
    formats: ColumnFormats = {}
    for column in columns:
        affirmed = [question for question in _FORMAT_QUESTIONS if answers.get(f"{column.key}: {question}")]
        if affirmed and not {DECIMAL_COMMA, DECIMAL_POINT}.issubset(affirmed):
            formats.setdefault(fold_name(column.names[0]), tuple(affirmed))
    return formats


def until_settled[T](one_pass: Callable[[ColumnVotes], T]) -> T:
    """Each repeat settles at least one more question, since none depends on a later one."""
    votes = ColumnVotes()
    while True:
        try:
            result = one_pass(votes)
        except UserError:
            if votes.is_settled:
                raise
        else:
            if votes.is_settled:
                return result
        votes = ColumnVotes(votes.outcome)
