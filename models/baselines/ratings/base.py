"""What the rating baselines share: their settings, their training on folds, and their scorer."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from thawline.models.agnn.neighbourhoods import AttributeIndex
from thawline.models.base import Range, Scorer, SearchSpace, with_cached
from thawline.models.baselines.pairwise import repeated
from thawline.models.baselines.ratings.network import RatingNetwork, Ratings, Sizes
from thawline.models.baselines.ratings.nodes import NEIGHBOURS, Nodes, level_of
from thawline.models.neural.objective import Objective
from thawline.models.neural.recommender import NeuralRecommender, to_array, weights_of, with_weights
from thawline.models.neural.sampling import shuffled_batches
from thawline.warehouse.dataset import SIDES, UNKNOWN, Array, Dataset, Events, NewItems, Queries, Side, sparse
from thawline.warehouse.growing import appended
from thawline.warehouse.matrices import blocks, entry_rows, without_rows
from thawline.warehouse.settings import PositiveFloat, PositiveInt, Share

FOLDS = 8
MOST_LEVELS = 10
CPU = torch.device("cpu")


@dataclass(frozen=True, kw_only=True)
class RatingBaseline(NeuralRecommender):
    tasks: ClassVar[tuple[str, ...]] = ("rating",)
    is_default: ClassVar[bool] = False
    uses_profiles: ClassVar[bool] = True
    describes_new_items: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = {"learning_rate": Range(2e-3, 3e-2), "weight_decay": Range(1e-6, 1e-3)}

    learning_rate: PositiveFloat = 1e-2
    least_gain: Share = 0.01
    dimensions: PositiveInt = 32
    passes: PositiveInt = 3  # over the folds in each epoch

    @abstractmethod
    def network(self, users: Sizes, items: Sizes) -> RatingNetwork[Any]: ...

    @property
    @abstractmethod
    def scorer_class(self) -> type["RatingScorer"]: ...

    def item_links(self, dataset: Dataset) -> csr_array:
        return csr_array((dataset.n_items, dataset.n_items), dtype=np.float32)

    def objective(self, dataset: Dataset, device: torch.device) -> "RatingObjective":
        return RatingObjective(self, dataset, device)


@dataclass(frozen=True)
class Reader:
    """Turns ratings and attributes into `Nodes`, as the training rows settled it."""

    mean: float
    spread: float
    levels: Array  # standardized; the first and the last are the lowest and the highest rating
    users: AttributeIndex
    items: AttributeIndex
    friends: csr_array  # as in Dataset

    @classmethod
    def fit(cls, dataset: Dataset) -> Self:
        ratings = dataset.events.pairs.rating.astype(np.float64)
        mean, spread, levels = float(ratings.mean()), float(ratings.std()) or 1.0, np.unique(ratings)
        levels = levels if len(levels) <= MOST_LEVELS else np.linspace(levels[0], levels[-1], MOST_LEVELS)
        users, items = (AttributeIndex.of(dataset.attributes(side), NEIGHBOURS) for side in SIDES)
        nobody = csr_array(users.trained.shape[::-1], dtype=np.float32)
        friends = nobody if dataset.friends is None else dataset.friends
        return cls(mean, spread, ((levels - mean) / spread).astype(np.float32), users, items, friends)

    @property
    def sizes(self) -> tuple[Sizes, Sizes]:
        n_users, n_items = self.users.trained.shape[0], self.items.trained.shape[0]
        return (
            Sizes(n_users, len(self.users.shared), n_items, self.levels),
            Sizes(n_items, len(self.items.shared), n_users, self.levels),
        )

    def ratings(self, rated: Events) -> csr_array:
        """[users, trained items], from one row for each pair."""
        count = self.items.trained.shape[0]
        rated = rated[rated.item < count]
        return sparse(rated.user, rated.item, (rated.n_users, count), (rated.rating - self.mean) / self.spread)

    def of_users(self, codes: Array, attributes: csr_array, ratings: csr_array, device: torch.device = CPU) -> Nodes:
        named = csr_array(attributes @ self.friends)
        named.sort_indices()
        rows = entry_rows(named)
        is_other = named.indices != codes[rows]
        friends = sparse(rows[is_other], named.indices[is_other], named.shape)
        return Nodes(codes, attributes, self.users, ratings, self.levels, friends, device)

    def of_new_items(self, new: NewItems) -> Nodes:
        ratings, links = (csr_array((len(new), side.nodes), dtype=np.float32) for side in self.sizes)
        return Nodes(np.full(len(new), UNKNOWN), new.triples.attributes, self.items, ratings, self.levels, links, CPU)


@dataclass(frozen=True)
class RatingScorer(Scorer):
    config: RatingBaseline
    reader: Reader
    weights: dict[str, Array]
    user_states: dict[str, Array]  # of the trained ones, before each layer
    item_states: dict[str, Array]
    vectors: Array  # every item's last state

    @cached_property
    def network(self) -> RatingNetwork[Any]:
        return with_weights(lambda: self.config.network(*self.reader.sizes), self.weights)

    @property
    def n_items(self) -> int:
        return len(self.vectors)

    def scores(self, queries: Queries, items: Array | slice) -> Array:
        asked = np.arange(self.n_items)[items]
        rows = np.arange(len(queries)).repeat(len(asked))
        return self.score(queries, rows, np.tile(asked, len(queries))).reshape(len(queries), len(asked))

    def score(self, queries: Queries, rows: Array, items: Array) -> Array:
        reader, scores = self.reader, np.empty(len(rows), np.float32)
        if not len(rows):
            return scores
        nodes = reader.of_users(queries.user, queries.attributes, reader.ratings(queries.events.pairs))
        users = self.network.user.encode(nodes, self._states("user"), self._states("item")).numpy()
        for pairs in blocks(len(rows), width=4 * users.shape[1]):
            scores[pairs] = self.network.rate(*map(torch.from_numpy, (users[rows[pairs]], self.vectors[items[pairs]])))
        return np.asarray(scores.clip(reader.levels[0], reader.levels[-1]) * reader.spread + reader.mean)

    def with_items(self, new: NewItems) -> Self:
        if not len(new):
            return self
        vectors = self.network.item.encode(self.reader.of_new_items(new), self._states("item"), self._states("user"))
        return with_cached(replace(self, vectors=appended(self.vectors, vectors.numpy())), network=self.network)

    def without_users(self, users: Array) -> Self:
        describer = replace(self.reader.users, trained=without_rows(self.reader.users.trained, users))
        is_kept = ~np.isin(np.arange(describer.trained.shape[0]), users)[:, None]
        states = {layer: np.where(is_kept, state, 0) for layer, state in self.user_states.items()}
        friends = without_rows(self.reader.friends.T.tocsr(), users).T.tocsr()
        return replace(self, reader=replace(self.reader, users=describer, friends=friends), user_states=states)

    def _states(self, side: Side) -> list[Tensor]:
        return [torch.from_numpy(each) for each in (self.user_states if side == "user" else self.item_states).values()]


class RatingObjective(Objective[RatingNetwork[Any], int]):
    """A batch is a fold of the ratings. The graph then lacks them, so that none is read from its own edge."""

    touches_few_rows = False

    def __init__(self, config: RatingBaseline, dataset: Dataset, device: torch.device) -> None:
        self.config, self.dataset, self.device, self.reader = config, dataset, device, Reader.fit(dataset)
        self.item_links, rated = config.item_links(dataset), dataset.events.pairs
        self.whole = self._graph(rated)
        self.network = config.network(*self.reader.sizes).to(device)
        self.network.prepare(*self.whole)
        fold = torch.randperm(len(rated)).numpy() % FOLDS
        self.folds = [(self._graph_of_only(rated[fold != n]), self._ratings(rated[fold == n])) for n in np.unique(fold)]

    def batches(self, generator: torch.Generator) -> Iterator[tuple[int, float]]:
        drawn = repeated(lambda: shuffled_batches(len(self.folds), 1, generator, CPU), self.config.passes)
        return ((int(number), done) for number, done in drawn)

    def loss(self, batch: int) -> Tensor:
        graph, ratings = self.folds[batch]
        return self.network.loss(self.network.states(*graph), ratings)

    def scorer(self, network: RatingNetwork[Any]) -> RatingScorer:
        *states, last = network.states(*self.whole)
        users, items = ({str(layer): to_array(each[side]) for layer, each in enumerate(states)} for side in (0, 1))
        return self.config.scorer_class(self.config, self.reader, weights_of(network), users, items, to_array(last[1]))

    def _graph(self, rated: Events) -> tuple[Nodes, Nodes]:
        dataset, reader, ratings = self.dataset, self.reader, self.reader.ratings(rated)
        users = reader.of_users(np.arange(dataset.n_users), dataset.attributes("user"), ratings, self.device)
        codes, attributes, by_item = np.arange(dataset.n_items), dataset.attributes("item"), ratings.T.tocsr()
        return users, Nodes(codes, attributes, reader.items, by_item, reader.levels, self.item_links, self.device)

    def _graph_of_only(self, rated: Events) -> tuple[Nodes, Nodes]:
        (users, items), ratings = self.whole, self.reader.ratings(rated)
        return replace(users, ratings=ratings, whole=users), replace(items, ratings=ratings.T.tocsr(), whole=items)

    def _ratings(self, rated: Events) -> Ratings:
        values = self.reader.ratings(rated).data
        columns = rated.user, rated.item, values, level_of(values, self.reader.levels)
        return Ratings(*(torch.tensor(column, device=self.device) for column in columns))
