"""One request to a server, with the questions that the server asks on the way. No tool call is sent twice."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import httpx2
from mcp import Client, MCPError, types
from mcp.client.oauth import OAuthError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from greenroom.handlers.effect import Effect
from greenroom.handlers.features.mcp.calls import HOLD_SECONDS, Elicitation
from greenroom.handlers.features.mcp.connection import McpConnection
from greenroom.handlers.features.mcp.servers import Server
from greenroom.handlers.invocation import RUNNING, invoke, unknown_outcome
from greenroom.handlers.schema import Invalid, Schema, Untrusted
from greenroom.protocol.data import Json, JsonObject, to_plain
from greenroom.protocol.errors import ToolError, UsageError

_MAX_ROUNDS = 50
_POLL_SECONDS = 0.25
_SENT = "mcp sent"
"""The note that numbers the last round to have been sent."""
# The SDK also uses these codes for an answer that was cut short or could not be read.
_MAY_HAVE_RUN = (types.INTERNAL_ERROR, types.PARSE_ERROR, types.CONNECTION_CLOSED)


class _NotDelivered(ToolError):
    """The server certainly did not get the request."""


@dataclass
class Exchange:
    """A round ends with the result or with questions. Those are noted, so the next round can follow a pause.

    A newer server ends the request to ask, and takes the answers in another, from any process. An older one keeps its
    request open, and only the process that holds it can answer.
    """

    effect: Effect
    connection: McpConnection
    request: Callable[..., Awaitable[Any]]
    """Takes the client, and the SDK's keywords for a request that may need input."""
    seconds: float | None
    is_offered: Callable[[], bool] = lambda: True
    repeatable: bool = False
    """Whether a round that a crash cut off may be sent again, since the request only reads."""

    async def run(self) -> Any:
        effect = self.effect
        asked: JsonObject = {}
        answers: dict[str, types.ElicitResult] = {}
        for number in range(_MAX_ROUNDS):
            name = f"mcp round {number}"
            if name not in effect.notes:
                if effect.notes.get(RUNNING) and effect.notes.get(_SENT, 0) >= number and not self.repeatable:
                    raise unknown_outcome("was cut off")
                result = await self._round(number, asked, answers)
                if not isinstance(result, Elicitation | types.InputRequiredResult):
                    return result
                effect.note(name, to_plain(_to_note(result, self.connection.server), "the server's question"))
                if name not in effect.notes:  # The turn has stopped, and the cancel is on its way.
                    raise asyncio.CancelledError
            asked = effect.notes[name]
            seconds = HOLD_SECONDS if asked["held"] else None
            answers = {key: await self._ask(f"{name} {key}", form, seconds) for key, form in asked["forms"].items()}
        raise unknown_outcome(f"was given up after the MCP server had asked for more {_MAX_ROUNDS} times")

    async def _round(self, number: int, asked: JsonObject, answers: dict[str, types.ElicitResult]) -> Any:
        if asked.get("held"):
            return await self._invoke(number, partial(self._resume, answers[""]))
        if asked and not answers:  # The server only wants to be asked again.
            await asyncio.sleep(_POLL_SECONDS)
        given = {"input_responses": answers or None, "request_state": asked.get("state"), "allow_input_required": True}
        try:
            return await self._attempt(number, given)
        except _NotDelivered:
            return await self._attempt(number, given)

    async def _attempt(self, number: int, given: dict[str, Any]) -> Any:
        outcome = "The tool stopped at its question." if number else "The tool did not run."
        outcome = "Try again." if self.repeatable else outcome
        try:
            # The model can call again, but a person's approval or answer would be used up.
            client = await self.connection.client(patient=number > 0 or "approval" in self.effect.notes)
        except ToolError as error:
            raise ToolError(f"{error} {outcome}") from None
        if not self.is_offered():
            raise ToolError(f"The server has changed or withdrawn this tool. {outcome}")
        start = self.connection.calls.start
        return await self._invoke(number, lambda: start(self.effect, self._send(client, given, outcome)))

    async def _invoke(self, number: int, function: Callable[[], Awaitable[Any]]) -> Any:
        """`run` has checked that this round is new, which `invoke` cannot tell once there has been an earlier one."""
        if number:
            self.effect.note(_SENT, number)
        return await invoke(self.effect, function, on_loop=True, timeout=self.seconds, idempotent=True)

    async def _resume(self, answer: types.ElicitResult) -> Any:
        if not self.connection.calls.holds(self.effect):
            raise unknown_outcome("was cut off while the MCP server waited for an answer")
        return await self.connection.calls.resume(self.effect, answer)

    async def _send(self, client: Client, given: dict[str, Any], outcome: str) -> Any:
        connection = self.connection
        try:
            return await self.request(client, **given)
        except Exception as error:
            reason = connection.server.explain(error)
            never_connected = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            if never_connected or isinstance(error, SessionNotFoundError):
                connection.drop(client)
                raise _NotDelivered(f"The MCP server cannot be reached: {reason}. {outcome}") from None
            if isinstance(error, OAuthError):
                raise ToolError(f"The MCP server cannot be used: {reason}. {outcome}") from None
            if isinstance(error, ConnectionClosedError):
                cause = connection.problem or reason
                raise unknown_outcome(f"lost its connection to the MCP server ({cause})") from None
            if isinstance(error, MCPError) and error.code not in _MAY_HAVE_RUN:
                raise ToolError(f"The MCP server refused the call: {reason}.") from None
            # A gateway's timeout looks just like this.
            raise unknown_outcome(f"got no usable answer from the MCP server ({reason})") from None

    async def _ask(self, name: str, form: JsonObject, seconds: float | None) -> types.ElicitResult:
        """An answer that does not fit the form is not sent. The question comes again, with what is wrong."""
        effect, payload = self.effect, {"server": self.connection.server.label, **form}
        attempts = count()
        while True:
            _, decision = await effect.turn.ask(effect, f"{name} {next(attempts)}", "input", payload, seconds)
            if decision.verdict not in ("answered", "approved"):
                return types.ElicitResult(action="decline" if decision.verdict == "denied" else "cancel")
            try:
                content = _filled(form["schema"], decision.value) if "schema" in form else None
                return types.ElicitResult(action="accept", content=content)
            except Invalid as error:
                payload = payload | {"problem": str(error)}
            except ValueError:
                payload = payload | {"problem": "each field is text, a number, true, false or a list of text"}


