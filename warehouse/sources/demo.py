"""A synthetic homeware shop with planted tastes, for trying Thawline with no download.

Every product has a style and a category. Every customer likes one style most, which their country and plan hint at,
and leans to categories by age. Brands, tags, titles and the design graph hint at a product's style. No hint is exact.
"""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from thawline.warehouse.sources.base import RawData

RAW = RawData(title="The synthetic shop")
OPENING = datetime(2025, 3, 1, tzinfo=UTC)

_STYLES = {
    "nordic": ["birch", "pale", "minimal", "wool"],
    "industrial": ["steel", "riveted", "concrete", "loft"],
    "rustic": ["oak", "farmhouse", "weathered", "hand-hewn"],
    "coastal": ["driftwood", "striped", "seagrass", "breezy"],
    "deco": ["brass", "velvet", "gilded", "geometric"],
    "bohemian": ["rattan", "fringed", "mosaic", "woven"],
    "retro": ["teak", "atomic", "mustard", "curved"],
    "zen": ["bamboo", "paper", "stoneware", "calm"],
}
_CATEGORIES = {  # from those that the young buy to those that the old do
    "office": ["desk", "organiser", "shelf"],
    "lighting": ["lamp", "pendant", "lantern"],
    "textiles": ["rug", "throw", "cushion"],
    "kitchen": ["bowl", "tray", "teapot"],
    "seating": ["chair", "stool", "bench"],
    "garden": ["planter", "trellis", "birdbath"],
}
_COUNTRIES = ["SE", "DE", "FR", "PT", "US", "ES", "GB", "JP"]
_PLANS = ["free", "plus", "premium"]
_BRAND_STARTS = ["Alder", "Bram", "Corv", "Dun", "Elm", "Fen", "Gild", "Hollow"]
_BRAND_ENDS = ["wick", "stead", "mere"]
_STUDIOS_PER_STYLE, _DESIGNERS_PER_STUDIO = 2, 3

_Codes = NDArray[np.int64]


@dataclass(frozen=True)
class Shop:
    """`day` in each frame is the day, counted from 0, on which the row came to exist. It is not exported."""

    orders: pl.DataFrame  # customer_id, sku, ordered_at, quantity
    customers: pl.DataFrame  # customer_id, country, plan, age
    catalogue: pl.DataFrame  # sku, title, brand, category, tags, price
    graph: pl.DataFrame  # head, relation, tail

    def after(self, days: int) -> "Shop":
        """The shop as it stood after its first days."""
        frames = (self.orders, self.customers, self.catalogue, self.graph)
        return Shop(*(frame.filter(pl.col("day") < days) for frame in frames))


def prepare(folder: Path, out: Path) -> None:
    write_shop(generate_shop(), out)


def write_shop(shop: Shop, folder: Path) -> None:
    """Saves a shop as it would export itself: a file of orders for each day, and three tables."""
    (folder / "orders").mkdir(parents=True, exist_ok=True)
    for (day,), orders in shop.orders.group_by("day"):
        path = folder / "orders" / f"{OPENING + timedelta(days=day):%Y-%m-%d}.csv"
        orders.drop("day").write_csv(path, datetime_format="%Y-%m-%dT%H:%M:%SZ")
    for name, frame in (("customers", shop.customers), ("catalogue", shop.catalogue), ("graph", shop.graph)):
        frame.drop("day").write_csv(folder / f"{name}.csv")


def generate_shop(seed: int = 0, users: int = 1500, items: int = 500, days: int = 60, orders_each: int = 10) -> Shop:
    """A synthetic shop. Time and memory grow with users times items."""
    random = np.random.default_rng(seed)
    customers = _customers(random, users, days)
    products = _products(random, items, days)
    return Shop(
        orders=_orders(random, customers, products, days, users * orders_each),
        customers=customers.select("customer_id", "country", "plan", "age", "day"),
        catalogue=products.select("sku", "title", "brand", "category", "tags", "price", "day"),
        graph=_graph(random, products),
    )


def _blurred(random: np.random.Generator, styles: _Codes, noise: float) -> _Codes:
    return np.where(random.random(len(styles)) < noise, random.integers(len(_STYLES), size=len(styles)), styles)


def _arrivals(count: int, days: int, at_opening: float) -> _Codes:
    first = max(1, round(count * at_opening))
    later = np.linspace(0, days, count - first, endpoint=False)
    return np.concatenate([np.zeros(first), later]).astype(np.int64)


def _customers(random: np.random.Generator, count: int, days: int) -> pl.DataFrame:
    country = random.integers(len(_COUNTRIES), size=count)
    plan = random.choice(len(_PLANS), size=count, p=[0.55, 0.3, 0.15])
    age = random.integers(18, 76, size=count)
    return pl.DataFrame(
        {
            "customer_id": [f"C{number + 1:05}" for number in range(count)],
            "country": np.array(_COUNTRIES)[country],
            "plan": np.array(_PLANS)[plan],
            "age": age,
            "day": _arrivals(count, days, at_opening=0.04),
            "style": _blurred(random, (country + 3 * (plan == 2)) % len(_STYLES), noise=0.3),
            "second_style": random.integers(len(_STYLES), size=count),
            "shelf": (age - 18) / 57 * (len(_CATEGORIES) - 1) + random.normal(0, 0.7, count),
            "activity": random.lognormal(0, 0.7, count),
        }
    )


