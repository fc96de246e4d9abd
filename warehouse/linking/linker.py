"""The spaCy pipeline component, which leaves its links in `doc.spans["links"]`."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import spacy
from spacy.lang.en import English
from spacy.language import Language
from spacy.tokens import Doc, Span, SpanGroup
from spacy.vocab import Vocab

from thawline.warehouse.errors import UserError
from thawline.warehouse.linking.features import Features, confidence, readings
from thawline.warehouse.linking.knowledge_base import Sense, WikidataBase
from thawline.warehouse.linking.mentions import Mention, Words
from thawline.warehouse.linking.words import WORD
from thawline.warehouse.schema import LinkingSettings

COMPONENT = "thawline_linker"
SPANS = "links"
BATCH_TEXTS = 4_000  # each batch costs one pass over the aliases

_UNUSED_COMPONENTS = ("tagger", "parser", "senter", "morphologizer", "attribute_ruler", "lemmatizer")
_MODEL_BATCH = 128
_TOKEN = re.compile(rf"({WORD.pattern}|\S|\s+)( ?)")
_NOT_NAMES = frozenset(("DATE", "TIME", "PERCENT", "MONEY", "QUANTITY", "ORDINAL", "CARDINAL"))

Reading = tuple[Mention, Sense, Features]


class Link(NamedTuple):
    start: int  # in characters
    end: int
    span: str
    entity: str
    label: str
    confidence: float


class EntityLinker:
    def __init__(self, base: WikidataBase, least_confidence: float) -> None:
        self.kb = base
        self.least_confidence = least_confidence

    def __call__(self, doc: Doc) -> Doc:
        return next(self.pipe([doc]))

    def pipe(self, docs: Iterable[Doc], batch_size: int = 0) -> Iterator[Doc]:
        """spaCy's `batch_size` suits neural components, and is far too small here."""
        remaining = iter(docs)
        while batch := list(itertools.islice(remaining, BATCH_TEXTS)):
            for doc, (words, options) in zip(batch, self.read(batch), strict=True):
                links = self._choose(words, options)
                spans = [
                    doc.char_span(link.start, link.end, "WIKIDATA", link.entity, alignment_mode="expand")
                    for link in links
                ]
                doc.spans[SPANS] = SpanGroup(doc, name=SPANS, spans=cast(list[Span], spans), attrs={"links": links})
                yield doc

    def read(self, docs: Sequence[Doc]) -> Iterator[tuple[Words, Iterator[Reading]]]:
        """Each document's words, and every candidate for each of its mentions."""
        texts = [Words(doc.text) for doc in docs]
        phrases = [list(words.phrases()) for words in texts]
        senses = self.kb.candidates_by_key({key for each in phrases for _, _, key in each})
        for doc, words, each in zip(docs, texts, phrases, strict=True):
            recognised = None
            if doc.has_annotation("ENT_IOB"):
                recognised = [(name.start_char, name.end_char) for name in doc.ents if name.label_ not in _NOT_NAMES]
            mentions = [Mention(first, last, key) for first, last, key in each if key in senses]
            yield words, readings(words, mentions, senses, recognised)

    def _choose(self, words: Words, options: Iterable[Reading]) -> list[Link]:
        """Of the readings that are sure enough, the longest wins each stretch of text, then the surest."""
        scored = [(mention, sense, confidence(features)) for mention, sense, features in options]
        sure = [each for each in scored if each[2] >= self.least_confidence]
        chosen: dict[Mention, Link] = {}
        for mention, sense, score in sorted(sure, key=lambda each: (each[0].first - each[0].last, -each[2])):
            if not any(map(mention.overlaps, chosen)):
                start, end = words.span(mention)
                chosen[mention] = Link(start, end, words.text[start:end], sense.id, sense.label, round(score, 4))
        return sorted(chosen.values())


@Language.factory(COMPONENT, default_config={"confidence": LinkingSettings.confidence, "in_memory": False})
def make_linker(nlp: Language, name: str, base: str, confidence: float, in_memory: bool) -> EntityLinker:
    return EntityLinker(WikidataBase(nlp.vocab, Path(base), in_memory), confidence)


def load_pipeline(base: Path, settings: LinkingSettings, in_memory: bool = False) -> Language:
    try:
        nlp = spacy.load(settings.model, exclude=_UNUSED_COMPONENTS) if settings.model else _blank_pipeline()
    except OSError:
        raise UserError(
            f"`linking.model`: spaCy finds no pipeline '{settings.model}'. Install it with "
            "`python -m spacy download NAME`, give its folder, or leave the setting out."
        ) from None
    nlp.add_pipe(COMPONENT, config={"base": str(base), "confidence": settings.confidence, "in_memory": in_memory})
    return nlp


def _blank_pipeline() -> Language:
    """Without spaCy's tokenizer rules and word attributes, which are slow and which nothing here reads."""
    vocab = Vocab()

    def tokenize(text: str) -> Doc:
        tokens = _TOKEN.findall(text)
        return Doc(vocab, words=[word for word, _ in tokens], spaces=[bool(space) for _, space in tokens])

    return English(vocab, create_tokenizer=lambda nlp: tokenize)


def link_texts(nlp: Language, texts: Sequence[str]) -> list[list[Link]]:
    # Outside a memory zone, spaCy's vocabulary keeps every word that it has ever seen.
    with nlp.memory_zone():
        return [doc.spans[SPANS].attrs["links"] for doc in nlp.pipe(texts, batch_size=_MODEL_BATCH)]
