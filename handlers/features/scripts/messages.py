"""Messages on their way to and from a user's script. Providers' opaque fields never cross, either way."""

from __future__ import annotations

from greenroom.handlers.effect import TurnView
from greenroom.protocol.conversation.content import size_of
from greenroom.protocol.conversation.messages import Message, is_identifier, to_body
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.errors import LimitExceeded, ScriptError, UsageError
from greenroom.protocol.limits import MB, over

_SHOWN_MARKS = ("ends_turn", "correction", "stop", "cancelled", "excluded")


def show(message: Message) -> JsonObject:
    shown = {"id": message.id, **without_native(message.body), "timestamp": message.timestamp}
    if message.marks:
        shown.update((name, message.marks[name]) for name in _SHOWN_MARKS if name in message.marks)
    return shown


def without_native(body: JsonObject) -> JsonObject:
    plain = {name: value for name, value in body.items() if name != "native"}
    if "tool_calls" in plain:
        plain["tool_calls"] = [without_native(call) for call in plain["tool_calls"]]
    return plain


def read_message(turn: TurnView, given: Json) -> tuple[JsonObject, JsonObject | None]:
    """The body and marks of a message that a script has written or changed."""
    try:
        body = without_native(to_body(given))
    except UsageError as error:
        raise ScriptError(f"host.append: {error}") from None
    limit = turn.options.limits.message_mb
    if over(size_of(body["content"]), limit, MB):
        raise LimitExceeded(f"the script's message is over Limits.message_mb={limit}")
    calls = body.get("tool_calls", ())
    if len({call["id"] for call in calls if is_identifier(call["id"])}) < len(calls):
        raise ScriptError("host.append: each tool call needs an id of its own, of 1 to 64 letters, digits, _ or -")
    faults = {}
    for call in calls:
        original = turn.calls.get(call["id"])
        if original is None:
            continue
        if original["name"] != call["name"]:  # Otherwise an approval for one tool could be spent on another.
            raise ScriptError(f"host.append: the id {call['id']!r} belongs to a call of {original['name']!r}")
        if original["arguments"] == call["arguments"]:
            call.update((name, original[name]) for name in ("arguments", "native") if name in original)
            if "fault" in original:
                faults[call["id"]] = original["fault"]
    marks: JsonObject = {"faults": faults} if faults else {}
    if given.get("stop") in ("length", "refusal"):  # A reply that the script has reworded is still not whole.
        marks["stop"] = given["stop"]
    return body, marks or None
