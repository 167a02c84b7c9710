"""Joining the keyboard, the agent and the screen. The input stays open throughout, so a turn can be steered."""

from __future__ import annotations

import asyncio
import os
import sys
import time
from collections import deque
from collections.abc import Awaitable, Coroutine
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import Any, TextIO, cast

from greenroom.cli.chat.commands import built_in
from greenroom.cli.chat.session import ChatSession, is_round_limit
from greenroom.cli.screen.editor import Editor
from greenroom.cli.screen.painter import Painter
from greenroom.cli.screen.questions import Answer, QuestionPanel
from greenroom.cli.screen.status import StatusLine
from greenroom.cli.screen.view import View, text_of
from greenroom.cli.terminal import EscapedStream
from greenroom.protocol.errors import Error
from greenroom.protocol.events import Failed, StatusEvent, ToolStart

_FRAME_SECONDS = 0.04
_STATUS_SECONDS = 5
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_HISTORY_MESSAGES = 2_000
_RECAP_MESSAGES = 12
_KEYS = """\
Enter          Send. During a turn, the message steers it
Alt-Enter      Start a new line. So does \\ and then Enter
Up, Ctrl-R     Recall or search your earlier messages
Ctrl-C         Cancel the turn, or clear the input, or leave
Ctrl-D         Leave"""


class _Captured(EscapedStream):
    """Takes what tools and loggers print, from any thread, since that would tear the input apart."""

    def __init__(self, stream: TextIO, texts: deque[str]) -> None:
        super().__init__(stream)
        self._texts = texts

    def write(self, text: str) -> int:
        self._texts.append(text)
        return len(text)


