"""What each paper compares: its data sets, its splits, and its models and their ablations."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from thawline.warehouse.splits import Kind


@dataclass(frozen=True)
class Entry:
    """A row of a paper's tables."""

    label: str
    model: str
    settings: dict[str, Any] = field(default_factory=dict)  # which tuning leaves alone
    ablates: str | None = None  # the entry whose tuned settings it starts from


@dataclass(frozen=True)
class Paper:
    name: str
    data_sets: tuple[str, ...]
    splits: dict[Kind, str]  # each with the slice that it is judged on
    ratios: tuple[float, float, float]
    entries: dict[str, Entry]


def _ablations(base: str, model: str, changes: dict[str, tuple[str, dict[str, Any]]]) -> dict[str, Entry]:
    return {name: Entry(label, model, settings, base) for name, (label, settings) in changes.items()}


AS_IN_THE_PAPER = "kper-paper"
_KPER_AS_IN_THE_PAPER = {
    "loss": "pointwise",
    "combine": "concatenate",
    "seed_mixing": "softmax",
    "target_attention": True,
    "own_embedding": False,
    "peer_share": 0.5,
    "sharpness": 0,
    "recency": 0,
    "hide_users": 0,
    "hide_items": 0,
    "dropout": 0,
    "dimensions": 64,
    "neighbours": 16,
    "hops": 2,
    "shortlist": 20,  # for early stopping; the test asks for lists of 100, and reranks them whole
}
BASELINES = {
    "bpr": "BPR-MF",
    "nfm": "NFM",
    "lightgcn": "LightGCN",
    "cke": "CKE",
    "ripplenet": "RippleNet",
    "kgat": "KGAT",
    "ckan": "CKAN",
    "cgkgr": "CG-KGR",
    "metakg": "MetaKG",
    "kgpl": "KGPL",
    "dropoutnet": "DropoutNet",
}
RATING_BASELINES = {
    "nfm_rating": "NFM",
    "diffnet": "DiffNet",
    "danser": "DANSER",
    "srmgcnn": "sRMGCNN",
    "gcmc": "GC-MC",
    "stargcn": "STAR-GCN",
    "dropoutnet_rating": "DropoutNet",
}

KPER = Paper(
    "kper",
    ("lastfm", "book-crossing", "mind", "dianping"),
    {"clicks": "known_users"},
    (6, 2, 2),
    {
        "popularity": Entry("Popularity", "popularity"),
        "ease": Entry("EASE", "ease"),
        **{name: Entry(label, name) for name, label in BASELINES.items()},
        AS_IN_THE_PAPER: Entry("KPER, the paper's form", "kper", _KPER_AS_IN_THE_PAPER),
        "kper": Entry("KPER, our defaults", "kper"),
        "agnn": Entry("AGNN", "agnn"),
        "blend": Entry("Blend", "blend"),
        **_ablations(
            AS_IN_THE_PAPER,
            "kper",
            {
                "random-seeds": ("Random seeds", {"probing": "random"}),
                "k-means-seeds": ("K-means seeds", {"probing": "k-means"}),
                "all-seeds": ("All seeds", {"probing": "all"}),
                "probe-interactions": ("Probing from interactions only", {"probe_from": "interactions"}),
                "probe-graph": ("Probing from the graph only", {"probe_from": "graph"}),
                "no-interaction-attention": ("Without interaction attention", {"target_attention": False}),
                "no-graph-attention": ("Without graph attention", {"graph_attention": False}),
                "no-referencing": ("Without referencing", {"seeds": 0}),
                **{f"l-{size}": (f"l = {size}", {"neighbours": size}) for size in (8, 32)},
                **{f"k-{hops}": (f"K = {hops}", {"hops": hops}) for hops in (0, 1, 3)},
            },
        ),
    },
)

AGNN = Paper(
    "agnn",
    ("ml-100k", "filmtrust", "yelp"),
    {"clicks": "known_users", "users": "new_users", "items": "new_items"},
    (8, 0, 2),
    {
        "popularity": Entry("Biases", "popularity"),
        "ridge": Entry("Biases and attributes", "ridge"),
        **{name: Entry(label, name) for name, label in RATING_BASELINES.items()},
        "agnn": Entry("AGNN", "agnn"),
        "blend": Entry("Blend", "blend"),
        **_ablations(
            "agnn",
            "agnn",
            {
                "preference-proximity": ("Preference proximity alone", {"proximity": "preferences"}),
                "attribute-proximity": ("Attribute proximity alone", {"proximity": "attributes"}),
                "fixed-graph": ("A fixed k-NN graph", {"fixed_neighbours": True}),
                "no-aggregate-gate": ("Without the aggregate gate", {"aggregate_gate": False}),
                "no-filter-gate": ("Without the filter gate", {"filter_gate": False}),
                "no-evae": ("Without the eVAE", {"evae": False}),
            },
        ),
    },
)

PAPERS = {paper.name: paper for paper in (KPER, AGNN)}


@dataclass(frozen=True)
class Fit:
    """One model on one split of one data set: a partition of the job."""

    data_set: str
    split: Kind
    entry: str
    seed: int

    def __str__(self) -> str:
        return f"{self.data_set}.{self.split}.{self.entry}.{self.seed}"


@dataclass(frozen=True)
class Plan:
    paper: Paper
    data_sets: tuple[str, ...]
    entries: tuple[str, ...]
    seeds: int
    ablation_seeds: int
    trials: int  # settings tried for each network on each split, the defaults first
    epochs: int | None = None  # a limit for every network

    def fits(self) -> Iterator[Fit]:
        """The main tables come first, and the fits of one split stand together."""
        for data_set in self.data_sets:
            for is_ablation, seeds in ((False, self.seeds), (True, min(self.seeds, self.ablation_seeds))):
                entries = [name for name in self.entries if bool(self.paper.entries[name].ablates) == is_ablation]
                for seed in range(seeds):
                    yield from (Fit(data_set, split, entry, seed) for split in self.paper.splits for entry in entries)
