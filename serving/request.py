"""A version together with what one request brings."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from thawline.serving.fitted import Fitted
from thawline.serving.rows import Rows, as_source, read_events, read_request_ids, read_request_nodes
from thawline.warehouse.dataset import Array, Queries, row_sizes
from thawline.warehouse.ingest.id_tables import read_knowledge
from thawline.warehouse.ingest.links import apply_links, links_for_request
from thawline.warehouse.schema import KnowledgeTable

NO_IDS = pl.Series("id", [], pl.String)
_ROUTES = np.array(["popular", "profile", "history", "history"], object)


@dataclass(frozen=True)
class Request:
    """A model that knows, for this request only, of the users, items, triples and events that came with it."""

    fitted: Fitted
    profiles: pl.DataFrame | None
    events: pl.DataFrame | None
    triples: pl.DataFrame | None
    named: pl.Series | None = None  # users asked about by ID alone

    @classmethod
    def read(
        cls,
        fitted: Fitted,
        *,
        users: "Rows | None" = None,
        items: "Rows | None" = None,
        knowledge: "Rows | None" = None,
        events: "Rows | None" = None,
    ) -> Self:
        schema, catalogue, triples = fitted.encoded.schema, fitted.encoded.items.tables, None
        listed = None if items is None else read_request_nodes(schema, "item", items, fitted.encoded.items.listing)
        if knowledge is not None:
            table = schema.adapt_for_requests(schema.knowledge or KnowledgeTable(path=""))
            triples = read_knowledge(table, as_source(knowledge), request=True).rows
            if table.links:
                new = NO_IDS if listed is None else listed["item"]
                triples = apply_links(triples, links_for_request(catalogue.links, catalogue.knowledge, new))
        return cls(
            fitted if listed is None and triples is None else fitted.with_items(listed, triples),
            None if users is None else read_request_nodes(schema, "user", users, fitted.encoded.profiles.listing),
            None if events is None else read_events(schema, events),
            triples,
        )

    def knowing(self, items: pl.Series) -> Self:
        """Any ID can be scored, even if nothing else is known of it."""
        return replace(self, fitted=self.fitted.knowing(items))

    def choosing_among(self, items: pl.Series) -> Self:
        """Where only listed items are offered, an unknown ID counts only if the request's triples describe it."""
        encoded = self.fitted.encoded
        if not encoded.state.schema.offers_only_listed:
            return self.knowing(items)
        if self.triples is None:
            return self
        unknown, ends = encoded.items.index.unknown(items), pl.concat([self.triples["head"], self.triples["tail"]])
        brought = unknown.filter(unknown.is_in(ends.implode())).to_list()
        listed = read_request_nodes(encoded.schema, "item", brought, encoded.items.listing)
        return replace(self, fitted=self.fitted.with_items(listed))

    def also_for(self, users: Rows) -> Self:
        """Asks about these users too, after any that came with profiles."""
        return replace(self, named=read_request_ids(self.fitted.encoded.schema, ("user",), users)["user"])

    def every_user(self) -> pl.Series:
        """Those asked about or, if none were, all that the live state or the request's events know of."""
        profiled = None if self.profiles is None else self.profiles["user"]
        if asked := [ids for ids in (profiled, self.named) if ids is not None]:
            return asked[0] if self.named is None else pl.concat(asked).unique(maintain_order=True)
        known = self.fitted.encoded.known_users()
        return known if self.events is None else pl.concat([known, self.events["user"]]).unique().sort()

    def queries(self, users: pl.Series) -> Queries:
        return self.fitted.encoded.queries(users, self.profiles, self.events)

    def routes(self, queries: Queries) -> Array:
        """What each answer rests on."""
        scorer = self.fitted.scorer
        has_profile = (row_sizes(queries.attributes) > 0) & scorer.config.uses_profiles
        return route_names(scorer.uses_history(queries), has_profile)


def route_names(has_history: Array, has_profile: Array) -> Array:
    return np.asarray(_ROUTES[2 * has_history + has_profile])
