"""The bottom of the terminal: what is still changing, the input, and the status line. The rest scrolls above it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

from prompt_toolkit import ANSI, Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import (
    AnyContainer,
    BufferControl,
    CompletionsMenu,
    FormattedTextControl,
    HSplit,
    Layout,
    Window,
)
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.widgets import SearchToolbar

from greenroom.cli.chat.commands import completions
from greenroom.cli.chat.session import ChatSession
from greenroom.cli.terminal import as_line


class KeyListener(Protocol):
    """What the editor tells of the keys."""

    def submit(self, text: str) -> bool:
        """Take a line, and say whether to clear it from the input."""

    def cancel(self) -> bool:
        """Cancel the turn, and say whether there was one."""

    def began_typing(self) -> None: ...


class _Commands(Completer):
    def __init__(self, session: ChatSession) -> None:
        self._session = session

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        for name, hint, description in completions(self._session, typed):
            yield Completion(f"/{name} ", -len(typed), as_line(f"/{name} {hint}"), as_line(description))


class Editor:
    def __init__(self, session: ChatSession, chat: KeyListener, history: Iterable[str]) -> None:
        self._chat = chat
        self._above: list[str] = []
        self._status = ""
        self._was_empty = True
        self._buffer = Buffer(
            completer=_Commands(session),
            complete_while_typing=True,
            history=InMemoryHistory(list(history)),
            on_text_changed=self._changed,
        )
        search = SearchToolbar()
        entry = Window(
            BufferControl(self._buffer, search_buffer_control=search.control, preview_search=True),
            get_line_prefix=lambda line, wrap: "  " if line or wrap else [("bold", "> ")],
            wrap_lines=True,
            dont_extend_height=True,
        )
        rows: list[AnyContainer] = [
            # What a shrinking window pushes off its top can never be erased, so this takes half of it at most.
            _text(lambda: "\n".join(self._above[-max(self.app.output.get_size().rows // 2, 3) :])),
            entry,
            search,
            CompletionsMenu(max_height=10),
            _text(lambda: self._status),
        ]
        output = create_output()
        if isinstance(output, Vt100_Output):  # Nothing here needs the cursor's row, and asking costs a round trip.
            output.enable_cpr = False
        self.app: Application[int] = Application(
            Layout(HSplit(rows), entry), key_bindings=self._keys(), output=output, erase_when_done=True
        )

    def width(self) -> int:
        """The last column stays free, since terminals differ in what they do once it is written."""
        return max(self.app.output.get_size().columns - 1, 10)

    def print(self, lines: list[str]) -> None:
        """Unlike `run_in_terminal`, this stays in raw mode, so keys that are typed meanwhile are not echoed."""
        if lines:
            if self.app.is_running:
                self.app.renderer.erase()
                self.app.output.enable_bracketed_paste()
            self.app.output.write_raw("".join(f"{line}\r\n" for line in lines))
            self.app.output.flush()

    def draw(self, above: list[str], status: str) -> None:
        self._above, self._status = above, status
        self.app.invalidate()

    def leave(self, status: int) -> None:
        if self.app.is_running and not self.app.is_done:
            self.app.exit(result=status)

    def _changed(self, buffer: Buffer) -> None:
        if self._was_empty or not buffer.text:
            self._chat.began_typing()
        self._was_empty = not buffer.text

    def _clear(self, remember: bool) -> None:
        self._buffer.reset(append_to_history=remember)
        self._changed(self._buffer)

    def _keys(self) -> KeyBindings:
        keys, buffer = KeyBindings(), self._buffer
        is_typing = has_focus(buffer)

        @keys.add("enter", filter=is_typing)
        def enter(event: KeyPressEvent) -> None:
            if event.key_processor.input_queue:  # More keys came at once, as in a paste that is not marked as one.
                buffer.insert_text("\n")
            elif buffer.document.text_before_cursor.endswith("\\"):
                buffer.delete_before_cursor()
                buffer.insert_text("\n")
            elif self._chat.submit(buffer.text.strip("\n").rstrip()):
                self._clear(remember=len(buffer.text) > 1)

        @keys.add("escape", "enter", filter=is_typing)
        def new_line(event: KeyPressEvent) -> None:
            buffer.insert_text("\n")

        @keys.add("c-c", filter=is_typing)
        @keys.add("<sigint>")
        def interrupt(event: KeyPressEvent) -> None:
            if self._chat.cancel():
                return
            if buffer.text:
                self._clear(remember=True)
            else:
                self.leave(130)

        @keys.add("c-d", filter=is_typing & Condition(lambda: not buffer.text))
        def end(event: KeyPressEvent) -> None:
            self.leave(0)

        @keys.add("c-z")
        def suspend(event: KeyPressEvent) -> None:
            event.app.suspend_to_background()

        return keys


def _text(get: Callable[[], str]) -> Window:
    return Window(FormattedTextControl(lambda: ANSI(get())), dont_extend_height=True)
