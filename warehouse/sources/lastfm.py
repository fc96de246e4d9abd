"""Last.FM (HetRec 2011): who listened to which artist, for the artists that are in a Satori graph."""

from pathlib import Path

from thawline.warehouse.sources.base import RawData
from thawline.warehouse.sources.raw import read_raw, write_linked

_PLAYS = "https://files.grouplens.org/datasets/hetrec2011"
_GRAPH = "https://raw.githubusercontent.com/weberrr/CKAN/master/data/music"

RAW = RawData(
    title="Last.FM",
    required=("user_artists.dat", "kg.txt", "item_index2entity_id.txt"),
    downloads={
        f"{_PLAYS}/hetrec2011-lastfm-2k.zip": "md5:296d61afe4e8632b173fc2dd3be20ce2",
        f"{_GRAPH}/kg.txt": "sha256:aa899f22a7a3b313e0baa22113fcd5fa040675fde44822152afed9900d33325f",
        f"{_GRAPH}/item_index2entity_id.txt": "sha256:496475ddc39b0e15956c58b86d0566bce96bf51c7daaa49d66bc1b9fefaeef1a",
    },
)


def prepare(folder: Path, out: Path) -> None:
    files = RAW.find(folder)
    links = read_raw(files["item_index2entity_id.txt"], ["item", "entity"])
    plays = read_raw(files["user_artists.dat"], ["user", "item", "plays"], skip=1)
    triples = read_raw(files["kg.txt"], ["head", "relation", "tail"])
    write_linked(out, plays.join(links, on="item", how="semi", maintain_order="left"), links, triples)
