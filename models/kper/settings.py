"""KPER's settings. Where a default departs from the paper, the comment gives the paper's form."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Literal, Self

from thawline.models.base import Range, SearchSpace
from thawline.models.neural.recommender import NeuralRecommender
from thawline.models.neural.sharpness import sharpness_for
from thawline.warehouse.dataset import Dataset
from thawline.warehouse.settings import Bounds, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, Share


@dataclass(frozen=True, kw_only=True)
class KperSettings(NeuralRecommender):
    uses_profiles: ClassVar[bool] = True
    describes_new_items: ClassVar[bool] = True
    can_start_warm: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = {
        "learning_rate": Range(2e-3, 2e-2),
        "weight_decay": Range(1e-5, 1e-3),
        "dimensions": (32, 64, 128),
        "hops": (1, 2, 3),
        "dropout": Range(0, 0.5),
        "sharpness": Range(3, 18),
        "sparsity": Range(1e-5, 1e-2),
    }

    dimensions: PositiveInt = 64  # d
    neighbours: PositiveInt = 16  # l
    hops: NonNegativeInt = 2  # K
    triples: PositiveInt = 8  # sampled for each hop
    seeds: NonNegativeInt = 128  # for each side; 0 turns referencing off
    temperature: PositiveFloat = 0.5  # τ
    floor: Annotated[float, Bounds(lt=0)] = -0.5  # η
    sparsity: NonNegativeFloat = 1e-4  # λ1; λ2 is weight_decay

    loss: Literal["softmax", "pointwise"] = "softmax"  # the paper: pointwise
    combine: Literal["sum", "concatenate"] = "sum"  # the paper: concatenate
    seed_mixing: Literal["sum", "softmax"] = "sum"  # the paper: softmax
    target_attention: bool = False  # the paper: true
    own_embedding: bool = True  # the paper: false
    peer_share: Share = 0.0  # of an item's walks, those that start from its users' other items
    probing: Literal["adaptive", "random", "k-means", "all"] = "adaptive"  # the others are the paper's ablations
    probe_from: Literal["both", "interactions", "graph"] = "both"
    graph_attention: bool = True
    folds: Annotated[int, Bounds(ge=2)] = 5
    hide_users: Share = 0.3  # the share of each batch that plays new users, half of them with a few clicks
    hide_items: Share = 0.2  # and new items
    recency: NonNegativeFloat = 0.5  # how much more a user's later clicks count in an answer; the paper: 0
    dropout: Share = 0.2
    # Scores are this times a cosine, plus biases. By default the log settles it; the paper: 0, for a dot product.
    sharpness: NonNegativeFloat | None = None

    users_a_batch: PositiveInt = 256
    negatives: PositiveInt = 256
    shortlist: PositiveInt = 100  # items that target attention reranks

    def __post_init__(self) -> None:
        if self.target_attention and self.loss != "pointwise":
            raise ValueError("target_attention scores one pair at a time, so it needs loss: pointwise")

    def settled(self, dataset: Dataset) -> Self:
        return replace(self, sharpness=sharpness_for(dataset)) if self.sharpness is None else self

    @property
    def can_be_sharded(self) -> bool:
        return True
