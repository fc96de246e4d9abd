"""Models by name. A new model is one file and one line here."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import get_type_hints

from thawline.models.base import Recommender, Scorer
from thawline.warehouse.errors import UserError
from thawline.warehouse.storage.arrays import Upgrade, load_arrays

FLOOR = "popularity"  # fitted in every run, as the figure to beat
BLEND = "blend"  # wins a tie, since it has every other model's strengths

# By name, so that a command imports only the models that it uses. The networks bring PyTorch.
SCORERS = {
    FLOOR: "simple.popularity:PopularityScorer",
    "ease": "simple.ease:EaseScorer",
    "ridge": "simple.ridge:RidgeScorer",
    "kper": "kper.model:KperScorer",
    "agnn": "agnn.model:AgnnScorer",
    "sasrec": "sasrec.model:SasRecScorer",
    BLEND: "blend.model:BlendScorer",
    "bpr": "baselines.bpr:BprScorer",
    "nfm": "baselines.nfm:NfmScorer",
    "lightgcn": "baselines.lightgcn:LightGcnScorer",
    "cke": "baselines.knowledge.cke:CkeScorer",
    "kgat": "baselines.knowledge.kgat:KgatScorer",
    "ripplenet": "baselines.knowledge.ripplenet:RippleNetScorer",
    "ckan": "baselines.knowledge.ckan:CkanScorer",
    "cgkgr": "baselines.knowledge.cgkgr:CgKgrScorer",
    "metakg": "baselines.knowledge.metakg:MetaKgScorer",
    "kgpl": "baselines.knowledge.kgpl:KgplScorer",
    "dropoutnet": "baselines.dropoutnet:DropoutNetScorer",
    "nfm_rating": "baselines.ratings.nfm:NfmRatingScorer",
    "dropoutnet_rating": "baselines.ratings.dropoutnet:DropoutNetRatingScorer",
    "srmgcnn": "baselines.ratings.srmgcnn:SRmgcnnScorer",
    "gcmc": "baselines.ratings.gcmc:GcMcScorer",
    "stargcn": "baselines.ratings.stargcn:StarGcnScorer",
    "diffnet": "baselines.ratings.diffnet:DiffNetScorer",
    "danser": "baselines.ratings.danser:DanserScorer",
}


class _Models(Mapping[str, type[Recommender]]):
    def __getitem__(self, name: str) -> type[Recommender]:
        settings: type[Recommender] = get_type_hints(_scorer(name))["config"]
        return settings

    def __iter__(self) -> Iterator[str]:
        return iter(SCORERS)

    def __len__(self) -> int:
        return len(SCORERS)


MODELS = _Models()  # each one's settings


def load_scorer(name: str, path: Path, upgrades: Sequence[Upgrade] = ()) -> Scorer:
    if name not in SCORERS:
        raise UserError(f"This version holds a '{name}' model, which this Thawline does not have. Upgrade Thawline.")
    return load_arrays(_scorer(name), path, upgrades)


def _scorer(name: str) -> type[Scorer]:
    scorer: type[Scorer] = resolve_name(f"{__package__}.{SCORERS[name]}")
    return scorer
