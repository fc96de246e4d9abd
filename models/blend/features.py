"""The second stage's input: for each pair of a user and an item, every signal's score and some facts about the two."""

from collections.abc import Callable, Collection

import numpy as np

from thawline.models.blend.pairs import Pairs
from thawline.models.blend.retrieval import Retrieval
from thawline.models.blend.signals.declarations import SIGNALS, Need
from thawline.models.blend.signals.trends import TrendScores
from thawline.warehouse.dataset import Array, row_sizes, starts_run

A_MINUTE = 1 / 1_440


def _history(retrieval: Retrieval) -> Array:
    return retrieval.askers.n_items


def _days_away(retrieval: Retrieval) -> Array:
    """0 for a user whose last click has only just happened. That tells the next click from the coming weeks."""
    askers = retrieval.askers
    days = np.where(askers.last_times > 0, askers.present - askers.last_times, 0)
    days[askers.events.user[np.isnan(askers.events.time)]] = 0
    return days


def _days_a_step(retrieval: Retrieval) -> Array:
    askers, steps = retrieval.askers, retrieval.askers.sequences
    first = askers.last_times.copy()
    np.fmin.at(first, steps.user, steps.time)
    return np.asarray((askers.last_times - first) / (steps.lengths - 1).clip(min=1))


def _repeat_share(retrieval: Retrieval) -> Array:
    steps = retrieval.askers.sequences
    return np.asarray(
        1 - (_history(retrieval) + 1) / (np.bincount(steps.user, row_sizes(steps.items), steps.n_users) + 1)
    )


# By their stored names, each with what it needs.
USER_FACTS: dict[str, tuple[Callable[[Retrieval], Array], tuple[Need, ...]]] = {
    "items": (lambda users: np.log1p(_history(users)), ()),
    "is_stranger": (lambda users: _history(users) == 0, ()),
    "has_profile": (lambda users: row_sizes(users.askers.queries.attributes) > 0, ()),
    "is_refreshed": (lambda users: users.askers.now > users.askers.trained_until, ()),
    "is_present": (lambda users: (_days_away(users) == 0) & (_history(users) > 0), ("ranking", "times")),
    "time_away": (lambda users: np.log1p(_days_away(users) / A_MINUTE), ("ranking", "times")),
    "steps": (lambda users: np.log1p(users.askers.sequences.lengths), ("ranking", "order")),
    "pace": (lambda users: np.log1p(_days_a_step(users) / A_MINUTE), ("ranking", "order")),
    "repeat_share": (_repeat_share, ("ranking", "order", "repeats")),
}


def usable_facts(meets: Collection[Need]) -> tuple[str, ...]:
    return tuple(name for name, (_, needs) in USER_FACTS.items() if all(need in meets for need in needs))


def features(retrieval: Retrieval, rows: Array, items: Array) -> Array:
    """[pairs, features]: each signal's raw score, then each one's relative score, then the facts.

    A score is relative to the user's best among the trained items that are retrieved with no rules. So it does not
    depend on which other items a request asks about.
    """
    source, count = retrieval.source, len(retrieval.source.names)
    retrieved = Pairs.of([], retrieval.shape) if source.is_rating else retrieval.unrestricted
    pairs = Pairs.of([(rows, items), (retrieved.rows, retrieved.items)], retrieval.shape)
    asked = pairs.places(rows, items)

    scores, place = np.zeros((count, len(pairs)), np.float32), {name: at for at, name in enumerate(source.names)}
    for names, family in retrieval.scores.items():
        scores[[place[name] for name in names]] = family.of_pairs(pairs)
    of_items = source.facts.of_pairs(retrieval.askers, pairs)
    table = np.zeros((2 * count + len(of_items) + len(source.user_facts), len(rows)), np.float32)
    table[2 * count : 2 * count + len(of_items)] = of_items.take(asked, axis=1)
    of_users = np.array([USER_FACTS[name][0](retrieval) for name in source.user_facts], np.float32)
    table[2 * count + len(of_items) :] = of_users.take(rows, axis=1)

    raw, best = scores.take(asked, axis=1), np.zeros((count, retrieval.shape[0]), np.float32)
    if source.is_rating:
        table[:count] = raw
    else:
        firsts = starts_run(retrieved.rows).nonzero()[0]
        references = scores.take(pairs.places(retrieved.rows, retrieved.items), axis=1)
        best[:, retrieved.rows[firsts]] = np.maximum.reduceat(references, firsts, axis=1)
        np.cbrt(raw, out=table[:count])
        np.sqrt((raw / np.maximum(best, 1e-9).take(rows, axis=1)).clip(0, 4), out=table[count : 2 * count])
    for names, family in retrieval.scores.items():
        if isinstance(family, TrendScores):
            columns = np.array([place[name] for name in names])
            table[columns] = np.log(raw[columns] + 1e-5)
            table[count + columns] = np.sqrt(raw[columns] / np.maximum(family.highest(), 1e-9).take(rows, axis=1))
        elif SIGNALS[names[0]].logits and not source.is_rating:
            column = place[names[0]]
            table[column] = (raw[column] - retrieval.log_totals(names[0])[rows]).clip(-30, 10)
            table[count + column] = (raw[column] - best[column, rows]).clip(-30, 10)
    return table.T
