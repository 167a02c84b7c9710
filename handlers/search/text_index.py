"""Ranking texts by BM25, with Tantivy."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import cast

from tantivy import Document, Index, Occur, Query, SchemaBuilder

from greenroom.handlers.search.words import ANALYZER, query_words, to_indexed

_SCHEMA = (
    SchemaBuilder()
    .add_unsigned_field("number", indexed=True, fast=True)
    .add_text_field("text", tokenizer_name="words", index_option="freq")
    .build()
)
_WRITER_BYTES = 15_000_000
"""The least that Tantivy accepts."""


class TextIndex:
    """Numbered texts, indexed in RAM and never on disk. Its methods block. Call them on a thread, one at a time."""

    def __init__(self) -> None:
        self._index = Index(_SCHEMA)
        self._index.config_reader("manual")
        self._index.register_tokenizer("words", ANALYZER)

    def update(self, added: Mapping[int, str], removed: Collection[int] = ()) -> None:
        """Remove texts by their numbers, then add others. A call takes milliseconds, so give it many at once."""
        if not added and not removed:
            return
        # A writer has threads of its own, so none is kept between calls.
        with self._index.writer(_WRITER_BYTES, num_threads=1) as writer:
            for number in removed:
                writer.delete_documents_by_query(Query.term_query(_SCHEMA, "number", number))
            for number, text in added.items():
                document = Document()
                document.add_unsigned("number", number)
                document.add_text("text", to_indexed(text))
                writer.add_document(document)
        self._index.reload()

    def search(self, query: str, limit: int) -> list[int]:
        """The best of all the texts that have any of the query's words. Of equals, the higher number comes first."""
        terms = [(Occur.Should, Query.term_query(_SCHEMA, "text", word, "freq")) for word in query_words(query)]
        searcher, any_word, depth = self._index.searcher(), Query.boolean_query(terms), limit
        while True:  # Tantivy orders equals as it likes, so all that tie with the last one wanted are fetched.
            depth *= 8
            hits = searcher.search(any_word, depth, count=False).hits
            if len(hits) < depth or _level(hits[-1][0]) < _level(hits[limit - 1][0]):
                break
        numbers = cast(list[int], searcher.fast_field_values("number", [address for _, address in hits]))
        scores = [score for score, _ in hits]
        levels = {score: _level(score) for score in set(scores)}
        ranked = sorted(zip(map(levels.__getitem__, scores), numbers, strict=True), reverse=True)
        return [number for _, number in ranked[:limit]]


def _level(score: float) -> float:
    """Equal texts' scores can differ in the last digit, by the order in which their words were added up."""
    return float(f"{score:.5g}")
