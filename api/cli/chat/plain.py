"""The chat line by line: for pipes, and for a terminal that cannot show the full one."""

from __future__ import annotations

import asyncio
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from importlib import import_module
from queue import Empty

from greenroom.cli.chat.commands import built_in, completions, own_entries, show_entries
from greenroom.cli.chat.forms import YES_OR_NO, is_yes_or_no, line_value
from greenroom.cli.chat.session import GO_ON, ChatSession, is_round_limit
from greenroom.cli.chat.transcript import PlainTranscript
from greenroom.cli.piped import PipedLines
from greenroom.cli.terminal import as_line, show_question, user_name
from greenroom.protocol.errors import Error, LimitExceeded, UsageError
from greenroom.protocol.replies import Question

_POLL_SECONDS = 0.05


class PlainChat:
    """The main thread reads and prints, so that Ctrl-C always reaches it. Other threads wait for the agent."""

    def __init__(self, session: ChatSession) -> None:
        self._is_interactive = sys.stdin.isatty()
        self._piped = None if self._is_interactive else PipedLines(sys.stdin)
        self._transcript = PlainTranscript()
        self._session, self._agent, self._inbox = session, session.agent, session.inbox.events
        self._is_at_round_limit = False

    def run(self) -> int:
        if self._is_interactive:
            _enable_line_editing(self._session)
            count = self._agent.status().message_count
            print(f"{as_line(self._agent.name)}: {count} earlier messages. Ctrl-C cancels a turn, and Ctrl-D leaves.")
            print("/help lists the commands, and Tab completes them.")
        self._follow(self._wait_for_open_turn)
        with suppress(EOFError):
            while not self._session.has_ended:
                self._settle_questions()
                self._take(self._next_message())
        if self._agent.pending():
            self._transcript.fail("the turn is paused. Chat again, or see: greenroom pending")
        return int(self._transcript.failures > 0 and not self._is_interactive)

    def _next_message(self) -> str:
        asks, self._is_at_round_limit = self._is_at_round_limit and self._is_interactive, False
        return GO_ON if asks and self._confirm("Go on? [y/n] ") else self._read("> ")

    def _take(self, message: str) -> None:
        if message == "/" and self._session.commands:
            self._transcript.note(show_entries(own_entries(self._session)))
        elif command := built_in(self._session, message):
            if text := self._follow(partial(asyncio.run, command)):
                self._transcript.note(str(text))
        elif message:
            self._send(message)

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
        while self._agent.status().state == "thinking" or self._session.inbox.expects_more:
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
        if is_yes_or_no(question):
            return partial(agent.approve if self._confirm("Allow it? [y/n] ") else agent.deny, question.id, by=by)
        return partial(agent.resume, question.id, line_value(question, self._read("Answer: ")), by=by)

    def _confirm(self, prompt: str) -> bool:
        while (answer := self._read(prompt).lower()) not in YES_OR_NO:
            if not self._is_interactive:  # The line was written without knowing of the question.
                raise EOFError
        return YES_OR_NO[answer]

    def _follow(self, wait: Callable[[], object]) -> object:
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
            return waiting.result()
        except Error as error:
            if failures == self._transcript.failures:  # Otherwise an event has said it.
                self._transcript.fail(str(error))
            return None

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
                    self._is_at_round_limit |= is_round_limit(event)
            if self._inbox.empty():
                self._transcript.flush()


def _enable_line_editing(session: ChatSession) -> None:
    """Give `input` line editing, with Tab to complete a command."""
    try:
        readline = import_module("readline")
    except ImportError:  # Windows has line editing of its own, without completion.
        return

    def complete(line: str, index: int) -> str | None:
        matches = completions(session, line)
        return f"/{matches[index].name} " if index < len(matches) else None

    readline.set_completer_delims("")
    readline.set_completer(complete)
    readline.parse_and_bind("bind ^I rl_complete" if "libedit" in (readline.__doc__ or "") else "tab: complete")
