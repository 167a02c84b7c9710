"""The JSON API's routes that look into one conversation, and that manage it."""

from __future__ import annotations

from functools import partial
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace
from starlette.responses import Response

from greenroom.actors.features.branches.tree import Branch
from greenroom.agent import Agent
from greenroom.handlers.concurrency.waiting import off_loop
from greenroom.protocol.data import JsonObject, Record
from greenroom.protocol.names import check_own_name
from greenroom.protocol.replies import Reply
from greenroom.protocol.tasks import Task
from greenroom.server.history import Transcript, read_model_call, read_transcript
from greenroom.server.protocols.agents import Accepted, Cancelled, accepted
from greenroom.server.protocols.content import Name
from greenroom.server.protocols.events import turn_frames
from greenroom.server.service import HttpCaller
from greenroom.server.web.operations import Operation
from greenroom.server.web.responses import event_stream
from greenroom.server.withholding import shown_recording, shows_message


class Chosen(Struct, forbid_unknown_fields=True):
    id: Name


class Regenerate(Struct, forbid_unknown_fields=True):
    at: Name | None = None
    key: Name | None = None
    stream: bool = False


class Recording(Record, frozen=True):
    recording: str
    """Text for `greenroom.replay`."""


class Matches(Record, frozen=True):
    messages: list[JsonObject]


class PromptAndReply(Record, frozen=True):
    prompt: JsonObject
    reply: JsonObject | None
    """It is `None` if the call failed, or has not ended."""


class Branches(Record, frozen=True):
    branches: list[Branch]


class Tasks(Record, frozen=True):
    tasks: list[Task]


class Changed(Record, frozen=True):
    agent: str


async def history(
    caller: HttpCaller, agent: Name, after: str = "", before: str = "", limit: Annotated[int, Meta(ge=1)] | None = None
) -> Transcript:
    """An agent's conversation, or its newest `limit` messages.

    Give an answer's `before` for the page before it, or its `settled` as `after` for all that may have changed since.
    """
    return await read_transcript(await caller.existing(agent), caller.access, after, before, limit)


async def search(
    caller: HttpCaller,
    agent: Name,
    query: Annotated[str, Meta(max_length=1000)],
    limit: Annotated[int, Meta(ge=1, le=100)] = 10,
) -> Matches:
    """The messages that best match the query's words, best first."""
    found = await (await caller.existing(agent)).aio.search(query, limit)
    return Matches([each for each in found if shows_message(caller.access, each)])


async def prompt(caller: HttpCaller, agent: Name, span: Name) -> PromptAndReply:
    """What a model call of the timeline was sent, and what it answered. It needs the grant `inspect`."""
    return PromptAndReply(*await read_model_call(await caller.granted(agent, "inspect"), span))


async def record(caller: HttpCaller, agent: Name) -> Recording:
    """The finished turns, with their prompts, calls and decisions, for `replay`. It needs the grant `inspect`."""
    text = await (await caller.granted(agent, "inspect")).aio.record()
    return Recording(await off_loop(partial(shown_recording, caller.access, text)))


async def regenerate(
    caller: HttpCaller, agent: Name, body: Regenerate, wait: bool = True
) -> Accepted | Reply | Response:
    """Answer the last message, or the message `at`, again on a new branch. It needs the grant `manage`.

    It answers as `chat` does, or with `wait=false` as `send` does.
    """
    run = await caller.regenerate(agent, body.at, body.key)
    if body.stream:
        return event_stream(turn_frames(caller, agent, run))
    return await run.outcome if wait else accepted(run)


async def tasks(caller: HttpCaller, agent: Name) -> Tasks:
    """The background tasks that have not ended, oldest first."""
    return Tasks(await (await caller.existing(agent)).aio.tasks())


async def cancel_task(caller: HttpCaller, agent: Name, body: Chosen) -> Cancelled:
    """Cancel a background task, and say whether it was running. It needs the grant `manage`."""
    return Cancelled(await (await caller.granted(agent, "manage")).aio.cancel_task(body.id))


async def branches(caller: HttpCaller, agent: Name) -> Branches:
    """Every way through the conversation, oldest first. It needs the grant `manage`, and for previews `inspect`."""
    found = await (await caller.granted(agent, "manage")).aio.branches()
    # A branch may end in a system message.
    return Branches(found if "inspect" in caller.access.can else [replace(each, preview="") for each in found])


async def rewind(caller: HttpCaller, agent: Name, body: Chosen) -> Changed:
    """Go on from a branch, or from any message, once earlier turns have ended. It needs the grant `manage`."""
    await (await _managed(caller, agent)).aio.rewind(body.id)
    return Changed(agent)


async def clear(caller: HttpCaller, agent: Name) -> Changed:
    """Start afresh, and keep the old messages as a branch. It needs the grant `manage`."""
    await (await _managed(caller, agent)).aio.clear_history()
    return Changed(agent)


async def delete(caller: HttpCaller, agent: Name) -> Changed:
    """Stop an agent, and erase all that the store has of it. It needs the grant `manage`."""
    await (await _managed(caller, agent)).aio.delete()
    return Changed(agent)


async def _managed(caller: HttpCaller, agent: str) -> Agent:
    """A sub-agent's conversation is for its parent to change."""
    check_own_name(caller.check(agent))
    return await caller.granted(agent, "manage")


OPERATIONS = [
    *(Operation("GET", f"/api/{f.__name__}", f) for f in (history, search, prompt, record, tasks, branches)),
    *(Operation("POST", f"/api/{f.__name__}", f) for f in (regenerate, cancel_task, rewind, clear, delete)),
]
