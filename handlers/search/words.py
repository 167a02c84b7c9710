"""What counts as a word, and which spellings count as the same one."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable
from itertools import pairwise

import regex
from tantivy import Filter, TextAnalyzerBuilder, Tokenizer

ANALYZER = (
    TextAnalyzerBuilder(Tokenizer.regex(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*|\p{Extended_Pictographic}"))
    .filter(Filter.ascii_fold())
    .filter(Filter.lowercase())
    .filter(Filter.stemmer("english"))
    .build()
)
"""Splits text into words. It folds only Latin letters and needs spaces, so give it what `to_indexed` returns."""

# Normalizing takes quadratic time in a run of marks. Unicode's stream-safe format allows 30, as no language has more.
_EXCESS_MARKS = regex.compile(r"([\p{M}\p{Grapheme_Extend}\p{DI}]{30})[\p{M}\p{Grapheme_Extend}\p{DI}]+")
_SYMBOL = regex.compile(r"\p{So}")
# In other scripts, such as Devanagari, a mark is a vowel, and a word with another vowel is another word.
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Cyrillic}\p{scx=Arabic}\p{Hebrew}\p{Syriac}\d])\p{M}+")
_BREAK = regex.compile(r"\N{ZERO WIDTH SPACE}|(?<=\p{Arabic})\N{ZERO WIDTH NON-JOINER}")
_IGNORED = regex.compile(r"[\p{Default_Ignorable_Code_Point}\p{ccc=Nukta}\N{ARABIC TATWEEL}]")
_DIGIT = regex.compile(r"[^\D0-9]")
_POSSESSIVE = regex.compile(r"(?<=\w)'[sS]\b")
# People write "e-mail", "don't" and "U.S.A." with and without the marks, so both forms count. "1.10" is not "110".
_COMPOUND = regex.compile(r"\m\w++(?:(?:[-'\u2010]|\.(?!\d))\w++)++")
_JOINERS = str.maketrans("", "", "-'\u2010.")
# Apostrophes, and the forms of alef, yeh and kaf that differ between Arabic and Persian keyboards.
_VARIANTS = str.maketrans("\u2019\u02bc\u0671\u0649\u06cc\u06a9", "''\u0627\u064a\u064a\u0643")

# Korean has spaces, but joins particles to its words. `lb=SA` is Thai, Lao, Khmer, Burmese and their relatives.
_SCRIPTS = r"\p{Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Yi}\p{Javanese}\p{Balinese}\p{lb=SA}"
_CHARACTER = regex.compile(rf"[[{_SCRIPTS}]&&[\p{{L}}\p{{Nl}}]]\p{{M}}*", regex.VERSION1)
_UNSPACED = regex.compile(rf"(?:{_CHARACTER.pattern})+", regex.VERSION1)
_IDEOGRAPH = regex.compile(r"\p{Han}")


def to_indexed(text: str) -> str:
    """Where no spaces divide words, each character and each pair is indexed, so any word can be found."""
    return _prepare(text, lambda characters: characters)


def query_words(query: str) -> list[str]:
    """A query's distinct words. Part of a longer run counts alone only if it is an ideograph, which has a meaning."""
    prepared = _prepare(query, lambda run: run if len(run) == 1 else list(filter(_IDEOGRAPH.match, run)))
    return list(dict.fromkeys(ANALYZER.analyze(prepared)))


def _prepare(text: str, singles: Callable[[list[str]], list[str]]) -> str:
    def split(run: regex.Match[str]) -> str:
        characters = _CHARACTER.findall(run[0])
        return " ".join(["", *singles(characters), *map("".join, pairwise(characters)), ""])

    text = _POSSESSIVE.sub("", text if text.isascii() else _UNSPACED.sub(split, _fold(text)))
    return _COMPOUND.sub(lambda found: f"{found[0]} {found[0].translate(_JOINERS)}", text)


def _fold(text: str) -> str:
    text = _EXCESS_MARKS.sub(r"\1", text)
    # A symbol is set apart first, since the trademark sign, for one, decomposes into letters.
    text = unicodedata.normalize("NFKD", _SYMBOL.sub(r" \g<0> ", text))
    text = _IGNORED.sub("", _BREAK.sub(" ", _ACCENTS.sub("", text)))
    text = _DIGIT.sub(lambda digit: str(unicodedata.decimal(digit[0], digit[0])), text)
    return unicodedata.normalize("NFC", text.casefold().translate(_VARIANTS))
