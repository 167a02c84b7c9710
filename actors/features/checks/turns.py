"""Holding what an open turn has yet to finish against the options that it would go on with. None of it runs."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from typing import Any, cast

from greenroom.actors.features.children import ASKED
from greenroom.actors.features.timeline.calls import is_effect, node_names
from greenroom.actors.journal.journal import Journal
from greenroom.actors.journal.records import AGENTS
from greenroom.actors.journal.turn_log import Request, TurnLog
from greenroom.actors.runtime.registry import Registry
from greenroom.actors.turn.view import OpenTurn
from greenroom.handlers.effect import Held, TurnView
from greenroom.handlers.features.triggers.schedule import TOOL_TURN
from greenroom.handlers.features.triggers.signal import SIGNAL_TURN, find_signal
from greenroom.handlers.inheritance import with_defaults_from
from greenroom.handlers.invocation import RUNNING
from greenroom.handlers.models.echo import echo_refusal
from greenroom.handlers.options import Options
from greenroom.handlers.playback import OUTSIDE
from greenroom.handlers.tools.call import CALL, FORWARDED
from greenroom.handlers.tools.tool import Tool
from greenroom.handlers.tools.toolbox import sets_down
from greenroom.protocol.errors import Error, StoreError
from greenroom.protocol.names import definition_of


async def obstacles_in(registry: Registry, name: str, options: Options | None) -> list[str]:
    ports = registry.ports
    journal = Journal(name, ports.store.durable)
    try:
        await journal.catch_up(ports.store)
    except StoreError as error:
        await ports.store.get(AGENTS, b"")  # If the whole store is away, that is no fault of this conversation's.
        return [str(error)]
    log, queue = journal.conversation.turn, journal.conversation.queue
    if log is None and not queue:
        return []
    if options is None:
        return ["it has unfinished work, and no agent or kind of that name is defined"]
    found = [reason for request in queue.values() for reason in _of_request(request, options, False)]
    if log is not None:
        # Tool sets list their tools for a turn. This one is never started, and its journal is never written.
        turn = OpenTurn(journal, ports, lambda _message: None, lambda: 0, options, None)
        found += _of_request(log.request, options, True)
        try:
            found += [reason async for reason in _of_turn(registry, turn)]
        except Error as error:
            found.append(str(error))
    return found


def _of_request(request: Request, options: Options, has_begun: bool) -> Iterator[str]:
    """A turn that has begun keeps its script."""
    function, given = request.function, request.input
    if "deps" in (request.overrides or ()) and "deps" not in options.given:
        yield "a turn was given a deps object, which is never stored, and the agent has no deps function"
    for name in (request.overrides or {}).get("live", ()):
        yield f"a turn was given {name}, which is never stored"
    if function == SIGNAL_TURN:
        try:
            if find_signal(options, given[0]).to_request(given[1])[0] != SIGNAL_TURN:
                yield f"the signal {given[0]!r} was accepted for a Python handler, which is gone"
        except Error as error:
            yield str(error)
    elif function == TOOL_TURN:
        if "trigger" not in options.effects:
            yield f"a schedule's call of {given[0]!r} needs the option schedules"
    elif function == "/":
        commands = options.exports.get("commands")
        if commands is None or given[0] not in {each.name for each in commands.listed()}:
            yield f"the command /{given[0]} is gone"
    elif function == "/prompt":
        if given[0] not in getattr(options.exports.get("prompts"), "servers", ()):
            yield f"the command /{given[0]}:{given[1]} is gone"
    elif not has_begun and "script" not in options.given:
        known = ("chat", "compact", "invoke") if "plan" in options.exports else ("chat", "compact")
        if function not in known:
            yield f"a call of {function!r} waits, and the agent has no script or graph for it"


async def _of_turn(registry: Registry, turn: OpenTurn) -> AsyncIterator[str]:
    log, options = turn.log, turn.options
    if log.script != options.program.digest:
        await turn.ports.scripts.load(log.script)
    if options.llm.is_echo and not options.children and "plan" not in options.exports and turn.durable:
        refusal = (
            None if "llm" in (log.request.overrides or ()) else echo_refusal(turn.agent, turn.history, options.program)
        )
        if refusal is not None:
            yield str(refusal)
    nodes = node_names(log)
    for reason in _of_graph(log, nodes, options):
        yield reason
    for key, notes in log.notes.items():
        if not is_effect(key) or key in log.results or _has_ended_around(key, log):
            continue
        if CALL in notes and (problem := await _of_call(turn, key)):
            yield problem
        if "handler" in notes and (problem := _of_handler(notes, options)):
            yield problem
        if ASKED in notes:
            async for reason in _of_request_to(registry, turn, key, nodes.get(key)):
                yield reason


def _has_ended_around(key: str, log: TurnLog) -> bool:
    outer = key.rpartition(".")[0]
    return bool(outer) and (outer in log.results or _has_ended_around(outer, log))


def _of_graph(log: TurnLog, nodes: dict[str, str], options: Options) -> Iterator[str]:
    if nodes and "plan" not in options.exports:
        yield "its turn runs a graph, and the agent has none"
        return
    for scope, checkpoints in log.checkpoints.items():
        if _has_ended_around(f"{scope}0", log):
            continue
        for offset in range(1, len(checkpoints[-1].value["tasks"]) + 1):
            path = nodes[key := f"{scope}{checkpoints[-1].number + offset}"]
            plan, name = _plan_around(path, options)
            if isinstance(result := log.results.get(key), Held):
                if result.shown.get("routes", 0) > len(plan.routes.get(name, ()) if plan else ()):
                    yield f"the route from {path!r} is gone"
                following = (*result.shown.get("next", ()), *result.shown.get("sends", ()))
                yield from (f"the node {each!r} is gone" for each in following if not plan or each not in plan.nodes)
            elif plan is None or name not in plan.exits:
                yield f"the node {path!r} is gone"


def _plan_around(path: str, options: Options) -> tuple[Any, str]:
    """The graph or subgraph that a node is in, if that is still there, and its name there."""
    plan = options.exports.get("plan")
    while plan is not None and path not in plan.exits and "/" in path:
        outer, _, path = path.partition("/")
        plan = plan.nodes[outer].subgraph if outer in plan.nodes else None
    return plan, path


async def _tool_of(turn: OpenTurn, key: str, name: str | None = None) -> Tool | None:
    """A call inside another is to one of that one's tools, if it has its own, and otherwise to the agent's."""
    view = cast(TurnView, turn)
    options = turn.options.options_for(view) if turn.options.options_for else turn.options
    outer = await _tool_of(turn, around) if CALL in turn.log.notes.get(around := key.rpartition(".")[0], ()) else None
    toolbox = next(
        (each for each in (outer.reaches() if outer else ()) if not isinstance(each, Options)), options.tools
    )
    name = name or turn.log.notes[key][CALL][0]
    try:
        tool: Tool | None = (await toolbox.gather(view)).find(name)
    except Exception as error:
        cause = type(error.__cause__ or error).__name__
        raise Error(f"the call of {name!r} cannot be checked: listing the tools raised {cause}") from error
    if tool is None and sets_down(toolbox.sets, view):
        raise Error(f"the call of {name!r} cannot be checked, because a server of tools cannot be reached")
    return tool


async def _of_call(turn: OpenTurn, key: str) -> str | None:
    notes, tool = turn.log.notes[key], await _tool_of(turn, key)
    name, call_id, fingerprint = notes[CALL]
    if FORWARDED in notes and call_id and not await _tool_of(turn, key, through := turn.log.calls[call_id]["name"]):
        name, tool = through, None
    if fingerprint == (tool and tool.fingerprint):
        return None
    if notes.get(RUNNING) and not (tool and tool.policy.idempotent) and not _has_question_within(key, turn.log):
        return None  # The model is told that its outcome is unknown, as after any restart.
    return f"the tool {name!r} {'has changed its parameters' if tool else 'is gone'}, and an open turn has called it"


def _has_question_within(key: str, log: TurnLog) -> bool:
    return log.questions is not None and (ASKED in log.notes[key] or f"{key}." in log.steps)


def _of_handler(notes: dict[str, Any], options: Options) -> str | None:
    """The first format has only the handler's parameters."""
    signatures = getattr(options.given.get("handlers"), "signatures", {})
    if OUTSIDE not in notes:
        return None if any(each.names == notes["handler"] for each in signatures.values()) else "a handler is gone"
    if (name := notes[OUTSIDE][1]) not in signatures:
        return f"the handler {name!r} is gone"
    return None if signatures[name].names == notes["handler"] else f"the handler {name!r} has changed its parameters"


async def _of_request_to(registry: Registry, turn: OpenTurn, key: str, node: str | None) -> AsyncIterator[str]:
    """A child is checked with the options that its asker would give it."""
    name, _, is_child = turn.log.notes[key][ASKED]
    if not is_child:
        if registry.options_of(name) is None:
            yield f"it waits for the agent {name!r}, which is not defined"
        return
    role, caller = definition_of(name), key if CALL in turn.log.notes[key] else key.rpartition(".")[0]
    if node is not None:
        plan, own = _plan_around(node, turn.options)
        candidates = plan.nodes[own].children if plan and own in plan.nodes else ()
    elif CALL in turn.log.notes.get(caller, ()):
        candidates = tool.reaches() if (tool := await _tool_of(turn, caller)) else ()
    elif not (candidates := [each for each in turn.options.children if each.role == role]):
        yield f"it waits for the member {role!r}, which is gone"
    if (options := next((each for each in candidates if isinstance(each, Options)), None)) is not None:
        for reason in await obstacles_in(registry, name, with_defaults_from(turn.options, options)):
            yield f"in its sub-agent {role}, {reason}"
