"""Which items may be returned."""

from datetime import UTC, datetime

import numpy as np

from thawline.serving.rules.catalogue import Catalogue
from thawline.serving.rules.settings import Rules
from thawline.warehouse.dataset import UNKNOWN, Array
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.growing import first_numbers
from thawline.warehouse.readers.times import EPOCH, MICROSECOND


def allowed_items(encoded: EncodedState, rules: Rules) -> Array:
    """The sorted items that anyone may be given."""
    offers, at = encoded.items.offers, rules.at or datetime.now(UTC)
    is_allowed = np.ones(len(offers.is_listed), bool)
    if encoded.items.listing.has_rules:
        is_allowed = offers.are_open(((at if at.tzinfo else at.replace(tzinfo=UTC)) - EPOCH) // MICROSECOND)
    if rules.among is None:
        is_allowed &= encoded.is_on_offer
    else:
        is_named, named = np.zeros(len(is_allowed), bool), encoded.items.index.codes(rules.among)
        is_named[named[named != UNKNOWN]] = True
        is_allowed &= is_named & offers.is_listed if encoded.state.schema.offers_only_listed else is_named
    for condition in (rules.where, rules.request_where):
        if condition:
            is_allowed &= Catalogue.of(encoded).passing(condition, "where")
    if rules.exclude is not None:
        users, items = rules.exclude["user"], rules.exclude["item"]
        excluded = encoded.items.index.codes(
            items if users.null_count() == len(users) else items.filter(users.is_null())
        )
        is_allowed[excluded[excluded != UNKNOWN]] = False
    return first_numbers(len(is_allowed)) if is_allowed.all() else is_allowed.nonzero()[0]
