"""A live state in one version's numbering. Evaluation and serving both ask a scorer through it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from thawline.warehouse.dataset import UNKNOWN, Array, Dataset, Events, NewItems, Queries, Triples, places_in
from thawline.warehouse.encoding.encoder import Encoder
from thawline.warehouse.encoding.listing import NOT_OFFERED, Listing, Offers
from thawline.warehouse.graphs.embeddings import vectors_of
from thawline.warehouse.growing import appended_matrix
from thawline.warehouse.ids import Index, codes, in_hash_order
from thawline.warehouse.matrices import stack_rows, take_rows
from thawline.warehouse.schema import Schema, stored_name
from thawline.warehouse.state.clicks import Clicks
from thawline.warehouse.state.histories import Histories, encode_events
from thawline.warehouse.state.live_state import LiveState
from thawline.warehouse.state.trends import Trends
from thawline.warehouse.tables import GUEST, Catalogue, Tables, overlay


@dataclass(frozen=True, eq=False)
class EncodedItems:
    encoder: Encoder
    index: Index  # of a scorer's items: the trained ones, then those admitted
    listing: Listing
    tables: Catalogue  # for all but its items, of which `listing` has the newest rows
    offers: Offers
    listed_at_training: Index

    @classmethod
    def of(cls, encoder: Encoder, catalogue: Catalogue, index: Index, listed_at_training: Index | None = None) -> Self:
        listing = Listing.of(catalogue.items, "item")
        backlog = listing.index if listed_at_training is None else listed_at_training
        return cls(encoder, index, listing, catalogue, Offers.of(listing, index.known), backlog)

    @property
    def ids(self) -> pl.Series:
        """Null where one was admitted again."""
        return self.index.known

    @property
    def catalogue(self) -> Catalogue:
        return replace(self.tables, items=self.listing.whole)

    @property
    def n_trained(self) -> int:
        return len(self.encoder.vocabulary.items)

    def places_in(self, others: Index) -> Array:
        """Each item's number among the others, or UNKNOWN. The last answer is kept."""
        kept: tuple[Index, Array] | None = vars(self).get("_places")
        if kept is None or kept[0] is not others:
            kept = vars(self)["_places"] = others, codes(self.ids, others.known)
        return kept[1]

    def describe(self, ids: pl.Series) -> Triples:
        return self.encoder.describe(self._catalogue_of(ids), ids)

    def with_rows(self, given: pl.DataFrame) -> Self:
        listing, places, offers = self.listing.with_rows(given), self.index.codes(given["item"]), self.offers
        if len(known := np.flatnonzero(places != UNKNOWN)):
            offers = offers.changed(places[known], Offers.of(listing, given["item"].gather(known)))
        return replace(self, listing=listing, offers=offers)

    def admit(self, ids: pl.Series) -> tuple[Self, NewItems]:
        """Numbers the untrained ones of these IDs after all others, as the catalogue describes them now.

        Hand the returned items to `Scorer.with_items`, and the scorer's items stay in step with `ids`.
        """
        before = self.index.codes(ids)
        new = in_hash_order(ids[np.flatnonzero((before == UNKNOWN) | (before >= self.n_trained))])
        catalogue, is_backlog = self._catalogue_of(new), self.listed_at_training.codes(new) != UNKNOWN
        texts = vectors_of(new, catalogue, self.encoder.schema)
        offers = self.offers
        if len(left := before[before >= self.n_trained]):
            offers = offers.changed(left, NOT_OFFERED)
        offers = stack_rows(offers, Offers.of(self.listing, new))
        admitted = replace(self, index=self.index.extended(new), offers=offers)
        return admitted, NewItems(self.encoder.describe(catalogue, new), is_backlog, texts)

    def _catalogue_of(self, ids: pl.Series) -> Catalogue:
        return replace(self.tables, items=self.listing.rows_of(ids))


@dataclass(frozen=True, eq=False)
class EncodedProfiles:
    encoder: Encoder
    listing: Listing
    attributes: Callable[[], csr_array]  # of each row of the listing; made on first use, which training never has

    @classmethod
    def of(cls, encoder: Encoder, rows: pl.DataFrame) -> Self:
        return cls(encoder, Listing.of(rows, "user"), cache(lambda: encoder.profiles(rows, rows["user"])))

    def with_rows(self, given: pl.DataFrame) -> Self:
        listing = self.listing.with_rows(given)
        rows = listing.later.tail(len(given))
        attributes = appended_matrix(self.attributes(), self.encoder.profiles(rows, rows["user"]))
        return type(self)(self.encoder, listing, lambda: attributes)

    def of_users(self, users: pl.Series, given: pl.DataFrame | None = None) -> csr_array:
        """[users, profile values]. Given rows take the place of stored ones, in the columns that they have."""
        if given is None or given.width == 1:
            return take_rows(self.attributes(), self.listing.index.codes(users))
        return self.encoder.profiles(overlay(self.listing.rows_of(users), given, "user"), users)


@dataclass(frozen=True, eq=False)
class Activity:
    """What all histories say of a scorer's items."""

    trends: Trends
    is_logged: Array


