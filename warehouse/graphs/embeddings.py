"""Text embeddings from a sentence-transformers model, cached by text, and the topics that they fall into."""

import functools
import hashlib
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from scipy.cluster.vq import kmeans2

from thawline.warehouse.dataset import UNKNOWN, Array
from thawline.warehouse.errors import UserError
from thawline.warehouse.ids import codes
from thawline.warehouse.schema import Schema, stored_name
from thawline.warehouse.servers import require_extra
from thawline.warehouse.tables import Catalogue

TEXTS_AT_ONCE = 512
MOST_TOPICS = 128
ITEMS_A_TOPIC = 20
TOPICS_AN_ITEM = 3


def embed(
    items: pl.DataFrame,
    schema: Schema,
    known: pl.DataFrame,
    on_progress: Callable[[float], None],
    get_device: Callable[[], str] = lambda: "cpu",
) -> pl.DataFrame:
    """A `key` and a `vector` for each distinct text of the items. Only texts that `known` lacks reach the model.

    `get_device` is called only if there is such a text. Its default keeps a server's workers off the GPU.
    """
    assert schema.embeddings
    texts = _texts(items, schema).drop_nulls("key").unique("key").sort("key")
    missing = texts.join(known, on="key", how="anti", maintain_order="left")
    parts = [known.join(texts, on="key", how="semi")]
    for start in range(0, len(missing), TEXTS_AT_ONCE):
        on_progress(start / len(missing))
        batch = missing.slice(start, TEXTS_AT_ONCE)
        model = _model(schema.embeddings.model, get_device())
        vectors = model.encode(batch["text"].to_list(), normalize_embeddings=True)
        parts.append(pl.DataFrame({"key": batch["key"], "vector": pl.Series(vectors).cast(known.schema["vector"])}))
    return pl.concat(parts).sort("key")


def vectors_of(ids: pl.Series, catalogue: Catalogue, schema: Schema) -> Array | None:
    """[ids, d], with zeros for an item that has no text. None when the project has no embeddings."""
    known = catalogue.texts
    if not schema.embeddings or known.is_empty():
        return None
    rows = ids.to_frame("item").join(catalogue.items, on="item", how="left", maintain_order="left")
    places = codes(_texts(rows, schema)["key"], known["key"])
    found = known["vector"].gather(places.clip(min=0)).list.to_array(len(known["vector"][0])).to_numpy()
    return np.asarray(found * (places != UNKNOWN)[:, None])


def fit_topics(vectors: Array) -> list[list[float]]:
    """Cluster centres. As attributes, topics bring the text's meaning to the pools and to both networks."""
    vectors = vectors[vectors.any(axis=1)]
    count = min(len(vectors) // ITEMS_A_TOPIC, MOST_TOPICS)
    if count <= TOPICS_AN_ITEM:
        return []
    with warnings.catch_warnings(action="ignore"):  # a cluster that ends up empty does no harm
        centres: list[list[float]] = kmeans2(vectors, count, minit="points", rng=0)[0].tolist()
    return centres


def topic_triples(ids: pl.Series, vectors: Array, topics: list[list[float]]) -> pl.DataFrame:
    centres, rows = np.array(topics), np.flatnonzero(vectors.any(axis=1))
    distances = (centres**2).sum(axis=1) - 2 * vectors[rows] @ centres.T
    nearest = pl.Series(np.argsort(distances, axis=1)[:, :TOPICS_AN_ITEM].ravel()).cast(pl.String)
    triples = pl.DataFrame({"head": ids.gather(np.repeat(rows, TOPICS_AN_ITEM)), "tail": "topic=" + nearest})
    return triples.select("head", relation=pl.lit("topic"), tail="tail")


def _texts(items: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    assert schema.embeddings
    columns = [items[stored_name(name, "item")] for name in schema.nodes("item").text]
    texts = pl.select(text=pl.concat_str(columns, separator=". ", ignore_nulls=True))
    model = schema.embeddings.model
    keys = [hashlib.sha256(f"{model}\n{text}".encode()).hexdigest()[:32] if text else None for text in texts["text"]]
    return texts.with_columns(key=pl.Series(keys, dtype=pl.String))


@functools.cache
def _model(name: str, device: str) -> Any:
    require_extra("text", "sentence_transformers", "`embeddings`")
    from sentence_transformers import SentenceTransformer

    try:
        return SentenceTransformer(name, device=device)
    except (OSError, ValueError) as error:
        raise UserError(f"`embeddings.model`: '{name}' could not be loaded. {str(error).splitlines()[0]}") from None
