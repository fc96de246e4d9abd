"""What speaks for and against each reading of a mention, and the logistic model that weighs it."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence

from spacy.lang.en.stop_words import STOP_WORDS

from thawline.warehouse.linking.knowledge_base import Sense
from thawline.warehouse.linking.mentions import Mention, Words

Features = dict[str, float]
Spans = Sequence[tuple[int, int]]  # from and to which character

# Fitted to Microsoft's annotations of about 1,000 MIND articles, by `benchmarks/linking.py --fit`.
WEIGHTS: Features = {
    "bias": -1.56,
    "several_words": 1.89,
    "starts_with_stop_word": -0.94,
    "only_stop_words": -0.45,
    "date": -4.21,
    "two_letters": -1.01,
    "length": 0.57,
    "acronym": 0.44,
    "acronym_not_in_capitals": -0.26,
    "common_noun": -1.99,
    "common_word": -1.56,
    "common_word_with_forced_capital": -0.87,
    "title_case": -0.8,
    "name_before": -2.21,
    "name_after": -2.28,
    "prior": 1.53,
    "inlinks": 0.02,
    "outlinks": 0.25,
    "person": 0.48,
    "team": 1.16,
    "place": -0.4,
    "language": -3.54,
    "work": -1.19,
    "one_word_work": -2.09,
    "one_word_person": -1.09,
    "surname": -2.02,
    "nickname": 0.16,
    "named_again": 2.3,
    "neighbour_named": 0.96,
    "inside_longer_name": -1.57,
    "recognised": 0.15,
    "unrecognised": -0.28,
}

_CONTEXT_WORDS = 60
# Written out because the `calendar` module follows the locale.
_DATES = re.compile(
    "january|february|march|april|may|june|july|august|september|october|november|december|"
    "(mon|tues|wednes|thurs|fri|satur|sun)day"
)


def confidence(features: Features) -> float:
    log_odds = sum([WEIGHTS[name] * value for name, value in features.items() if value])
    return 1 / (1 + math.exp(-log_odds))


def readings(
    words: Words, mentions: Sequence[Mention], senses: Mapping[str, Sequence[Sense]], recognised: Spans | None
) -> Iterator[tuple[Mention, Sense, Features]]:
    """Every candidate of every mention. `recognised` holds the names that a trained pipeline found, if one ran."""
    names = [mention for mention in mentions if not senses[mention.key][0].is_lower]
    starts = [name.first for name in names]
    for mention in mentions:
        low, high = (bisect_left(starts, mention.first + step) for step in (-_CONTEXT_WORDS, _CONTEXT_WORDS))
        nearby = names[low:high]
        around = {sense.id for other in nearby if _is_inside(mention, other) for sense in senses[other.key]}
        others = [senses[other.key][0] for other in nearby if other.key != mention.key and not other.overlaps(mention)]
        shared = {"inside_longer_name": bool(around), **_of_recogniser(words.span(mention), recognised)}
        for sense in senses[mention.key]:
            if sense.id in around:
                continue
            features = _of_spelling(words, mention, sense) | _of_entity(mention, sense) | _of_context(sense, others)
            yield mention, sense, features | shared


def _is_inside(mention: Mention, other: Mention) -> bool:
    return other != mention and other.first <= mention.first and mention.last <= other.last


def _of_spelling(words: Words, mention: Mention, sense: Sense) -> Features:
    first, last, key = mention
    is_single, written = first == last, words.written[first]
    in_capitals = is_single and written.isupper()
    before, after = words.continues_name(first), words.continues_name(last + 1)
    is_prose = not words.is_title_case
    is_forced = words.is_title_case or words.starts_sentence(first)
    return {
        "bias": 1,
        "several_words": not is_single,
        "starts_with_stop_word": not is_single and words.folded[first] in STOP_WORDS,
        "only_stop_words": STOP_WORDS.issuperset(words.folded[first : last + 1]),
        "date": bool(_DATES.fullmatch(key)),
        "two_letters": len(key) <= 2,
        "length": math.log(len(key)) if is_single else 0,
        "acronym": sense.is_acronym and in_capitals,
        "acronym_not_in_capitals": sense.is_acronym and is_single and not in_capitals,
        "common_noun": sense.is_lower,
        "common_word": sense.commonness,
        "common_word_with_forced_capital": sense.commonness * (is_forced and not in_capitals),
        "title_case": words.is_title_case,
        "name_before": is_prose and before,
        "name_after": is_prose and after,
    }


def _of_entity(mention: Mention, sense: Sense) -> Features:
    is_single = mention.first == mention.last
    return {
        "prior": math.log(sense.prior_prob),
        "inlinks": min(math.log1p(sense.entity_freq), 6),
        "outlinks": min(math.log1p(sense.outlinks), 5),
        **{kind: sense.kind == kind for kind in ("person", "team", "place", "language", "work")},
        "one_word_work": sense.kind == "work" and is_single,
        "one_word_person": sense.kind == "person" and is_single,
        "surname": sense.is_short and sense.kind == "person",
        "nickname": sense.is_short and sense.kind == "team" and mention.key.endswith("s"),
    }


def _of_recogniser(span: tuple[int, int], recognised: Spans | None) -> Features:
    if recognised is None:
        return {}
    start, end = span
    return {
        "recognised": any(low <= start and abs(high - end) <= 1 for low, high in recognised),
        "unrecognised": not any(low < end and start < high for low, high in recognised),
    }


def _of_context(sense: Sense, others: Sequence[Sense]) -> Features:
    return {
        "named_again": any(other.id == sense.id for other in others),
        "neighbour_named": any(other.id in sense.related or sense.id in other.related for other in others),
    }
