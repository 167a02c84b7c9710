"""The commands that read a store and answer its questions, without the agents' code."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from greenroom.cli.storage import DEFAULT_AGENT, add_store_argument, open_runtime
from greenroom.cli.terminal import as_line, as_text, show_call, show_question, standard_streams, user_name
from greenroom.protocol.data import Json, JsonObject, parse
from greenroom.protocol.errors import QuestionNotFound, UsageError
from greenroom.runtime import Runtime


class _Result(NamedTuple):
    """What `--json` prints, and what a person reads otherwise."""

    data: Json
    lines: Iterable[str]


def add_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    if command == "history":
        parser.add_argument("name", nargs="?", default=DEFAULT_AGENT, help="the conversation (default: %(default)s)")
    if command in ("approve", "deny"):
        parser.add_argument("name", nargs="?", help="the agent that has the question (default: look for it)")
        parser.add_argument("id", help="the question's id, from: greenroom pending")
        parser.add_argument("--by", default=user_name(), help="who decided (default: your user name)")
    if command == "approve":
        answer = parser.add_mutually_exclusive_group()
        answer.add_argument("--arguments", metavar="JSON", help="run the tool with these arguments instead")
        answer.add_argument("--value", metavar="JSON", help="the answer to a question that asks for input")
    if command == "deny":
        parser.add_argument("--reason", help="what the model is told")
    parser.add_argument("--json", action="store_true", help="print one JSON value")
    add_store_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    with open_runtime(arguments.store, create=False) as rt:
        result = _COMMANDS[arguments.command](rt, arguments)
    with standard_streams():
        for line in [json.dumps(result.data)] if arguments.json else result.lines:
            print(line)
    return 0


def _agents(rt: Runtime, arguments: argparse.Namespace) -> _Result:
    summaries = rt.summaries(limit=None)
    rows = [(as_line(summary.name), summary.state) for summary in summaries]
    return _Result([summary.to_dict() for summary in summaries], table(("NAME", "STATE"), rows))


def _history(rt: Runtime, arguments: argparse.Namespace) -> _Result:
    messages = rt.get(arguments.name).history()
    return _Result(messages, (line for message in messages for line in _message_lines(message)))


def _message_lines(message: JsonObject) -> Iterator[str]:
    role, content = message["role"], message["content"]
    if not isinstance(content, str):
        content = " ".join(part["text"] if part["type"] == "text" else f"[{part['type']}]" for part in content)
    if content or not message.get("tool_calls"):
        # Indented, a line of the text cannot pass for another message.
        text = as_text(content).replace("\n", "\n  ")
        yield f"{role}: {text}" + (" [cancelled]" if message.get("cancelled") else "")
    for call in message.get("tool_calls", ()):
        yield f"{role}: -> {show_call(call['name'], call['arguments'])}"


def _pending(rt: Runtime, arguments: argparse.Namespace) -> _Result:
    questions = rt.pending()
    rows = [(as_line(q.id), as_line(q.agent), q.kind, show_question(q)) for q in questions]
    return _Result([question.to_dict() for question in questions], table(("ID", "AGENT", "KIND", "QUESTION"), rows))


def _decide(rt: Runtime, arguments: argparse.Namespace) -> _Result:
    name, question_id, by = arguments.name, arguments.id, arguments.by
    question = next((q for q in rt.pending() if q.id == question_id and name in (None, q.agent)), None)
    if name is None:
        if question is None:
            raise QuestionNotFound(
                f"no open question has the id {question_id!r}. Put its agent's name first to see how it was settled"
            )
        name = question.agent
    agent = rt.get(name)
    if arguments.command == "deny":
        verdict = "denied"
        agent.deny(question_id, arguments.reason, by=by)
    elif arguments.value is not None and question is not None and question.kind == "approval":
        raise UsageError("this question asks for approval, so leave --value out")
    elif arguments.value is not None:
        verdict = "answered"
        agent.resume(question_id, _parse("--value", arguments.value), by=by)
    elif question is not None and question.kind != "approval":
        raise UsageError("this question asks for input, so answer it with --value JSON")
    else:
        verdict = "approved"
        edited = None if arguments.arguments is None else _parse("--arguments", arguments.arguments)
        if arguments.arguments is not None and not isinstance(edited, dict):
            raise UsageError("--arguments is a JSON object")
        agent.approve(question_id, arguments=edited, by=by)
    line = f"{verdict}; the turn goes on in a process that has the code of {as_line(name)}"
    return _Result({"id": question_id, "agent": name, "verdict": verdict, "by": by}, [line])


def _parse(option: str, text: str) -> Json:
    try:
        return parse(text.encode(errors="replace"))
    except ValueError as error:
        raise UsageError(f"{option} is not JSON: {error}") from None


def table(heading: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    for *cells, last in [heading, *rows]:
        yield "  ".join([*map(str.ljust, cells, widths), last])


_COMMANDS: dict[str, Callable[[Runtime, argparse.Namespace], _Result]] = {
    "agents": _agents,
    "history": _history,
    "pending": _pending,
    "approve": _decide,
    "deny": _decide,
}
