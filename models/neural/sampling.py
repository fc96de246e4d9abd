"""Neighbour sampling and ranking batches, on the training device."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from thawline.models.neural.devices import is_accelerator, steady_size
from thawline.warehouse.dataset import Array, Dataset, Events

FEW_CLICKS = 4  # at most, for a user who plays a newcomer
LEFT_OUT = -1e4  # a logit that a softmax ignores, yet finite, so an empty set gives no NaN


@dataclass(frozen=True)
class Adjacency:
    """Each node's weighted neighbours, as one list cut at `offsets`."""

    offsets: Tensor
    nodes: Tensor
    weights: Tensor

    @classmethod
    def of_edges(cls, heads: Tensor, tails: Tensor, weights: Tensor, count: int) -> Self:
        """From edges sorted by head. One spare entry at the end gives a node with no edges something to point at."""
        offsets = torch.searchsorted(heads, torch.arange(count + 1, device=heads.device))
        return cls(offsets, functional.pad(tails, (0, 1)), functional.pad(weights, (0, 1)))

    @classmethod
    def of_matrix(cls, matrix: csr_array, device: torch.device | str = "cpu") -> Self:
        offsets, nodes = (torch.as_tensor(part, device=device).long() for part in (matrix.indptr, matrix.indices))
        weights = torch.as_tensor(matrix.data, device=device)
        return cls(offsets, functional.pad(nodes, (0, 1)), functional.pad(weights, (0, 1)))

    def degree(self, heads: Tensor) -> Tensor:
        return self.offsets[heads + 1] - self.offsets[heads]

    def pick(self, heads: Tensor, quantiles: Tensor) -> tuple[Tensor, Tensor]:
        """The edge at each quantile of its head's list, and whether the head has any."""
        degree = self.degree(heads)
        within = torch.minimum((quantiles * degree).long(), degree - 1).clamp(min=0)
        return self.offsets[heads] + within, degree > 0

    def sample(self, heads: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """[heads, size] neighbours drawn with replacement, and their weights: 0 where there are none."""
        edges, exists = self.pick(heads[:, None], torch.rand(len(heads), size, device=heads.device))
        return self.nodes[edges], self.weights[edges] * exists

    def sample_as_newcomers(self, heads: Tensor, size: int, is_new: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As `sample`, with each head's degree. Half of the marked heads show no neighbours, and half only a few."""
        few = torch.randint_like(heads, 1, FEW_CLICKS + 1) * torch.randint_like(heads, 2)
        degree = torch.where(is_new, torch.minimum(self.degree(heads), few), self.degree(heads))
        nodes, weights = self.sample(heads, size)
        slots = torch.arange(size, device=heads.device).expand_as(nodes)
        slots = torch.where(is_new[:, None], slots % degree[:, None].clamp(min=1), slots)
        return nodes.gather(1, slots), weights.gather(1, slots) * (degree[:, None] > 0), degree

    def all_of(self, heads: Tensor, count: int | None = None) -> tuple[Tensor, Tensor]:
        """Every edge of the given nodes: the position of its head among them, and the edge.

        Given a `count` of at least as many, it repeats the last up to that, and a GPU need not stop to count them.
        """
        degree = self.degree(heads)
        ends = degree.cumsum(0)
        if count is None or not is_accelerator(heads.device):
            rows = torch.repeat_interleave(degree)
            places = torch.arange(len(rows), device=heads.device)
        else:
            places = torch.arange(count, device=heads.device).minimum(ends[-1:] - 1)
            rows = torch.searchsorted(ends, places, right=True)
        return rows, places + (self.offsets[heads] - ends + degree)[rows]

    def padded(self, size: int) -> Self:
        """With spare entries up to that many edges."""
        spare = (0, size + 1 - len(self.nodes))
        return type(self)(self.offsets, functional.pad(self.nodes, spare), functional.pad(self.weights, spare))


def clicks_of(events: Events, repeats: bool) -> tuple[Events, Array]:
    """What a ranking model predicts, with weights. A repeat counts apart only where it may be recommended."""
    clicks = events[events.weight > 0] if repeats else events.pairs
    return clicks, np.log2(1 + clicks.weight)


@dataclass(frozen=True)
class ClickFold:
    """A share of the clicks to predict, and the others, from which neighbours are drawn."""

    answers: Adjacency
    items_of_user: Adjacency
    users_of_item: Adjacency


@dataclass(frozen=True)
class Answers:
    """What a softmax is to predict. On a GPU, spare users with no answers and answers of no weight fill it up."""

    users: Tensor  # [users]; one may come more than once
    rows: Tensor  # [answers]: whose each answer is, as a position in `users`
    answers: Tensor  # [answers]
    weights: Tensor  # [answers], summing to 1
    n_hidden: int  # items that are not to be shown to the users, in all, or more

    def mean(self, losses: Tensor) -> Tensor:
        """Of one loss for each answer, all counting alike."""
        is_real = self.weights > 0
        return (losses * is_real).sum() / is_real.sum()


@dataclass(frozen=True)
class Batch(Answers):
    fold: ClickFold


class Clicks:
    """What a ranking model predicts, on the training device."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        clicks, weights = clicks_of(dataset.events, dataset.repeats)
        self.user, self.item, self.weight = (
            torch.as_tensor(np.require(column, requirements="W"), device=device)
            for column in (clicks.user, clicks.item, weights)
        )
        self.n_users, self.n_items, self.device = dataset.n_users, dataset.n_items, device

    def negatives(self, users: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """[users, count] random items, and which of them the user has not clicked."""
        drawn = torch.randint(self.n_items, (len(users), count), device=self.device)
        pairs = users[:, None] * self.n_items + drawn
        return drawn, self._pairs[torch.searchsorted(self._pairs, pairs).clamp(max=len(self._pairs) - 1)] != pairs

    @cached_property
    def _pairs(self) -> Tensor:
        return self.user * self.n_items + self.item  # sorted, as events are


def shuffled_batches(
    count: int, size: int, generator: torch.Generator, device: torch.device | None = None
) -> Iterator[tuple[Tensor, float]]:
    """The numbers below `count`, `size` at a time, and the share of them given so far."""
    order = torch.randperm(count, generator=generator, device=generator.device).to(device)
    return ((order[start : start + size], min(1, (start + size) / count)) for start in range(0, count, size))


class SampledSoftmax(Clicks):
    """A softmax over a batch's answers and some random items, which stands in for one over all items."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        super().__init__(dataset, device)
        self.hidden = Adjacency.of_matrix(dataset.events.hidden, device)
        self.item_degree = torch.bincount(self.item, minlength=dataset.n_items)

    def candidates(self, batch: Answers, negatives: int) -> Tensor:
        """The batch's answers and some random items, sorted. On a GPU repeats stay, and the loss skips them."""
        drawn = torch.cat([batch.answers, torch.randint(self.n_items, (negatives,), device=self.device)])
        candidates: Tensor = drawn.sort().values if is_accelerator(self.device) else drawn.unique()
        return candidates

    def softmax_loss(self, batch: Answers, candidates: Tensor, logits: Tensor, negatives: int) -> Tensor:
        """Each answer against the candidates that its user could be shown. It spoils `logits`, [users, candidates]."""
        chance_a_click = ((batch.weights > 0).sum() / len(self.item)).clamp(max=1 - 1e-6)
        log_undrawn = negatives * math.log1p(-1 / max(self.n_items, 2))
        log_left_out = torch.log1p(-chance_a_click) * self.item_degree[candidates] + log_undrawn
        # In place and unseen by autograd, since constants change no gradient and this is a step's largest array.
        adjusted = logits.detach().sub_(torch.log(-log_left_out.expm1()))  # popular items are candidates more often
        cells = batch.rows * len(candidates) + torch.searchsorted(candidates, batch.answers)
        answers = logits.view(-1).index_select(0, cells)

        rows, edges = self.hidden.all_of(batch.users, batch.n_hidden)
        rows, barred = torch.cat([rows, batch.rows]), torch.cat([self.hidden.nodes[edges], batch.answers])
        columns = torch.searchsorted(candidates, barred).clamp(max=len(candidates) - 1)
        adjusted.view(-1).index_add_(0, rows * len(candidates) + columns, (candidates[columns] == barred) * LEFT_OUT)
        if is_accelerator(self.device):
            adjusted.add_(functional.pad(candidates.diff() == 0, (1, 0)) * LEFT_OUT)  # repeats
        others = _LogSumExp.apply(logits)
        return torch.dot(functional.softplus(others.gather(0, batch.rows) - answers), batch.weights)


class _LogSumExp(torch.autograd.Function):
    """Of each row. PyTorch's own takes seven passes over the array, and this takes three."""

    @staticmethod
    def forward(context: Any, logits: Tensor) -> Tensor:
        shares = logits.softmax(dim=1)
        context.save_for_backward(shares)
        return logits.amax(dim=1) - shares.amax(dim=1).log()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        shares: Tensor = context.saved_tensors[0]
        return shares * gradients[0][:, None]


class ClickBatches(SampledSoftmax):
    """Splits each epoch's clicks into folds, so that no click is among the neighbours used to predict it."""

    def __init__(self, dataset: Dataset, device: torch.device, folds: int, users_a_batch: int) -> None:
        super().__init__(dataset, device)
        self.by_item = torch.argsort(self.item, stable=True)
        self.folds, self.users_a_batch = folds, users_a_batch

    def epoch(self, generator: torch.Generator) -> Iterator[tuple[Batch, float]]:
        def drawn(draw: Callable[..., Tensor], *arguments: Any, **options: Any) -> Tensor:
            return draw(*arguments, generator=generator, device=generator.device, **options).to(self.device)

        folds = drawn(torch.randint, self.folds, self.user.shape, dtype=torch.int16)
        for number in range(self.folds):
            fold = self.fold(folds == number)
            askers = fold.answers.offsets.diff().nonzero()[:, 0]
            if not len(askers):
                continue
            shuffled = askers[drawn(torch.randperm, len(askers))]
            groups = shuffled.tensor_split(-(-len(askers) // self.users_a_batch))
            # Every batch's sizes leave the device together, so that no step waits for its own.
            degrees = torch.stack([fold.answers.degree(shuffled), self.hidden.degree(shuffled)], dim=1).cpu()
            for step, (users, own) in enumerate(zip(groups, degrees.tensor_split(len(groups)), strict=True), 1):
                yield self._batch(fold, users, own.numpy()), (number + step / len(groups)) / self.folds

    def _batch(self, fold: ClickFold, users: Tensor, degrees: Array) -> Batch:
        """`degrees` is [users, 2]: how many answers, and how many hidden items, each one has."""
        n_answers, n_hidden = degrees.sum(axis=0).tolist()
        rows, edges = fold.answers.all_of(users, steady_size(n_answers, self.device))
        # Metrics average over users, so the busiest must not drown out the rest.
        weights = fold.answers.weights[edges] * fold.answers.degree(users)[rows] ** -0.5
        weights[n_answers:].zero_()
        if spare := steady_size(len(users), self.device) - len(users):
            users, n_hidden = torch.cat([users, users[:spare]]), n_hidden + int(degrees[:spare, 1].sum())
        n_hidden = steady_size(n_hidden, self.device)
        return Batch(users, rows, fold.answers.nodes[edges], weights / weights.sum(), n_hidden, fold)

    def fold(self, is_answer: Tensor) -> ClickFold:
        def edges(heads: Tensor, tails: Tensor, rows: Tensor, count: int) -> Adjacency:
            found = Adjacency.of_edges(heads[rows], tails[rows], self.weight[rows], count)
            return found.padded(len(heads)) if is_accelerator(self.device) else found

        visible = self.by_item[~is_answer[self.by_item]]
        return ClickFold(
            answers=edges(self.user, self.item, is_answer, self.n_users),
            items_of_user=edges(self.user, self.item, ~is_answer, self.n_users),
            users_of_item=edges(self.item, self.user, visible, self.n_items),
        )