class ScreenChat:
    def __init__(self, session: ChatSession) -> None:
        self._session, self._agent = session, session.agent.aio
        self._history = session.agent.history(limit=_HISTORY_MESSAGES)
        self._editor = Editor(session, self, (text_of(each) for each in self._history if each["role"] == "user"))
        self._painter = Painter(self._editor.width)
        self._view = View(self._painter)
        self._questions = QuestionPanel(session, self._view)
        self._status = StatusLine(session)
        self._printed: deque[str] = deque()
        self._woken, self._status_is_stale = asyncio.Event(), asyncio.Event()
        self._busy_since: float | None = None
        self._must_check = True
        self._answering = 0
        self._draft_is_for: object = None
        """The question that was open when the input was begun."""
        self._reported = ""
        """The last failure that an event told of."""

    def run(self) -> int:
        output, errors = (cast(TextIO, _Captured(stream, self._printed)) for stream in (sys.stdout, sys.stderr))
        with redirect_stdout(output), redirect_stderr(errors):
            return asyncio.run(self._run())

    async def _run(self) -> int:
        loop, inbox = asyncio.get_running_loop(), self._session.inbox

        def notify() -> None:
            if not self._woken.is_set():
                with suppress(RuntimeError):  # The chat has ended.
                    loop.call_soon_threadsafe(self._woken.set)

        inbox.notify = notify
        await self._greet()
        try:
            return await self._editor.app.run_async(self._begin, set_exception_handler=False)
        except EOFError:  # The terminal has gone.
            return 0
        finally:
            self._take_events()
            self._view.end_text()
            if self._busy_since is not None or self._questions.question:
                self._view.note("The turn is unfinished.")
            self._editor.print(self._view.take_final())

    async def _greet(self) -> None:
        status, workspace = await self._agent.status(), self._session.workspace
        place = f" in {_from_home(workspace.root)}" if workspace else ""
        self._view.add(self._painter.prose(f"{self._agent.name}{place}\n/help lists the commands and keys.", "dim"))
        # What has come since the agent started is in the inbox, and must not be shown twice.
        earlier = [each for each in self._history if each["timestamp"] < self._session.inbox.opened]
        recent = earlier[-_RECAP_MESSAGES:]
        recent = recent[max((index for index, each in enumerate(recent) if each["role"] == "user"), default=0) :]
        if recent:
            count = status.message_count - len(self._history) + len(earlier)
            self._view.rule(f"From before: the last {len(recent)} of {count} messages")
            self._view.recap(recent)
            self._view.rule("Going on from here")

    def _begin(self) -> None:
        self._start(self._keep_drawing())
        self._start(self._keep_status())

    def began_typing(self) -> None:
        self._draft_is_for = self._questions.question

    def submit(self, text: str) -> bool:
        self._woken.set()
        line, questions = text.strip(), self._questions
        if command := built_in(self._session, "/help" if line == "/" else line):
            self._view.said(line)
            self._start(self._report(self._show_result(command, with_keys=line in ("/", "/help"))))
        # A message that was begun before the question appeared must not be taken for its answer.
        elif questions.prompt and (not line or self._draft_is_for is questions.question):
            if not line and questions.question is None:
                return True
            try:
                answer = questions.take(line)
            except ValueError:
                self._view.note("That is no answer. To refuse with a reason, start with n. Ctrl-C cancels the turn.")
                return not line
            if answer:
                self._answer(answer)
        elif line:
            self._view.steered(text)
            self._start(self._report(self._agent.steer(text)))
        return True

    def cancel(self) -> bool:
        if self._busy_since is None and not self._questions.prompt and not self._answering:
            return False
        self._questions.close()
        self._answer(self._agent.cancel)
        return True

    def _answer(self, answer: Answer) -> None:
        async def give() -> None:
            await self._report(answer())
            self._answering -= 1

        self._answering += 1
        self._start(give())

    async def _show_result(self, command: Awaitable[str], with_keys: bool) -> None:
        text = await command
        self._take_events()
        if text:
            self._view.note(f"{text}\n\n{_KEYS}" if with_keys else text, "")
        if self._session.has_ended:
            self._editor.leave(0)

    async def _report(self, work: Awaitable[object]) -> None:
        self._reported = ""
        try:
            await work
        except Error as error:
            await asyncio.sleep(_FRAME_SECONDS)
            self._take_events()
            if str(error) != self._reported:
                self._view.note(str(error), "red")
        self._must_check = True
        self._woken.set()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        """An error that nothing handles ends the chat, which is better than a screen that stands still."""

        def ended(task: asyncio.Task[None]) -> None:
            app = self._editor.app
            if not task.cancelled() and (error := task.exception()) and app.is_running and not app.is_done:
                app.exit(exception=error)

        self._editor.app.create_background_task(work).add_done_callback(ended)

    async def _keep_drawing(self) -> None:
        while True:
            self._woken.clear()
            self._take_events()
            if self._must_check:
                self._status_is_stale.set()
            if self._must_check or self._busy_since is None:  # A background task asks without any event.
                self._must_check = False
                await self._check_agent()
            self._draw()
            await asyncio.sleep(_FRAME_SECONDS)
            await _wait(self._woken, 1 if self._busy_since is None else 0.06)

    async def _keep_status(self) -> None:
        while True:
            self._status_is_stale.clear()
            await self._status.refresh()
            self._woken.set()
            await _wait(self._status_is_stale, _STATUS_SECONDS)

    def _take_events(self) -> None:
        events = self._session.inbox.events
        while not events.empty() and (event := events.get()):
            self._view.show(event)
            self._must_check |= isinstance(event, StatusEvent | ToolStart)
            if isinstance(event, Failed):
                self._reported = event.message
            if is_round_limit(event):
                self._questions.ask_to_go_on()
        if printed := "".join(self._printed.popleft() for _ in range(len(self._printed))):
            self._view.add(self._painter.lines(printed.removesuffix("\n"), "dim"))

    async def _check_agent(self) -> None:
        """The agent is asked, since a question may also be answered in another process, or expire."""
        questions = self._questions
        was_answering = self._answering
        is_busy = (await self._agent.status()).state == "thinking"
        pending = [] if is_busy or was_answering else await self._agent.pending()
        self._busy_since = (self._busy_since or time.monotonic()) if is_busy else None
        self._take_events()
        if questions.question and questions.question not in pending and not is_busy:
            questions.close()
            self._view.note("The question was settled elsewhere, or it expired.")
        elif is_busy and questions.question is None:
            questions.close()
        if (
            pending
            and questions.question is None
            and not self._answering
            and (answer := await questions.ask(pending[0]))
        ):
            self._answer(answer)

    def _draw(self) -> None:
        paint = self._painter
        self._editor.print(self._view.take_final())
        if self._questions.prompt:
            above = ["", *paint.lines(self._questions.prompt, "bold yellow")]
        elif self._busy_since is not None:
            seconds = time.monotonic() - self._busy_since
            spinner = (
                f"{_SPINNER[int(seconds * 10) % len(_SPINNER)]} {self._view.activity or 'Working'}, {seconds:.0f} s"
            )
            above = [*self._view.changing(), "", paint.line(f"{spinner} · type to steer · Ctrl-C cancels", "dim")]
        else:
            above = [""]
        self._editor.draw(above, paint.line(self._status.text, "dim"))


def _from_home(path: Path) -> Path:
    home = os.path.expanduser("~")
    return "~" / path.relative_to(home) if path.is_relative_to(home) else path


async def _wait(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
