"""What a column's name says of its role."""

import re

from thawline.warehouse.dataset import Side
from thawline.warehouse.formats.nested import steps_of

ID_WORDS = {
    "id",
    "ids",
    "code",
    "key",
    "no",
    "nr",
    "num",
    "number",
    "uuid",
    "guid",
    "ref",
    "idx",
    "hash",
    "nummer",
    "n",
}
VISIT_WORDS = {"session", "visit"}
ORDER_WORDS = {"basket", "cart", "order", "invoice", "receipt", "transaction", "beleg", "commande", "pedido"}
TITLE_WORDS = {"name", "title", "headline", "description"}
_STRONG = {
    "user": "user uid customer cust household visitor fullvisitor shopper buyer subscriber reader listener viewer "
    "reviewer student learner player person people kunde kunden cliente usuario",
    "item": "item iid sku product prod article asin isbn ean upc gtin movie film book track song video game course "
    "recipe listing business content news job catalogue catalog anime episode goods variant artikel produkt "
    "producto produit",
}
_WEAK = {
    "user": "member client account email mail username distinct anonymous cookie profile contact",
    "item": "stock artist album app post offer show place venue hotel restaurant repo document doc url page "
    "aid référence",
}
SIDE_WORDS = {side: {*_STRONG[side].split(), *_WEAK[side].split()} for side in _STRONG}
_FILLERS = {"pseudo", "unique", "lineitem", "line", "full", "parent", "external", "address", "e", "properties"}
# With one of these, the column is about a user or an item, and does not say which.
_ATTRIBUTES = {*ORDER_WORDS, *VISIT_WORDS} | set(
    "category type status group brand class list segment zip postal country region city state agent first last "  # noqa: SIM905
    "rating price count source tax discount coupon seller vendor supplier employee author owner store".split()
)
STRONG, WEAK, QUALIFIED, BY_TITLE, BY_VISIT = 3.0, 2.5, 2.0, 1.5, 1.0


def words(name: str) -> set[str]:
    """The words of `customerId`, `customer_id` or `customerid`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    spaced = re.sub(r"(?<=[a-z]{3}[^a\W])(?=id$)|(?<=[a-z]{3})(?=(?:nummer|nr)$)", " ", spaced)
    return set(re.findall(r"[^\W_]+", spaced))


def singular(named: set[str]) -> set[str]:
    return {word if any(word in each for each in SIDE_WORDS.values()) else word.removesuffix("s") for word in named}


def own_words(name: str) -> set[str]:
    """Of a nested field, its last key's, and its parent's too where those say no more than `id` or `name`."""
    *parents, last = [step for step in steps_of(name) if step] or [name]
    named = words(last)
    return named | singular(words(parents[-1])) if parents and named <= ID_WORDS | TITLE_WORDS else named


def name_score(name: str, side: Side) -> float:
    """How surely a column of this name identifies the side. 0 if the name does not say so."""
    named = own_words(name)
    is_id, rest = bool(named & ID_WORDS), singular(named - ID_WORDS - _FILLERS) or named & {"lineitem"}
    if side == "user" and rest and rest <= VISIT_WORDS:
        return BY_VISIT
    if not rest & SIDE_WORDS[side] or rest & _ATTRIBUTES or (rest == {"stock"} and not is_id):
        return BY_TITLE if side == "item" and "lineitem" in named and rest <= {"name", "title"} else 0
    if rest <= SIDE_WORDS[side]:
        return (WEAK if rest & set(_WEAK[side].split()) else STRONG) - 0.1 * (not is_id and rest != {"sku"})
    if rest <= SIDE_WORDS[side] | {"name", "title"}:
        return BY_TITLE
    return QUALIFIED if is_id or rest & {"sku", "email"} else 0
