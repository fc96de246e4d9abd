"""Finding the runs of words in a text that could be names."""

import re
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from spacy.attrs import NORM  # type: ignore[import-not-found]
from spacy.lang.en.stop_words import STOP_WORDS
from spacy.lang.en.tokenizer_exceptions import TOKENIZER_EXCEPTIONS

from thawline.warehouse.linking.words import LONGEST_NAME, WORD, fold, key_of

_AROUND_WORDS = re.compile(f"({WORD.pattern})")
_SENTENCE_BREAK = re.compile(r"[.!?:;|\n\"“‘(—–]| [-']")
_NAME_BREAK = re.compile(r"[!?;|\n\"“”—–]| - ")
# Calif. for California, and the like
_SPELT_OUT = {
    fold(short): key_of(tokens[0][NORM])
    for short, tokens in TOKENIZER_EXCEPTIONS.items()
    if short.endswith(".") and len(tokens) == 1 and tokens[0].get(NORM, "").istitle()
}


class Mention(NamedTuple):
    first: int  # word positions
    last: int
    key: str

    def overlaps(self, other: "Mention") -> bool:
        return self.first <= other.last and other.first <= self.last


class Words:
    """A text's words, and what its capitals can tell."""

    def __init__(self, text: str) -> None:
        pieces = _AROUND_WORDS.split(text)  # gap, word, gap, …, gap
        offsets = list(accumulate(map(len, pieces)))
        self.text = text
        self.written = pieces[1::2]
        self.folded = list(map(fold, self.written))
        self.starts = offsets[:-1:2]
        self.ends = offsets[1::2]
        self.gaps = pieces[:-1:2]  # what comes before each word
        self.has_capital = [word != word.lower() for word in self.written]
        telling = [
            capital
            for word, capital in zip(self.folded[1:], self.has_capital[1:], strict=True)
            if len(word) > 2 and word.isalpha() and word not in STOP_WORDS
        ]
        self.is_title_case = len(telling) > 1 and sum(telling) >= 0.9 * len(telling)

    def phrases(self) -> Iterator[tuple[int, int, str]]:
        """Every short run that starts with a capital and ends with a capital or a number, in the order of the text.

        These are the fields of a `Mention`. Few are names, and plain tuples are much cheaper to make and collect.
        """
        ends_a_name = [
            capital or word[0].isdigit() for capital, word in zip(self.has_capital, self.written, strict=True)
        ]
        is_cut_off = [gap != " " and bool(_NAME_BREAK.search(gap)) for gap in self.gaps]
        for first, key in enumerate(self.folded):
            if not self.has_capital[first] and not (ends_a_name[first] and not key.isdigit()):
                continue
            if key in _SPELT_OUT and "." in self.text[self.starts[first] : self.ends[first] + 1]:
                yield first, first, _SPELT_OUT[key]
            elif len(key) > 1 and (key not in STOP_WORDS or self.written[first].isupper()):
                yield first, first, key
            for last in range(first + 1, min(first + LONGEST_NAME, len(self.folded))):
                if is_cut_off[last]:
                    break
                key = f"{key} {self.folded[last]}"
                if ends_a_name[last]:
                    yield first, last, key

    def span(self, mention: Mention) -> tuple[int, int]:
        return self.starts[mention.first], self.ends[mention.last]

    def starts_sentence(self, position: int) -> bool:
        return position == 0 or bool(_SENTENCE_BREAK.search(self.gaps[position]))

    def continues_name(self, position: int) -> bool:
        """Whether this word and the one before look like parts of one name."""
        if not 0 < position < len(self.written) or self.gaps[position] != " ":
            return False
        return all(self.has_capital[at] and self.folded[at] not in STOP_WORDS for at in (position - 1, position))
