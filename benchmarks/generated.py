"""Generated projects of any shape: long-tailed users, items and entities, with tastes planted in them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

TASTES = 40
OWN_TASTE = 0.7  # of a user's rows, and of an item's triples
RELATIONS = 20
FIRST_SECOND, SECONDS_LOGGED = 1_735_689_600, 60 * 86_400


@dataclass(frozen=True)
class Shape:
    users: int
    items: int
    rows: int
    triples: int = 0
    entities: int = 0

    def scaled(self, factor: float) -> "Shape":
        """A catalogue of a few thousand items stays whole: a tenth of it would be another kind of problem."""
        counts = {name: round(count * factor) for name, count in vars(self).items()}
        return replace(Shape(**counts), items=self.items) if self.items < 5_000 else Shape(**counts)

    def __str__(self) -> str:
        return f"{self.users:,} users, {self.items:,} items, {self.rows:,} rows, {self.triples:,} triples"


# The two largest data sets in the KPER paper's Table II.
SHAPES = {
    "dianping": Shape(2_298_698, 1_362, 23_416_418, 160_519, 28_115),
    "mind": Shape(299_955, 47_034, 5_090_654, 719_776, 57_434),
}


def long_tail(random: np.random.Generator, values: int, draws: int, exponent: float = 0.8) -> np.ndarray:
    """Numbers below `values`, the n-th drawn about in proportion to n to the power of minus `exponent`."""
    weights = np.cumsum((np.arange(max(values, 1)) + 10.0) ** -exponent)
    return np.searchsorted(weights, random.random(draws) * weights[-1])


def _by_taste(random: np.random.Generator, owners: np.ndarray, values: int) -> np.ndarray:
    """A value for each owner, most often one that shares its taste, which is a number's remainder."""
    drawn = long_tail(random, values, len(owners))
    alike = drawn - drawn % TASTES + owners % TASTES
    return np.where((random.random(len(owners)) < OWN_TASTE) & (alike < values), alike, drawn)


def clicks(random: np.random.Generator, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """Users and items. Every one of them has a row."""
    users = np.append(np.arange(shape.users), long_tail(random, shape.users, shape.rows - shape.users, exponent=0.4))
    users = random.permutation(users)
    items = np.append(np.arange(shape.items), _by_taste(random, users[shape.items :], shape.items))
    return users, items


def facts(random: np.random.Generator, shape: Shape) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Items, relations and entities."""
    heads = random.integers(shape.items, size=shape.triples)
    tails = _by_taste(random, heads, shape.entities)
    return heads, tails % RELATIONS, tails


def write_project(folder: Path, shape: Shape, *, has_times: bool = False) -> Path:
    """CSV files and their project file."""
    import polars as pl  # which `devices.py` does without

    random = np.random.default_rng(0)
    folder.mkdir(parents=True)
    log = pl.DataFrame(clicks(random, shape), ["user", "item"])
    if has_times:
        log = log.with_columns(time=FIRST_SECOND + np.random.default_rng(0).integers(SECONDS_LOGGED, size=len(log)))
    log.write_csv(folder / "log.csv")
    listed = np.arange(shape.items)
    columns = {name: _by_taste(random, listed, shape.items // size) for name, size in (("brand", 20), ("kind", 100))}
    pl.DataFrame({"item": listed, **columns}).write_csv(folder / "items.csv")
    lines = [
        "name: generated",
        f"interactions: {{path: log.csv, user: user, item: item{', time: time' * has_times}}}",
        "items: {path: items.csv, id: item, attributes: [brand, kind]}",
    ]
    if shape.triples:
        triples = pl.DataFrame(facts(random, shape), ["head", "relation", "tail"])
        triples.with_columns(tail=pl.format("e{}", "tail")).write_csv(folder / "graph.csv")
        lines.append("knowledge: {path: graph.csv}")
    (folder / "project.yaml").write_text("\n".join(lines) + "\n")
    return folder / "project.yaml"
