"""Book-Crossing, in the numbered form that knowledge-graph papers share, with its books' ISBNs put back."""

from pathlib import Path

from thawline.warehouse.sources.base import RawData
from thawline.warehouse.sources.raw import read_numbered, read_raw, write_linked

_SARC = "https://raw.githubusercontent.com/weifeng-ai/SARC/5dddf8003c066ab73084b859011c559b0e4f111d/data/book"
_CKAN = "https://raw.githubusercontent.com/weberrr/CKAN/fd3b9b12262dc2858478b6023fb2b57c4b9a6753/data/book"

RAW = RawData(
    title="Book-Crossing",
    required=("ratings_final.txt", "kg_final.txt", "item_index2entity_id.txt"),
    downloads={
        f"{_SARC}/ratings_final.txt": "sha256:a2dbed819fe3691fb0c5f58bd0ba018ad493339c1270d331e1c5f52cffe3df37",
        f"{_SARC}/kg_final.txt": "sha256:60a4a2c2e6f101fbbd5763c72be3ed4f565498e7f6c8660eb19fe598dc7158b2",
        f"{_CKAN}/item_index2entity_id.txt": "sha256:923eae9ed0c253e3f45076288ef7f18c19801ee441bb4bb2866c766019a266e3",
    },
)


def prepare(folder: Path, out: Path) -> None:
    files = RAW.find(folder)
    links = read_raw(files["item_index2entity_id.txt"], ["item", "entity"])
    positives, _, triples = read_numbered(files)
    write_linked(out, positives.join(links, on="entity", maintain_order="left"), links, triples)
