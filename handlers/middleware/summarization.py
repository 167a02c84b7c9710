"""Compaction, set from the list of middleware."""

from greenroom.handlers.features.compaction import Compaction


class Summarization(Compaction):
    """Summarise older messages, with the settings of `Compaction`. It takes the place of that option."""

    reads_history = False
    is_middleware = True