def _products(random: np.random.Generator, count: int, days: int) -> pl.DataFrame:
    style = random.integers(len(_STYLES), size=count)
    shelf = random.integers(len(_CATEGORIES), size=count)
    words = np.array(list(_STYLES.values()))

    def hints() -> list[str]:
        return [str(word) for word in words[_blurred(random, style, 0.25), random.integers(words.shape[1], size=count)]]

    nouns = np.array(list(_CATEGORIES.values()))[shelf, random.integers(3, size=count)]
    brands = zip(_blurred(random, style, 0.3), random.choice(_BRAND_ENDS, size=count), strict=True)
    return pl.DataFrame(
        {
            "sku": [f"P{number + 1:04}" for number in range(count)],
            "title": [" ".join(dict.fromkeys(each)).capitalize() for each in zip(hints(), hints(), nouns, strict=True)],
            "brand": [_BRAND_STARTS[start] + end for start, end in brands],
            "category": np.array(list(_CATEGORIES))[shelf],
            "tags": ["|".join(sorted(set(tags))) for tags in zip(hints(), hints(), hints(), strict=True)],
            "price": np.ceil(random.lognormal(3.6, 0.6, count)) - 0.01,
            "day": _arrivals(count, days, at_opening=0.25),
            "style": style,
            "shelf": shelf,
            "appeal": np.where(random.random(count) < 0.03, -np.inf, random.normal(0, 0.9, count)),  # a few never sell
        }
    ).with_columns(pl.col("price").round(2))


def _graph(random: np.random.Generator, products: pl.DataFrame) -> pl.DataFrame:
    per_style = _STUDIOS_PER_STYLE * _DESIGNERS_PER_STUDIO
    styles = _blurred(random, products["style"].to_numpy(), noise=0.15)
    designers = styles * per_style + random.integers(per_style, size=len(styles))
    triples = [
        (sku, "designed_by", f"designer-{designer:02}", day)
        for sku, designer, day in zip(products["sku"], designers, products["day"], strict=True)
    ]
    for designer in range(len(_STYLES) * per_style):
        triples.append((f"designer-{designer:02}", "works_at", f"studio-{designer // _DESIGNERS_PER_STUDIO:02}", 0))
    for studio in range(len(_STYLES) * _STUDIOS_PER_STYLE):
        triples.append((f"studio-{studio:02}", "known_for", list(_STYLES)[studio // _STUDIOS_PER_STYLE], 0))
    return pl.DataFrame(triples, schema=["head", "relation", "tail", "day"], orient="row")


def _orders(
    random: np.random.Generator, customers: pl.DataFrame, products: pl.DataFrame, days: int, count: int
) -> pl.DataFrame:
    def across(name: str) -> NDArray[np.float64]:  # [users, 1]
        return customers[name].to_numpy()[:, None]

    style, shelf, appeal, listed = (products[name].to_numpy() for name in ("style", "shelf", "appeal", "day"))
    liking = appeal + 3.2 * (across("style") == style) + 1.6 * (across("second_style") == style)  # [users, items]
    liking -= 0.6 * np.abs(across("shelf") - shelf)
    joined, activity = customers["day"].to_numpy(), customers["activity"].to_numpy()
    bought = []
    for day in range(days):
        # Newcomers order on their first day, and customers come back less as time passes.
        newcomers = np.flatnonzero(joined == day)
        interest = np.where(joined <= day, activity * (0.1 + np.exp(-np.abs(day - joined) / 5)), 0)
        returning = max(0, random.poisson(count / days) - len(newcomers))
        buyers = np.concatenate([newcomers, random.choice(len(joined), size=returning, p=interest / interest.sum())])
        novelty = np.where(listed <= day, np.exp(-np.abs(day - listed) / 7), -np.inf)
        for buyer in buyers:  # one at a time, because nobody buys a product twice
            utility = liking[buyer] + novelty + random.gumbel(size=len(style))
            choice = int(utility.argmax())
            if np.isfinite(utility[choice]):
                liking[buyer, choice] = -np.inf
                bought.append((int(buyer), choice, day))
    buyer_codes, product_codes, order_days = np.array(bought, dtype=np.int64).reshape(-1, 3).T
    seconds = order_days * 86_400 + random.integers(86_400, size=len(bought))
    return pl.DataFrame(
        {
            "customer_id": customers["customer_id"].gather(buyer_codes),
            "sku": products["sku"].gather(product_codes),
            "ordered_at": pl.Series((int(OPENING.timestamp()) + seconds) * 10**6).cast(pl.Datetime("us", "UTC")),
            "quantity": random.geometric(0.8, size=len(bought)),
            "day": order_days,
        }
    ).sort("ordered_at", "customer_id", "sku")
