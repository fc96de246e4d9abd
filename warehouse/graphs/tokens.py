"""Splits text into the tokens by which users and items are matched."""

import polars as pl

# A model version stores the number of the tokenizer that built its vocabulary, and keeps using that tokenizer.
# Version 1 does not normalize text, and cuts Chinese and Japanese into character pairs that do not overlap.
TOKENIZER_VERSION = 2
MAX_TOKENS = 200
UNSPACED_LIMIT_FACTOR = 4  # a word in an unspaced script yields about this many tokens

_V1_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}"
_V1_TOKEN = rf"[{_V1_SCRIPTS}]{{1,2}}|[\w&&[^{_V1_SCRIPTS}]]{{2,}}"

# Scripts without spaces between words, and Hangul, in which spaces within a compound are optional.
_UNSPACED_SCRIPT_NAMES = (
    *("Han", "Hiragana", "Katakana", "Bopomofo", "Hangul", "Yi", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan"),
    *("Tai_Le", "New_Tai_Lue", "Tai_Tham", "Tai_Viet", "Javanese", "Balinese", "Buginese"),
)
# U+30FC, the long vowel mark of both kana scripts, belongs to neither in Unicode.
_UNSPACED = "".join(rf"\p{{{name}}}" for name in _UNSPACED_SCRIPT_NAMES) + r"\u30fc"
_GRAPHEME = rf"[{_UNSPACED}&&[^\p{{M}}]]\p{{M}}*"
# Optional marks only: Latin, Greek and Cyrillic accents, Hebrew points, Arabic vowel signs and tatweel, joiners and
# variation selectors. The vowel signs of Indic scripts and Thai, and kana voicing marks, distinguish words.
_OPTIONAL_MARK = r"[\u0300-\u036f\u0591-\u05c7\u0640\u064b-\u065f\u0670\u200c\u200d\p{Variation_Selector}]"
_LETTER_FOLDS = {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "ħ": "h", "\u0131": "i", "ς": "\u03c3"}


def tokenize(
    texts: pl.Series, version: int = TOKENIZER_VERSION, *, min_length: int = 2, limit: int = MAX_TOKENS
) -> pl.Series:
    """Return the list of lowercase tokens of each text, in order.

    Tokens do not depend on the Unicode form or on accents. An unspaced script yields every pair of adjacent
    characters, and each Han character by itself, so a word's tokens do not depend on its offset in the text.

    Args:
        texts: Strings, which may be null.
        version: The tokenizer version that the vocabulary was built with.
        min_length: The minimum number of characters of a word in a script with spaces.
        limit: The maximum number of tokens of a text; `UNSPACED_LIMIT_FACTOR` times that with an unspaced script.
    """
    if version == 1:
        return texts.str.to_lowercase().str.extract_all(_V1_TOKEN).list.head(limit)
    word_pattern = rf"[\w&&[^{_UNSPACED}]]{{{min_length},}}"
    non_ascii_rows = (texts.str.len_bytes() > texts.str.len_chars()).arg_true()
    if non_ascii_rows.is_empty():
        return texts.str.to_lowercase().str.extract_all(rf"[a-z0-9_]{{{min_length},}}").list.head(limit)
    normalized = texts.str.to_lowercase().scatter(non_ascii_rows, _normalize_text(texts.gather(non_ascii_rows)))
    # "AB" becomes "A A AB B B": each character alone, and beside each of its neighbors.
    expanded = normalized.str.replace_all(_GRAPHEME, "${0} ${0} ${0}")
    tokens = expanded.str.extract_all(rf"(?:{_GRAPHEME}){{2}}|\p{{Han}}|{word_pattern}")
    has_unspaced_script = expanded.str.len_bytes() > normalized.str.len_bytes()
    limits = pl.when(has_unspaced_script).then(UNSPACED_LIMIT_FACTOR * limit).otherwise(limit)
    return pl.select(pl.lit(tokens).list.head(limits)).to_series()


def _normalize_text(texts: pl.Series) -> pl.Series:
    """Return `texts` in lowercase NFKC, without accents and with spaces in place of punctuation and symbols."""
    # Symbols are removed first, or NFKD would turn "Acme™" into "AcmeTM". Han includes the Kangxi radicals.
    letters = texts.str.normalize("NFC").str.replace_all(r"[^\w\p{Han}]+", " ")
    unaccented = letters.str.normalize("NFKD").str.to_lowercase().str.replace_all(_OPTIONAL_MARK, "")
    return unaccented.str.replace_many(_LETTER_FOLDS).str.normalize("NFC")
