"""Messages as text, and text cut to a size in bytes of UTF-8."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from greenroom.protocol.conversation.content import text_of
from greenroom.protocol.conversation.history import text_size
from greenroom.protocol.data import JsonObject, encode

_GAP = "\n[… left out to fit the context window …]\n"


def transcript(bodies: Iterable[JsonObject]) -> str:
    """Plain text, so that any model takes it, with no tools declared, and it can be split anywhere."""
    return "".join(f"{line}\n" for body in bodies for line in _lines(body))


def _lines(body: JsonObject) -> Iterator[str]:
    speaker, content = body["role"], body["content"]
    if speaker == "tool":
        speaker = f"{'error' if body.get('is_error') else 'result'} of {body['tool_call_id']}"
    if not isinstance(content, str):
        content = "\n".join(part.get("text", f"[{part['type']}]") for part in content)
    if content or "tool_calls" not in body:
        yield f"{speaker}: {content}"
    for call in body.get("tool_calls", ()):
        yield f"call {call['id']}: {call['name']}({encode(call['arguments']).decode()})"


def piece(text: str, start: int, size: int) -> str:
    """As much of `text[start:]` as fits."""
    return text[start : start + size].encode()[:size].decode(errors="ignore")


def shorten(text: str, size: int) -> str:
    """The text, or if it does not fit, its two ends."""
    if text_size(text) <= size:
        return text
    half = max(1, (size - text_size(_GAP)) // 2)
    return piece(text, 0, half) + _GAP + text[-half:].encode()[-half:].decode(errors="ignore")


def share_out(sizes: dict[str, int], room: int) -> dict[str, int]:
    """The sizes to cut things to, so that they share the room. Small ones stay whole, and leave the others the rest."""
    shares = {}
    for done, name in enumerate(sorted(sizes, key=sizes.__getitem__)):
        share = room // (len(sizes) - done)
        if sizes[name] > share:
            shares[name] = share
        room -= min(share, sizes[name])
    return shares


def without_result(result: JsonObject, can_read: bool) -> JsonObject:
    """A note in the result's place. It must not tempt the model to repeat a call that has had its effect."""
    how = f' Read it with read_result(call_id="{result["tool_call_id"]}", offset=0).' if can_read else ""
    return result | {"content": f"[The call has ended. Its result is left out to save room.{how}]"}


def shorten_result(result: JsonObject, size: int) -> JsonObject:
    content = result["content"]
    return result | {"content": shorten(content if isinstance(content, str) else text_of(content) + _GAP, size)}
