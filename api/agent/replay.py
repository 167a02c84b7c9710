"""Answering again, and recording a conversation for a replay."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic

from greenroom.actors.agent.address import AgentAddress
from greenroom.actors.agent.messages import Submit
from greenroom.agent.conversation import check_message_id
from greenroom.agent.handle import Handle, checked
from greenroom.faces import blocking
from greenroom.handlers.concurrency.waiting import off_loop
from greenroom.handlers.configuring import changed, read_ahead
from greenroom.handlers.invocation import check_seconds
from greenroom.handlers.options import check_window, expect
from greenroom.protocol.errors import UsageError
from greenroom.protocol.generics import OutputT
from greenroom.protocol.replies import Reply
from greenroom.turn import await_reply

_OF_THE_CONVERSATION = ("history", "subscribers", "schedules", "signals")


class AsyncReplaying(Handle, Generic[OutputT]):
    async def regenerate(
        self, at: str | None = None, *, timeout: float | None = None, **options: Any
    ) -> Reply[OutputT]:
        """Answer again, on a new branch. A call that the old turn made gets its recorded result, and does not run.

        A different call to a tool that the old turn ran needs approval, unless the tool is `idempotent`.

        Args:
            at: The id of a user's message, of a tool's result to go on after, or of a reply to replace. The default
                is the last user's message. A script or a graph cannot start after a tool's result.
            timeout: As for `chat`.
            **options: Those of `chat` and of `spawn`, such as `llm` and `system`, for this turn alone. A model string
                and a system prompt's text are stored with the turn. Any other option of `spawn` is not, so if the turn
                goes on in another process, it fails with `RecoveryError`.
        """
        check_seconds("timeout", timeout)
        return await await_reply(self._actor, await regenerate_request(self._actor, at, **options), timeout)

    async def record(self, *, redact: Callable[[str], str] | None = None) -> str:
        """The finished turns, with their prompts, calls, results and decisions, as text for `greenroom.replay`.

        Args:
            redact: Takes each text that a person, a model or a tool gave, and returns what to write instead.
        """
        from greenroom.actors.features.replay import recording

        expect("redact", redact, Callable | None, "a function of a text")
        text = await self._actor.perform(recording.record)
        return text if redact is None else await off_loop(partial(recording.redacted, text, redact))


class Replaying(Handle, Generic[OutputT]):
    if TYPE_CHECKING:  # `blocking` cannot carry the type of the output.

        def regenerate(self, at: str | None = None, *, timeout: float | None = None, **options: Any) -> Reply[OutputT]:
            """Answer again, on a new branch."""

    else:
        regenerate = blocking(AsyncReplaying.regenerate)
    record = blocking(AsyncReplaying.record)


async def regenerate_request(
    actor: AgentAddress, at: str | None, /, *, key: str | None = None, context: object = None, **options: Any
) -> Submit:
    """The request of `regenerate`, to send or to stream."""
    from greenroom.actors.features.regeneration.planning import plan
    from greenroom.handlers.features.overrides import Attachment, known_output, read_overrides

    actor.require_code()
    actor.check_wait()
    options = {name: value for name, value in options.items() if value is not None}
    window = check_window(options.pop("window")) if "window" in options else None
    own, attachment = read_overrides(actor.options, *_take_turn_settings(options))
    stored = {"system": options.pop("system")} if isinstance(options.get("system"), str) else {}
    if unfit := [name for name in _OF_THE_CONVERSATION if name in options]:
        raise UsageError(f"{unfit[0]} is not for one turn; give it to configure")
    wanted = changed(actor.options, await read_ahead(stored | options))
    if wanted.program != actor.options.program:
        raise UsageError("these options change the agent's script, which one turn cannot; give them to configure")

    given, settings, added = await actor.perform(plan, check_message_id(at), wanted.middleware.holds_input)
    if "continues" in settings["again"] and not {"script", "graph"}.isdisjoint(wanted.given):
        raise UsageError("a script or a graph cannot begin in the middle; regenerate from the user's message")
    own |= ({"system": wanted.given["system"]} if stored else {}) | ({"live": [*options]} if options else {})
    replaced = {*options, "live", "history"}
    overrides = {name: value for name, value in settings.get("overrides", {}).items() if name not in replaced} | own
    if "deps" in overrides and "deps" not in own and "deps" not in wanted.given:
        raise UsageError("the old turn was given a deps object, which is never stored; give it to regenerate too")
    if "output" in overrides and "output" not in own:
        attachment = (attachment or Attachment())._replace(output=known_output(overrides["output"]))
    window = next((each for each in (window, settings.get("window"), wanted.window) if each is not None), None)
    settings |= {"overrides": overrides or None, "window": None if window is None else window + added}
    settings |= {name: value for name, value in checked(key, context).items() if value is not None}
    request = actor.new_submit(given, **settings)
    request.waiter.attachment = (attachment or Attachment())._replace(options=options) if options else attachment
    return request


def _take_turn_settings(options: dict[str, Any]) -> list[Any]:
    """`deps`, `output`, `llm` and `tools`, where they have the form that `chat` takes."""
    tools = options.get("tools")
    is_for_chat = {
        "deps": not callable(options.get("deps")),
        "output": True,
        "llm": isinstance(options.get("llm"), str),
        "tools": isinstance(tools, list | tuple) and all(isinstance(name, str) for name in tools),
    }
    return [options.pop(name, None) if is_taken else None for name, is_taken in is_for_chat.items()]
