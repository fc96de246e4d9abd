"""Why an item was recommended: what the model's own score rests on, and what the graph says in support."""

import re
from dataclasses import replace

import numpy as np
import polars as pl

from thawline.serving.fitted import Fitted
from thawline.serving.reasons import NEW_ITEM, POPULAR, Feature, FeatureKind, Reason, build_item_reason
from thawline.serving.similar import ItemSpace
from thawline.warehouse.dataset import UNKNOWN, Array, Queries, Triples, sparse
from thawline.warehouse.encoding.vocabulary import FRIENDS
from thawline.warehouse.graphs.tokens import tokenize
from thawline.warehouse.ingest.links import UNLINKED
from thawline.warehouse.schema import NodesTable, stored_name

MOST_TRIED = 30  # of a user's items, the newest or heaviest
SMALLEST_EFFECT = 1e-4
COMMON_WORD, FEWEST_FOR_COMMON = 0.01, 20  # a share of the items, and a number, past which a shared word says nothing
MAX_FEATURES_TRIED = 20  # of those that two items share, the rarest


class Explainer:
    def __init__(self, fitted: Fitted) -> None:
        self.scorer, self.items, self.encoder = fitted.scorer, fitted.encoded.items, fitted.encoded.encoder
        self.nodes, self.graph = self.encoder.vocabulary.nodes, fitted.trained_graph()
        self.name_column = fitted.encoded.name_column
        self.degrees = np.diff(self.graph.offsets)
        self._features: dict[tuple[int, int], Feature] = {}

    def explain_recommendations(self, queries: Queries, lists: Array) -> list[Reason]:
        """Return a reason for each item of the [queries, k] `lists`, row by row."""
        named = np.unique(np.append(lists[lists != UNKNOWN], queries.events.item))
        edges = self.items.describe(self.items.ids.gather(named))
        reasons = []
        for row, listed in enumerate(lists):
            user, items = queries[np.array([row])], listed[listed != UNKNOWN]
            had, values, effects = self._effects(user, items)
            for item, item_effects in zip(items, effects.T, strict=True):
                if not len(item_effects) or item_effects.max() <= SMALLEST_EFFECT:
                    reasons.append(POPULAR if item < self.items.n_trained else NEW_ITEM)
                    continue
                best, effect = int(item_effects.argmax()), float(item_effects.max())
                if best >= len(had):
                    reasons.append(self._explain_by_profile(int(values[best - len(had)]), effect))
                elif (source := int(had[best])) == item:
                    reasons.append(Reason("You have chosen this before.", self.items.ids[source], effect=effect))
                else:
                    sentence = f"Because of your interest in {self._quote_item(source)}."
                    feature = self._find_shared_feature(edges, named, source, item)
                    reasons.append(build_item_reason(sentence, self.items.ids[source], feature, effect))
        return reasons

    def explain_similar(self, space: ItemSpace, query_items: Array, lists: Array) -> list[Reason]:
        """Return a reason for each item of the [query_items, k] `lists`: the largest part of its similarity."""
        named = np.unique(np.append(lists[lists != UNKNOWN], query_items))
        edges = self.items.describe(self.items.ids.gather(named))
        reasons = []
        for source, listed in zip(query_items.tolist(), lists, strict=True):
            items, name = listed[listed != UNKNOWN], self._quote_item(source)
            contributions = {part: row[0, items] for part, row in space.iter_contributions(np.array([source]))}
            for index, item in enumerate(items):
                effect, part = max((float(values[index]), part) for part, values in contributions.items())
                if effect <= 0:
                    reasons.append(POPULAR if item < self.items.n_trained else NEW_ITEM)
                    continue
                sentence = f"People who chose {name} also chose this." if part == "users" else f"Similar to {name}."
                feature = self._find_shared_feature(edges, named, source, item)
                reasons.append(build_item_reason(sentence, self.items.ids[source], feature, effect))
        return reasons

    def _effects(self, user: Queries, items: Array) -> tuple[Array, Array, Array]:
        """How far each item's score falls when one of the user's items, or one profile value, is taken away."""
        pairs, values = user.events.pairs, user.attributes.indices[:MOST_TRIED]
        had = pairs.item[np.lexsort((-pairs.weight, -np.nan_to_num(pairs.time)))][:MOST_TRIED]
        count = 1 + len(had) + len(values)
        copies = user[np.zeros(count, np.int64)]
        item_taken = np.concatenate([[UNKNOWN], had, np.full(len(values), UNKNOWN)])
        value_taken = np.concatenate([np.full(1 + len(had), UNKNOWN), values])
        rows, columns = copies.attributes.nonzero()
        is_kept = columns != value_taken[rows]
        lessened = replace(
            copies,
            events=copies.events[copies.events.item != item_taken[copies.events.user]],
            attributes=sparse(rows[is_kept], columns[is_kept], copies.attributes.shape),
        )
        scores = self.scorer.score(lessened, np.repeat(np.arange(count), len(items)), np.tile(items, count))
        scores = scores.reshape(count, len(items))
        return had, values, scores[0] - scores[1:]

    def _explain_by_profile(self, value_index: int, effect: float) -> Reason:
        name, _, value = self.encoder.vocabulary.profile_values[value_index].partition("=")
        table = self.encoder.schema.nodes("user")
        if name == "word" and table.text:  # a word does not record its column
            sentence = f"Your profile mentions “{value}”."
        elif name == FRIENDS:  # the value is another user's ID
            sentence, value = "Based on your friends.", None
        else:
            sentence = _parse_feature(table, name, f"{name}={value}").describe_as_profile()
        return Reason(sentence, None, name, value, effect)

    def _find_shared_feature(self, edges: Triples, heads: Array, source: int, item: int) -> Feature | None:
        """Return the rarest feature of both items, or else the end of the rarest path of three edges between them.

        A feature with a readable value is preferred. `heads` has the sorted items that `edges` describes.
        """
        ours, theirs = (edges.of_heads(np.searchsorted(heads, [head])) for head in (source, item))
        if len(shared := ours[np.isin(ours.tail, theirs.tail)]):
            fallback = None
            for edge in np.argsort(self.degrees[shared.tail], kind="stable")[:MAX_FEATURES_TRIED]:
                node = int(shared.tail[edge])
                feature = self._get_feature(int(shared.relation[edge]), node)
                is_common = self.degrees[node] > max(COMMON_WORD * self.items.n_trained, FEWEST_FOR_COMMON)
                if feature.kind == "word":
                    if not is_common and _is_informative_word(feature.value):
                        return self._restore_spelling(feature, item)
                elif feature.has_readable_value:
                    return feature
                else:
                    fallback = fallback or feature
            return fallback
        onward = self.graph.of_heads(ours.tail)
        if len(onward := onward[np.isin(onward.tail, theirs.tail) & (onward.tail >= self.items.n_trained)]):
            edge = (self.degrees[ours.tail[onward.head]] + self.degrees[onward.tail]).argmin()
            feature = self._get_feature(int(onward.relation[edge]), int(onward.tail[edge]))
            return replace(feature, kind="indirect") if feature.kind in ("category", "list") else None
        return None

    def _get_feature(self, relation: int, node: int) -> Feature:
        if (relation, node) not in self._features:
            relations = self.encoder.vocabulary.relations
            name, entity = relations[relation % len(relations)], self.nodes[node]
            if node < self.items.n_trained:
                feature = Feature(name, self._get_item_name(node) or entity, "indirect")
            elif len(labels := self.items.tables.labels.filter(pl.col("entity") == entity)["label"]):
                feature = Feature(name, labels[0], "category")
            else:
                feature = _parse_feature(self.encoder.schema.nodes("item"), name, entity.removeprefix(UNLINKED))
            self._features[relation, node] = feature
        return self._features[relation, node]

    def _restore_spelling(self, feature: Feature, item: int) -> Feature:
        """Return the word `feature` with the accents that it has in the text of `item`."""
        text = self.items.listing.cells(stored_name(feature.name, "item"), self.items.ids.slice(int(item), 1))[0]
        words = [word for word in re.findall(r"[\w\u0300-\u036f]+", str(text)) if not word.isascii()]
        tokens = tokenize(pl.Series(words), self.encoder.vocabulary.tokenizer_version).to_list() if words else []
        return (
            replace(feature, value=words[tokens.index([feature.value])].lower())
            if [feature.value] in tokens
            else feature
        )

    def _get_item_name(self, item: int) -> str | None:
        name = self.name_column and self.items.listing.cells(self.name_column, self.items.ids.slice(item, 1))[0]
        return str(name) if name else None

    def _quote_item(self, item: int) -> str:
        name = self._get_item_name(item)
        return f"“{name}”" if name else f"item {self.items.ids[item]}"


def _parse_feature(table: NodesTable, relation: str, node: str) -> Feature:
    """Return the feature that a graph node such as `brand=Acme`, `word=oak` or `price=7..9` stands for."""
    if relation in table.text and node.startswith("word="):
        return Feature(relation, node.removeprefix("word="), "word")
    value = node.removeprefix(f"{relation}=")
    is_bin = relation in table.numbers or relation.partition("=")[0] in table.lists.keys() - {relation}
    kind: FeatureKind = "category"
    if is_bin and ".." in value:
        relation, kind = relation.rpartition("=")[2], "number"
    elif relation in table.lists:
        kind = "list"
    elif relation == "topic" and value != node and relation not in table.attributes:
        kind = "topic"
    return Feature(relation, value, kind)


def _is_informative_word(token: str) -> bool:
    """Return False for a stem, a token with a digit, a single character, or an ASCII word of two letters."""
    return not (token.endswith("…") or any(map(str.isdigit, token))) and len(token) > (2 if token.isascii() else 1)
