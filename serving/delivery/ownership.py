"""A mistaken `batch.to` must never replace someone's data."""

from thawline.warehouse.errors import UserError

OWN_COLUMNS = {"user", "rank", "item", "created_at"}  # a table without them is someone else's


def not_ours(place: str) -> UserError:
    return UserError(f"{place} holds something else than a batch, and was left as it is. Change `batch`, or remove it.")
