"""`greenroom chat`: talk to an agent in the terminal."""

from __future__ import annotations

import argparse
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from greenroom.agent import Agent
from greenroom.cli.commands import enable_line_editing, show_commands
from greenroom.cli.piped import PipedLines
from greenroom.cli.references import import_reference
from greenroom.cli.storage import DEFAULT_AGENT, add_store_argument, open_runtime
from greenroom.cli.terminal import as_line, show_question, standard_streams, user_name
from greenroom.cli.transcript import Transcript
from greenroom.protocol.errors import AgentNotFound, Error, LimitExceeded, UsageError
from greenroom.protocol.events import Event, StatusEvent
from greenroom.protocol.replies import Question
from greenroom.runtime import Runtime

_POLL_SECONDS = 0.05
_FOLDERS = {"skills": "skills", "prompts": "prompt templates", "extensions": "Python extensions, which are trusted"}


def add_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    parser.add_argument("name", nargs="?", default=DEFAULT_AGENT, help="the conversation (default: %(default)s)")
    parser.add_argument("--model", help="a model string, such as ollama:qwen3 (default: an offline echo)")
    parser.add_argument("--system", help="the system prompt")
    parser.add_argument(
        "--tools",
        action="append",
        default=[],
        metavar="MODULE:FUNCTION",
        help="a function, a tool set, or a list of them; may be repeated",
    )
    for name, what in _FOLDERS.items():
        parser.add_argument(f"--{name}", action="append", metavar="PATH", help=f"a folder of {what}; may be repeated")
    add_store_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    given = {"llm": arguments.model, "system": arguments.system, "tools": _import_tools(arguments.tools) or None}
    given |= {name: getattr(arguments, name) for name in _FOLDERS}
    options = {name: value for name, value in given.items() if value is not None}
    with standard_streams(), open_runtime(arguments.store, create=True) as rt:
        if arguments.model is None:
            _refuse_unfinished(rt, arguments.name)
        return _Chat(rt, arguments.name, options).run()
    return 0


def _import_tools(references: list[str]) -> list[object]:
    tools: list[object] = []
    for reference in references:
        if not all(reference.partition(":")):
            raise UsageError(f"--tools takes MODULE:FUNCTION; got {reference!r}")
        found = import_reference(reference)
        tools += found if isinstance(found, list | tuple) else [found]
    return tools


def _refuse_unfinished(rt: Runtime, name: str) -> None:
    """The echo model must not finish what a real one began."""
    with suppress(AgentNotFound):
        if rt.get(name).status().state in ("thinking", "paused"):
            raise UsageError(f"{name!r} has an unfinished turn. Give the --model and --tools that it began with")


class _Chat:
    """The main thread reads and prints, so that Ctrl-C always reaches it. Other threads wait for the agent."""

    def __init__(self, rt: Runtime, name: str, options: dict[str, object]) -> None:
        self._is_interactive = sys.stdin.isatty()
        self._piped = None if self._is_interactive else PipedLines(sys.stdin)
        self._transcript = Transcript()
        self._inbox: SimpleQueue[Event | None] = SimpleQueue()
        self._has_more_events = False
        self._agent: Agent = rt.spawn(name, subscribers=[self._receive], **options)
        self._commands = self._agent.commands()

    async def _receive(self, event: Event) -> None:
        self._inbox.put(event)
        if isinstance(event, StatusEvent):
            self._has_more_events = event.state == "thinking"

    def run(self) -> int:
        if self._is_interactive:
            enable_line_editing(self._commands)
            count = self._agent.status().message_count
            print(f"{as_line(self._agent.name)}: {count} earlier messages. Ctrl-C cancels a turn, and Ctrl-D leaves.")
            if self._commands:
                print("A lone / lists the commands, and Tab completes them.")
        self._follow(self._wait_for_open_turn)
        with suppress(EOFError):
            while True:
                self._settle_questions()
                message = self._read("> ")
                if message == "/" and self._commands:
                    self._transcript.note(show_commands(self._commands))
                elif message:
                    self._send(message)
        if self._agent.pending():
            self._transcript.fail("the turn is paused. Chat again, or see: greenroom pending")
        return int(self._transcript.failures > 0 and not self._is_interactive)

    def _send(self, message: str) -> None:
        try:
            turn = self._agent.send(message)
        except (UsageError, LimitExceeded) as error:  # Such as a command that lacks an argument.
            self._transcript.fail(str(error))
        else:
            self._follow(turn.result)

    def _read(self, prompt: str) -> str:
        if self._piped is not None:
            self._transcript.flush()
            if not (line := self._piped.readline()):
                raise EOFError
            return line.strip()
        try:
            return input(prompt).strip()
        except (EOFError, KeyboardInterrupt):
            print()
            raise

    def _wait_for_open_turn(self) -> None:
        while self._agent.status().state == "thinking" or self._has_more_events:
            time.sleep(_POLL_SECONDS)

    def _settle_questions(self) -> None:
        while questions := self._agent.pending():
            try:
                answer = self._ask(questions[0])
            except KeyboardInterrupt:
                if not self._is_interactive:
                    raise
                answer = self._agent.cancel
            self._follow(answer)

    def _ask(self, question: Question) -> Callable[[], object]:
        agent, by = self._agent, user_name()
        self._transcript.note(f"?? {show_question(question)}")
        if question.kind == "input":
            return partial(agent.resume, question.id, self._read("Answer: "), by=by)
        while True:
            answer = self._read("Allow it? [y/n] ").lower()
            if answer in ("y", "yes", "n", "no"):
                return partial(agent.approve if answer[0] == "y" else agent.deny, question.id, by=by)
            if not self._is_interactive:  # The line was written without knowing of the question.
                raise EOFError

    def _follow(self, wait: Callable[[], object]) -> None:
        """Show the agent's events until `wait` returns. Ctrl-C cancels the turn, and a second one leaves."""
        failures = self._transcript.failures
        waiting: Future[object] = Future()
        threading.Thread(target=self._report, args=(wait, waiting), daemon=True).start()
        try:
            self._show_events(waiting)
        except KeyboardInterrupt:
            self._transcript.interrupt()
            self._agent.cancel()
            self._show_events(waiting)
            if not self._is_interactive:
                raise
        try:
            waiting.result()
        except Error as error:
            if failures == self._transcript.failures:  # Otherwise an event has said it.
                self._transcript.fail(str(error))

    def _report(self, wait: Callable[[], object], waiting: Future[object]) -> None:
        try:
            waiting.set_result(wait())
        except Exception as error:
            waiting.set_exception(error)
        self._inbox.put(None)

    def _show_events(self, waiting: Future[object]) -> None:
        while not (waiting.done() and self._inbox.empty()):
            with suppress(Empty):  # A wait with no end can miss Ctrl-C.
                if event := self._inbox.get(timeout=_POLL_SECONDS):
                    self._transcript.show(event)
            if self._inbox.empty():
                self._transcript.flush()