@dataclass(frozen=True, eq=False)
class EncodedState:
    """Its parts keep their own look-up tables, so replacing one leaves the others ready."""

    state: LiveState  # for all but its users and items, of which `profiles` and `items` have the newest rows
    profiles: EncodedProfiles
    items: EncodedItems
    kept_activity: Activity | None = None  # once kept, it is moved on and never worked out again
    quarantined: Histories | None = None  # posted events that only their own users' queries read

    @classmethod
    def of(cls, encoder: Encoder, state: LiveState, item_ids: pl.Series | None = None) -> Self:
        """From the profiles and the catalogue as they were at training. By default, with only the trained items."""
        index = Index(encoder.vocabulary.items if item_ids is None else item_ids)
        return cls(state, EncodedProfiles.of(encoder, state.users), EncodedItems.of(encoder, state.catalogue, index))

    @classmethod
    def fit(cls, tables: Tables, held_out_items: pl.Series | None = None) -> Self:
        """The tables under an encoder of their own."""
        return cls.of(Encoder.fit(tables, held_out_items), LiveState.of(tables))

    @property
    def encoder(self) -> Encoder:
        return self.items.encoder

    @property
    def schema(self) -> Schema:
        """The version's columns, under the state's rules."""
        return self.encoder.schema_under(self.state.schema)

    @property
    def name_column(self) -> str | None:
        """Of the catalogue, as today's project file names it."""
        name = self.state.schema.nodes("item").name
        return name and stored_name(name, "item")

    @property
    def likings(self) -> Histories:
        """Where the task is to rate, a poor rating has weight too. These histories do without those."""
        histories = self.state.histories
        if self.state.schema.task != "rating":
            return histories
        return replace(
            histories, snapshot=histories.snapshot.likings, runs=tuple(map(histories.snapshot.liked, histories.runs))
        )

    def with_dislikes(self, events: Events) -> Events:
        """Where the task is to rate, a poor rating then has no weight and hides its item, as it does when ranking."""
        if self.state.schema.task != "rating":
            return events
        is_poor = events.rating < self.state.histories.snapshot.liked_from
        return replace(events, weight=events.weight * ~is_poor, hide=events.hide | is_poor)

    @property
    def is_on_offer(self) -> Array:
        """Which items are listed or, where the project allows it, logged."""
        is_listed = self.items.offers.is_listed
        return is_listed if self.state.schema.offers_only_listed else is_listed | self.activity.is_logged

    @cached_property
    def activity(self) -> Activity:
        if self.kept_activity:
            return self.kept_activity
        histories, index = self.state.histories, self.items.index
        return Activity(histories.trends(self.encoder.user_index, index), histories.items.codes(index.known) != UNKNOWN)

    @property
    def trends(self) -> Trends:
        return self.activity.trends

    def advanced(self, rows: pl.DataFrame) -> Self:
        """With more rows of the log, whose items it must have admitted. The cost is that of their users' histories."""
        users, state = rows["user"].unique(), self.state.advanced(rows)
        known, added = self.state.histories.of_users(users, self.items.index), self.events(rows, users)
        is_logged = self.activity.is_logged.copy()
        is_logged[added.item] = True
        history_codes = state.histories.users.codes(users)
        is_flood = state.histories.detect_floods(history_codes)
        if is_flood.any() and (is_flood != self.state.histories.detect_floods(history_codes)).any():
            trends = state.histories.trends(self.encoder.user_index, self.items.index)  # drops their earlier rows too
        else:
            numbers = state.histories.user_codes(history_codes, self.encoder.user_index)
            trends = self.trends.advanced(Clicks.of(known, added[~is_flood[added.user]], numbers))
        return replace(self, state=state, kept_activity=Activity(trends, is_logged))

    def dataset(self) -> Dataset:
        """The trained users and items, with their rows."""
        encoder, catalogue = self.encoder, self.items.catalogue
        users, items = encoder.vocabulary.users, encoder.vocabulary.items
        return Dataset(
            task=encoder.schema.task,
            repeats=encoder.schema.repeats,
            events=self.state.histories.of_users(users, Index(items)),
            user_attributes=encoder.profiles(self.profiles.listing.whole, users),
            graph=encoder.graph(catalogue),
            item_texts=vectors_of(items, catalogue, encoder.schema),
            n_listed=len(catalogue.items),
            friends=encoder.friends(),
        )

    def admit(self, ids: pl.Series) -> tuple[Self, NewItems]:
        items, new = self.items.admit(ids)
        if self.kept_activity is None:
            return replace(self, items=items), new
        # An item that is described anew takes a new number, and its clicks must follow it there.
        before = self.items.index.codes(items.ids.tail(len(new)))
        was_logged = (before != UNKNOWN) & self.activity.is_logged[before]
        trends, is_logged = self.trends, np.append(self.activity.is_logged, was_logged)
        if len(moved := np.flatnonzero(was_logged)):
            moved = moved[np.argsort(before[moved])]
            trends = trends.renumbered(partial(_moved, before[moved], len(self.items.index) + moved))
            is_logged[before[moved]] = False
        return replace(self, items=items, kept_activity=Activity(trends, is_logged)), new

    def known_users(self) -> pl.Series:
        """Guests teach the models, but nobody can be sent their lists."""
        logged = [histories.users.known for histories in (self.state.histories, self.quarantined) if histories]
        users = pl.concat([*logged, self.profiles.listing.whole["user"]]).unique().sort()
        return users.filter(~users.str.starts_with(GUEST))

    def queries(
        self, users: pl.Series, profiles: pl.DataFrame | None = None, events: pl.DataFrame | None = None
    ) -> Queries:
        """What is stored about the given distinct users, together with what a request brings."""
        history = self.state.histories.of_users(users, self.items.index)
        if self.quarantined and (self.quarantined.users.codes(users) != UNKNOWN).any():
            history = history.joined(self.quarantined.of_users(users, self.items.index))
        history = history if events is None else history.joined(self.events(events, users))
        return Queries(self.encoder.user_index.codes(users), history, self.profiles.of_users(users, profiles))

    def events(self, rows: pl.DataFrame, users: pl.Series) -> Events:
        """Those of the rows that belong to the given users and to known items."""
        return encode_events(rows, Index(users), self.items.index)


def _moved(old: Array, new: Array, items: Array) -> Array:
    places = places_in(old, items)
    return np.where(places == UNKNOWN, items, new[places])
