"""Typed messages, and the handlers that they are routed to."""

from __future__ import annotations

import dataclasses
import inspect
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from greenroom.handlers.effect import Effect
from greenroom.handlers.features.triggers.naming import check_name
from greenroom.handlers.options import Options
from greenroom.handlers.playback import call_outside
from greenroom.handlers.schema import Invalid, Schema
from greenroom.handlers.services import Agents
from greenroom.handlers.tools.context import ToolContext
from greenroom.handlers.tools.signature import first_hint
from greenroom.handlers.tools.tool import policy_of
from greenroom.handlers.user_function import plain_result, run_function
from greenroom.protocol.data import Json, copy, to_plain
from greenroom.protocol.errors import RecoveryError, ScriptError, UsageError

SIGNAL_TURN = "signal.handler"
"""The function of a turn that runs a Python handler."""


class Signal:
    """A kind of message that an agent accepts, for the option `signals`.

    A signal never withdraws a paused turn's question, and no new message withdraws a signal's. A Python handler has
    `Limits.tool_seconds` to finish. The schema of a script's function cannot name `bytes` or a secret type.

    Args:
        name: What senders call it.
        handler: A function of the data, or the name of a top-level function of the agent's script. A Python
            function with a second required parameter also gets a `ToolContext`.
        schema: A JSON Schema, or any type that Pydantic can validate. The default is the type hint of the
            handler's first parameter. With neither, any JSON is accepted.
    """

    def __init__(self, name: str, handler: Callable[..., Any] | str, *, schema: Any = None) -> None:
        self.name = check_name(name, "a signal's name")
        self.handler = handler
        if schema is None and callable(handler):
            schema = first_hint(handler, f"the handler of the signal {name!r}")
        self._schema = None if schema is None else Schema(schema, f"the schema of the signal {name!r}")
        self._wants_context = callable(handler) and _wants_context(handler, name)
        if not callable(handler) and not (isinstance(handler, str) and handler.replace("$", "_").isidentifier()):
            raise UsageError(f"a signal's handler is a function, or the name of a script's; got {handler!r:.80}")
        if handler == "chat":
            raise UsageError("a signal's handler cannot be chat; write a function that calls host.chat")
        if callable(handler) and policy_of(handler).approval:
            raise UsageError(f"the handler of {name!r} needs approval, which only a tool gets; use interrupt in it")

    def __repr__(self) -> str:
        return f"<Signal {self.name!r}>"

    def check_against(self, options: Options) -> None:
        """Raise if an agent with these options could not handle it."""
        if isinstance(self.handler, str) and "script" not in options.given:
            raise UsageError(f"the signal {self.name!r} goes to the function {self.handler}, but there is no script")

    def to_request(self, data: object) -> tuple[str, list[Json]]:
        """The function and the arguments of the turn that handles this data. Raises if it is not valid."""
        what = f"the data of the signal {self.name!r}"
        plain = _unchanged(data, what)
        validated = self._validate(plain)
        if isinstance(self.handler, str):
            return self.handler, [_unchanged(validated, f"once validated for a script, {what}")]
        return SIGNAL_TURN, [self.name, plain]

    def _validate(self, data: Json) -> Any:
        try:
            return copy(data) if self._schema is None else self._schema.validate(data)
        except Invalid as error:
            raise UsageError(f"the data of the signal {self.name!r} is not valid: {error}") from None


def _unchanged(data: object, what: str) -> Json:
    """The data as JSON. That would turn a secret into asterisks and bytes into base64, so both are refused."""
    from pydantic import BaseModel

    plain, parts = to_plain(data, what), [data]
    seen: dict[int, object] = {}  # A field that JSON leaves out may lead back to its owner.
    while parts:
        part = parts.pop()
        if part is None or isinstance(part, str | int | float) or id(part) in seen:
            continue
        seen[id(part)] = part
        if isinstance(part, bytes | bytearray):
            raise UsageError(f"{what} holds bytes, which JSON cannot; send them as text")
        if hasattr(part, "get_secret_value"):
            raise UsageError(
                f"{what} holds a {type(part).__name__}, and signals are stored; "
                "send a reference to the secret, or if it may be stored, its text"
            )
        if isinstance(part, Mapping):
            parts += [*part, *part.values()]
        elif isinstance(part, list | tuple | set | frozenset | deque | BaseModel):
            parts += part
        elif dataclasses.is_dataclass(part):
            parts += [getattr(part, field.name) for field in dataclasses.fields(part)]
    return plain


def _wants_context(handler: Callable[..., Any], name: str) -> bool:
    try:
        signature = inspect.signature(handler)
    except ValueError:  # Some functions that are written in C have no signature.
        return False
    for arguments in ([None], [None, None]):
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        return len(arguments) == 2
    raise UsageError(f"the handler of the signal {name!r} must take (data) or (data, context)")


def find_signal(options: Options, name: object) -> Signal:
    signals: tuple[Signal, ...] = options.given.get("signals", ())
    for signal in signals:
        if signal.name == name:
            return signal
    accepted = ", ".join(signal.name for signal in signals) or "none"
    raise UsageError(f"the agent has no signal named {name!r:.80}; it accepts {accepted}")


async def run_handler(effect: Effect, name: str, data: Json) -> Json:
    signal = find_signal(effect.options, name)
    handler = signal.handler
    if isinstance(handler, str):
        raise RecoveryError(f"the signal {name!r} was accepted for a Python handler, which is gone")
    signal._validate(data)  # The schema may have changed since the signal was stored.
    run = partial(_run, effect, signal, handler, data)
    return await call_outside(effect, "handler", name, [data], run, policy_of(handler).idempotent)


async def _run(effect: Effect, signal: Signal, handler: Callable[..., Any], data: Json) -> Json:
    name = signal.name
    context = ToolContext(effect, name)
    extra = [context] if signal._wants_context else []
    try:
        blame = f"the handler of the signal {name!r} raised "
        value = await run_function(effect, handler, lambda: [signal._validate(data), *extra], blame)
    finally:
        context.cancelled.set()
    if effect.active:
        effect.turn.working_state.save(effect.turn)
    return await plain_result(effect, handler, value, f"the handler of the signal {name!r} ran, but its result")


async def send_signal(effect: Effect, payload: Json) -> None:
    """`host.signal(agent, name, data)`."""
    match payload:
        case [str(agent), str(name), data]:
            peers = {getattr(peer, "name", peer) for peer in effect.options.given.get("peers", ())}
        case _:
            raise ScriptError(f"host.signal takes an agent's name, a signal's name and data; got {payload!r:.80}")
    if agent not in peers:
        raise ScriptError(f"this agent cannot signal {agent!r:.80}, which is not in its peers")
    send = partial(effect.turn.service(Agents).signal, effect, agent, name, data)
    await call_outside(effect, "signal", f"{agent}.{name}", data, send, False)
