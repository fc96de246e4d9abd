"""How aliases and text are cut into words, so that `U.S.` finds `US` and `Beyonce` finds `Beyoncé`."""

import re
import unicodedata

LONGEST_NAME = 8  # words

# spaCy's tokenizer is slow over Wikidata5M's aliases, and a trained pipeline may bring its own.
WORD = re.compile(r"[^\W\d_](?:\.[^\W\d_]\b)+\.?|\w[\w\u0300-\u036f]*[+#]*|&")


def fold(word: str) -> str:
    """Without case, dots or accents."""
    word = word.casefold().replace(".", "")
    if word.isascii():
        return word
    return "".join(letter for letter in unicodedata.normalize("NFKD", word) if not unicodedata.combining(letter))


def key_of(name: str) -> str:
    """What a name is looked up by."""
    return " ".join(map(fold, WORD.findall(name)))
