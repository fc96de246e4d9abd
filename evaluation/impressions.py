"""MIND's own metrics: how well a model orders the items within each list that was really shown."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from thawline.models.base import Scorer
from thawline.warehouse.dataset import NewItems
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.ids import codes
from thawline.warehouse.splits import Split, draw


@dataclass(frozen=True)
class ImpressionEvaluator:
    encoded: EncodedState
    new_items: NewItems
    shown: pl.DataFrame

    @classmethod
    def of(cls, encoded: EncodedState, split: Split, impressions: pl.DataFrame) -> Self:
        """The impressions of the test period that have both a click and a miss."""
        start = split.scan.filter(pl.col("part") != "test").select(pl.col("time").max()).collect().item()
        shown = impressions.filter(pl.col("time") > start).filter(pl.col("clicked").n_unique().over("impression") == 2)
        return cls(*encoded.admit(shown["item"].unique()), shown)

    def evaluate(self, scorer: Scorer) -> dict[str, float]:
        if self.shown.is_empty():
            return {}
        users = self.shown["user"].unique().sort()
        pairs = codes(self.shown["user"], users), codes(self.shown["item"], self.encoded.items.ids)
        scores = scorer.with_items(self.new_items).score(self.encoded.queries(users), *pairs)
        return impression_figures(self.shown.with_columns(score=scores))


def impression_figures(scored: pl.DataFrame) -> dict[str, float]:
    """Means over impressions. Ties count half in AUC, and are broken at random in the other figures."""
    ordered = scored.with_columns(lot=draw(scored, ("impression", "item"), "ties")).sort(
        "score", "lot", descending=True
    )
    clicked, place = pl.col("clicked"), pl.int_range(1, pl.len() + 1)
    clicks, gain = clicked.sum(), 1 / (place + 1).log(2)
    figures = {
        "auc": ((pl.col("score").rank() * clicked).sum() - clicks * (clicks + 1) / 2) / (clicks * (~clicked).sum()),
        "mrr": (clicked / place).sum() / clicks,
        **{
            f"ndcg_at_{k}": (gain * (clicked & (place <= k))).sum() / (gain * ((place <= clicks) & (place <= k))).sum()
            for k in (5, 10)
        },
    }
    each = ordered.group_by("impression").agg(**figures).drop("impression")
    return {"impressions": len(each), **each.mean().row(0, named=True)}