def _to_note(result: Elicitation | types.InputRequiredResult, server: Server) -> JsonObject:
    if isinstance(result, Elicitation):
        return {"held": True, "forms": {"": _to_form(result.params, server)}}
    forms = {}
    for key, request in (result.input_requests or {}).items():
        if not isinstance(request, types.ElicitRequest):
            raise ToolError(f"The tool stopped, since the MCP server needs {request.method}, which is not supported.")
        forms[key] = _to_form(request.params, server)
    return {"held": False, "forms": forms, "state": result.request_state}


def _to_form(params: types.ElicitRequestParams, server: Server) -> JsonObject:
    message = server.censor(params.message)
    if isinstance(params, types.ElicitRequestURLParams):
        return {"message": message, "url": params.url}
    return {"message": message, "schema": params.requested_schema}


def _filled(schema: JsonObject, answer: Json) -> Any:
    """The form's fields: the answer's, over the defaults. A form with one field also takes that field's value."""
    fields = schema.get("properties") or {}
    if answer is not None and not isinstance(answer, dict):
        if len(fields) != 1:
            raise Invalid(f"the answer is an object with the fields: {', '.join(fields)}")
        answer = dict.fromkeys(fields, answer)
    defaults = {name: each["default"] for name, each in fields.items() if isinstance(each, dict) and "default" in each}
    content = defaults | (answer or {})
    try:
        checker = Schema(Untrusted(schema), "the form")
    except UsageError:  # Only the server can judge the answer, then.
        return content
    return checker.validate(content)
