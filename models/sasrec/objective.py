"""How SASRec trains: all histories as one stream of steps, cut into rows, so that nothing is padded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from thawline.models.base import Scorer
from thawline.models.neural.devices import all_products, is_accelerator, steady_size
from thawline.models.neural.objective import Objective
from thawline.models.neural.sampling import Adjacency, Answers, SampledSoftmax
from thawline.models.sasrec.network import SasRecNetwork
from thawline.models.sasrec.settings import SasRecSettings
from thawline.models.tables import distinct_rows, look_up, weighted_sums
from thawline.warehouse.dataset import UNKNOWN, Array, Dataset, expand_ranges, row_sizes, sparse
from thawline.warehouse.matrices import column_sizes, idf, row_means, scale_columns, unit_rows
from thawline.warehouse.sequences import Sequences

FEWEST_BATCHES = 16  # an epoch; a small log gets smaller ones


@dataclass(frozen=True)
class ItemInputs:
    """What the network knows of the trained items besides their IDs."""

    attribute_weights: Array  # [nodes]; 0 for one that a single item has, which would only repeat its ID
    attributes: csr_array  # [items, nodes]
    log_clicks: Array  # [items]

    @classmethod
    def of(cls, dataset: Dataset) -> "ItemInputs":
        attributes = dataset.attributes("item")
        weights = np.sqrt(idf(attributes)) * (column_sizes(attributes) > 1)
        log_clicks = np.log1p(dataset.degrees("item"), dtype=np.float32)
        return cls(weights, weighed(attributes, weights), log_clicks)


def weighed(attributes: csr_array, weights: Array) -> csr_array:
    rows = unit_rows(scale_columns(attributes, weights)).copy()
    rows.eliminate_zeros()
    return rows


@dataclass(frozen=True)
class StepBatch:
    """Some rows of the stream. Each step's answers are the items of its user's next one."""

    items: Tensor  # [clicks]: of all the steps
    shares: Tensor  # [clicks]: of its step
    offsets: Tensor  # [steps]: where each one's items start
    users: Tensor  # [rows, length]; UNKNOWN fills the last row
    answers: Answers


class SasRecObjective(Objective[SasRecNetwork, StepBatch]):
    can_be_recorded = True

    def __init__(
        self,
        config: SasRecSettings,
        dataset: Dataset,
        device: torch.device,
        make_scorer: Callable[[SasRecNetwork, ItemInputs], Scorer],
    ) -> None:
        self.config, self.device, self.make_scorer = config, device, make_scorer
        self.sequences, self.n_hidden = Sequences.of(dataset.events), row_sizes(dataset.events.hidden)
        self.inputs, self.softmax = ItemInputs.of(dataset), SampledSoftmax(dataset, device)
        self.attributes = Adjacency.of_matrix(self.inputs.attributes, device)
        self.log_clicks = torch.tensor(self.inputs.log_clicks, device=device)
        self.network = SasRecNetwork(config, dataset.n_items, dataset.graph.n_nodes).to(device)

    def scorer(self, network: SasRecNetwork) -> Scorer:
        return self.make_scorer(network, self.inputs)

    def batches(self, generator: torch.Generator) -> Iterator[tuple[StepBatch, float]]:
        random = np.random.default_rng(generator.initial_seed())
        user, items = _with_first_steps_split(self.sequences, random)
        asked = np.flatnonzero(user[:-1] == user[1:])
        if not len(asked):
            raise ValueError("no user has two clicks, so there is no next one to learn")
        stream = asked[np.argsort(random.permutation(self.sequences.n_users)[user[asked]], kind="stable")]
        rows = np.pad(stream, (0, -len(stream) % self.config.length), constant_values=UNKNOWN)
        rows = random.permutation(rows.reshape(-1, self.config.length))
        count = min(max(items.nnz * len(asked) // len(user) // self.config.batch_size, FEWEST_BATCHES), len(rows))
        for number, steps in enumerate(np.array_split(rows, count), 1):
            yield self._batch(steps, user, items), number / count

    def loss(self, batch: StepBatch) -> Tensor:
        candidates = self.softmax.candidates(batch.answers, self.config.negatives)
        place, n_edges = torch.cat([batch.items, candidates]), None
        if is_accelerator(self.device):  # every item, since finding the distinct ones would stall the step
            needed, n_edges = torch.arange(len(self.log_clicks), device=self.device), self.inputs.attributes.nnz
        else:
            needed, place = distinct_rows(place, len(self.log_clicks))
        vectors, (of_steps, of_candidates) = self._vectors(needed, n_edges), place.tensor_split([len(batch.items)])
        steps = weighted_sums(vectors, of_steps, batch.shares, batch.offsets).view(*batch.users.shape, -1)
        expected = self.network.transformer(steps, batch.users).flatten(0, 1)
        biases = self.log_clicks[candidates] * self.network.popularity
        logits = all_products(expected, look_up(vectors, of_candidates), self.config.precision) + biases
        return self.softmax.softmax_loss(batch.answers, candidates, logits, self.config.negatives)

    def _vectors(self, items: Tensor, n_edges: int | None) -> Tensor:
        is_known = torch.rand(len(items), device=self.device) >= self.config.hide_items
        edges, sizes = self.attributes.all_of(items, n_edges)[1], self.attributes.degree(items)
        nodes, weights = self.attributes.nodes[edges], self.attributes.weights[edges]
        described = weighted_sums(self.network.attributes, nodes, weights, sizes.cumsum(0) - sizes)
        return functional.normalize(described + look_up(self.network.items, items) * (is_known | (sizes == 0))[:, None])

    def _batch(self, rows: Array, user: Array, items: csr_array) -> StepBatch:
        steps = rows.ravel()
        given, is_real = row_means(items[steps]), steps != UNKNOWN
        wanted, users = items[steps[is_real] + 1], user[steps]
        places = np.repeat(np.flatnonzero(is_real), row_sizes(wanted))
        weights = row_means(wanted).data

        def moved(array: Array) -> Tensor:
            tensor = torch.as_tensor(array, dtype=torch.int64 if array.dtype.kind == "i" else None)
            return tensor.to(self.device, non_blocking=True)

        def filled(array: Array, mode: Literal["edge", "constant"]) -> Tensor:
            spare = steady_size(len(array), self.device) - len(array)
            return moved(np.pad(array, (0, spare), mode) if spare else array)

        answers = Answers(
            users=moved(users),
            rows=filled(places, "edge"),
            answers=filled(wanted.indices, "edge"),
            weights=filled(weights / weights.sum(), "constant"),
            n_hidden=steady_size(int(self.n_hidden[users].sum()), self.device),
        )
        owners = moved(np.where(is_real, users, UNKNOWN).reshape(rows.shape))
        return StepBatch(
            filled(given.indices, "edge"), filled(given.data, "constant"), moved(given.indptr[:-1]), owners, answers
        )


def _with_first_steps_split(sequences: Sequences, random: np.random.Generator) -> tuple[Array, csr_array]:
    """Each step's user and items. Each first step is dealt at random into two, so a log with no order teaches too."""
    marks, is_first = sequences.marks, np.diff(sequences.user, prepend=UNKNOWN) != 0
    sizes = row_sizes(marks)
    step, places = expand_ranges(np.zeros(len(sizes), np.int64), sizes)
    is_split = is_first & (sizes > 1)
    dealt = np.arange(marks.nnz)
    movable = np.flatnonzero(is_split[step])
    dealt[movable] = movable[np.lexsort((random.random(len(movable)), step[movable]))]
    given = np.where(is_split, random.integers(1, sizes.clip(min=2)), 0)
    new_step = step + is_split.cumsum()[step] - (places < given[step])
    user = np.repeat(sequences.user, 1 + is_split)
    return user, sparse(new_step, marks.indices[dealt], (len(user), marks.shape[1]), marks.data[dealt])
