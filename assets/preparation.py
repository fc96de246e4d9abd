"""From tables and a split to what models are fitted on and evaluated by. Runs, `tune` and `reproduce` share it."""

from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property, partial

import polars as pl

from thawline.evaluation.evaluator import Evaluator
from thawline.evaluation.impressions import ImpressionEvaluator
from thawline.models.base import Recommender, Validation
from thawline.warehouse.dataset import SIDES, Dataset, Pools
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.encoding.encoder import Encoder
from thawline.warehouse.encoding.vocabulary import Vocabulary
from thawline.warehouse.graphs.pools import PoolSettings, Search, with_pools
from thawline.warehouse.splits import PARTS, Part, Split
from thawline.warehouse.state.live_state import LiveState
from thawline.warehouse.storage.arrays import load_arrays
from thawline.warehouse.storage.snapshots import Warehouse
from thawline.warehouse.tables import Tables, distinct

DATASET, POOLS = "dataset.safetensors", "pools.safetensors"


def gpu_search(settings: PoolSettings) -> Search | None:
    from thawline.models.neural import devices, nearest  # which bring PyTorch

    device = devices.choose_device(settings.device)
    return partial(nearest.nearest_others_on, device) if devices.is_accelerator(device) else None


def _afresh(dataset: Dataset) -> Dataset:
    """The same arrays. What one fit derives from them, and caches, then goes when it ends."""
    return replace(dataset, events=replace(dataset.events))


@dataclass
class Prepared:
    """Each part is made on first use, and once for all models."""

    tables: Tables  # for all but the log
    split: Split
    pools: PoolSettings
    parts: tuple[Part, ...] = field(default=("train",), kw_only=True)  # to train on

    @cached_property
    def state(self) -> LiveState:
        return LiveState.of(self.tables, self._rows)

    def fit_encoder(self) -> EncodedState:
        held_out = distinct(self.split.scan.filter("new_item"), "item")
        return EncodedState.of(Encoder.fit(self.tables, held_out, self._rows), self.state)

    @property
    def _rows(self) -> pl.LazyFrame:
        return self.split.scan.filter(pl.col("part").is_in(self.parts))

    @cached_property
    def encoded(self) -> EncodedState:
        return self.fit_encoder()

    def dataset(self, model: Recommender) -> Dataset:
        return _afresh(self._with_pools if model.needs_pools else self._dataset)

    @cached_property
    def validation(self) -> Evaluator:
        return Evaluator.of(self.encoded, self.split, "validation")

    @cached_property
    def quick_validation(self) -> Evaluator:
        return Evaluator.of(self.encoded, self.split, "validation", quick=True)

    @cached_property
    def test(self) -> Evaluator:
        return Evaluator.of(self.encoded, self.split, "test")

    @property
    def early_stopping(self) -> Validation:
        span = self.split.settings.span
        live_score = self.validation.overall_score if self.split.kind == "time" else None
        horizon = span / timedelta(days=1) if span else None
        return Validation(self.quick_validation.selection_score, horizon, live_score, self.split.kind == "last")

    @cached_property
    def on_all_rows(self) -> "Prepared":
        """For the copy that is served."""
        return Prepared(self.tables, self.split, self.pools, parts=PARTS)

    @cached_property
    def _dataset(self) -> Dataset:
        return self.encoded.dataset()

    @cached_property
    def _with_pools(self) -> Dataset:
        return _afresh(with_pools(_afresh(self._dataset), self.pools, gpu_search(self.pools)))


@dataclass
class PreparedByAssets(Prepared):
    """Takes the vocabulary, the data set and the pools from the assets that stored them."""

    warehouse: Warehouse

    @cached_property
    def encoded(self) -> EncodedState:
        vocabulary = Vocabulary.load(self.warehouse.require("collaborative_graph").folder)
        return EncodedState.of(Encoder(self.tables.schema, vocabulary), self.state)

    def dataset(self, model: Recommender) -> Dataset:
        dataset = load_arrays(Dataset, self.warehouse.require("collaborative_graph").folder / DATASET)
        if not model.needs_pools:
            return dataset
        users, items = (load_arrays(Pools, self.warehouse.require(f"{side}_pools").folder / POOLS) for side in SIDES)
        return replace(dataset, user_pools=users, item_pools=items)

    @cached_property
    def impressions(self) -> ImpressionEvaluator:
        return ImpressionEvaluator.of(self.encoded, self.split, self.warehouse.require("impressions").table())
