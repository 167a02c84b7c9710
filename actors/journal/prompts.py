"""What each model call was sent, stored as references to what the store has already.

A prompt is a frame (the model's name, the system prompt, the tools and any other fields) and a list of pieces, which
make up its messages. A piece is a range of the history, a text, or `{"pieces": digest}` for an earlier list. A text is
JSON if that is short, and otherwise its digest. The long texts of frames are rows that conversations share.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from greenroom.actors.journal.journal import STAMP_BYTES, Journal
from greenroom.actors.journal.records import PROMPT, PROMPT_USERS, PROMPTS, SEPARATOR, TEXT, USED_PROMPTS, pack
from greenroom.actors.journal.turn_log import Attempt, JsonOrDigest, TurnLog
from greenroom.actors.stores.base import Change, Conflict, Row, Store, after_prefix
from greenroom.protocol.conversation.history import History
from greenroom.protocol.data import Json, JsonObject, decode, encode, to_json
from greenroom.protocol.errors import UsageError
from greenroom.protocol.names import lasting_name

_SHORT = 128
"""Up to this many bytes, a text takes less room than the references to it would."""
_FEW_PIECES = 4
_DIGEST_BYTES = 16
_USUAL_FIELDS = ("system", "messages", "tools")


def record(
    journal: Journal, log: TurnLog, key: str, model: str, prompt: Any, tools_json: bytes | None, salt: bytes
) -> None:
    """Record that a prompt is being sent. `tools_json` spares encoding its tools again. `salt` is the store's."""
    conversation = journal.conversation
    try:
        others = len(prompt) > len(_USUAL_FIELDS) and {
            name: prompt[name] for name in prompt if name not in _USUAL_FIELDS
        }
        frame, shared = _frame(
            model, prompt["system"], tools_json or _json(prompt["tools"]), _json(others) if others else b"{}", salt
        )
        located = conversation.history.locate(prompt["messages"])
        if frame == log.frame and located == [range(log.start_length + 1)] and key not in log.attempts:
            return  # This is what the reader assumes of a call that has no record.
        pieces = _fold_up(journal, [_piece(journal, each) for each in located])
    except (UsageError, TypeError, KeyError):  # Middleware gave a model of its own something that is no prompt.
        return journal.add((PROMPT, key, None))
    if frame == conversation.frame:
        return journal.add((PROMPT, key, pieces))
    owner = lasting_name(journal.name).encode()
    for digest, text in shared.items():
        if digest not in (conversation.frame or ()):
            journal.put(PROMPTS, digest, text)
            journal.put(PROMPT_USERS, digest + owner, b"")
            journal.put(USED_PROMPTS, owner + SEPARATOR + digest, b"")
    journal.add((PROMPT, key, pieces, frame))


@lru_cache(64)
def _frame(
    model: str, system: str, tools: bytes, others: bytes, salt: bytes
) -> tuple[list[JsonOrDigest], dict[bytes, bytes]]:
    texts = _json(system), tools, others
    frame = [model, *(_refer_to(text, salt) for text in texts)]
    return frame, {digest: text for digest, text in zip(frame[1:], texts, strict=True) if type(digest) is bytes}


def _json(value: object) -> bytes:
    try:
        return encode(value)
    except (TypeError, ValueError, RecursionError):
        return to_json(value, "the prompt")


def _digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:_DIGEST_BYTES]


def _refer_to(text: bytes, salt: bytes = b"") -> JsonOrDigest:
    return text.decode() if len(text) <= _SHORT else _digest(salt + text)


def _piece(journal: Journal, located: object) -> Json:
    if type(located) is range:
        return [located.start, located.stop]
    piece = _refer_to(text := _json(located))
    if type(piece) is bytes and piece not in journal.conversation.texts:
        journal.add((TEXT, piece, text))
    return piece


def _fold_up(journal: Journal, pieces: list[Json]) -> list[Json]:
    """Middleware may rewrite every message. Only the pieces that follow an earlier call's are stored."""
    if len(pieces) <= _FEW_PIECES:
        return pieces
    digest, known = b"", 0
    start: list[Json] = []
    for count, piece in enumerate(pieces[:-1], 1):  # The last may be a range that is still growing.
        if (digest := _digest(digest + pack(piece))) in journal.conversation.texts:
            start, known = [{"pieces": digest}], count
    if known < len(pieces) - 1:
        journal.add((TEXT, digest, start + pieces[known:-1]))
    return [{"pieces": digest}, pieces[-1]]


def shared_texts(frames: Iterable[list[JsonOrDigest] | None]) -> set[bytes]:
    return {text for frame in frames for text in frame or () if type(text) is bytes}


async def load(store: Store, digest: bytes) -> bytes | None:
    row = await store.get(PROMPTS, digest)
    return None if row is None else row[STAMP_BYTES:]


def rebuild(attempt: Attempt, history: History, texts: Mapping[bytes, Any]) -> JsonObject | None:
    """The prompt, which shares its messages with the history. What the store lacks of it is `None`."""
    if attempt.pieces is None or attempt.frame is None:
        return None

    def read(text: JsonOrDigest) -> Json:
        found = text if type(text) is str else texts.get(text)  # type: ignore[arg-type]
        return None if found is None else decode(found)

    system, tools, others = map(read, attempt.frame[1:])
    messages: list[Json] = []
    for piece in _unfolded(attempt.pieces, texts):
        messages += history.seen(*piece) if isinstance(piece, list | tuple) else [read(piece)]
    return {"system": system, "messages": messages, "tools": tools, **(others or {})}


def _unfolded(pieces: list[Any], texts: Mapping[bytes, Any]) -> Iterator[Any]:
    parts = []
    while pieces and type(pieces[0]) is dict:
        parts.append(pieces[1:])
        pieces = texts[pieces[0]["pieces"]]
    for part in (pieces, *reversed(parts)):
        yield from part


async def release(store: Store, name: str) -> None:
    """Erase the texts that only this agent used. Its own rows go last, so that this can be repeated."""
    prefix = name.encode() + SEPARATOR
    digests = [key.removeprefix(prefix) for key, _ in await store.scan_prefix(USED_PROMPTS, prefix)]
    if not digests:
        return
    # Of two last users that are deleted at once, the later then sees that it is the last.
    await store.commit(Change(rows={(PROMPT_USERS, digest + name.encode()): None for digest in digests}))
    while digests:
        unused: dict[Row, bytes | None] = {}
        for digest in digests:
            row = await store.get(PROMPTS, digest)
            if not await store.scan(PROMPT_USERS, digest, after_prefix(digest), 1):
                unused[PROMPTS, digest] = row
        rows = dict.fromkeys([*unused, *((USED_PROMPTS, prefix + digest) for digest in digests)])
        with suppress(Conflict):
            return await store.commit(Change(rows=rows, expect=unused))
