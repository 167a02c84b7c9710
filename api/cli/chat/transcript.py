"""An agent's events as a chat in the terminal."""

from __future__ import annotations

import sys

from greenroom.cli.terminal import as_line, as_text, show_call, show_value
from greenroom.protocol import events

_PREVIEW = 200


class PlainTranscript:
    def __init__(self) -> None:
        self.failures = 0
        self._streamed: str | None = None
        self._line_is_open = False

    def show(self, event: events.Event) -> None:
        match event:
            case events.Chunk():
                if event.id != self._streamed:
                    self.end_line()
                self._streamed = event.id
                self._write(event.delta)
            case events.Retry():
                self._streamed = None
                self.note(f"[starting again: {as_line(event.reason)}]")
            case events.ToolStart():
                self.note(f"-> {_shorten(show_call(event.name, event.arguments))}")
            case events.ToolUpdate():
                self.note(f".. {as_line(event.name)}: {_shorten(show_value(event.update))}")
            case events.ToolEnd():
                self.note(
                    f"{'!!' if event.is_error else '<-'} {as_line(event.name)}: {_shorten(as_line(event.content))}"
                )
            case events.Done(reply=reply):
                if reply.status == "done" and reply.id != self._streamed:
                    self.end_line()
                    self._write(reply.content)
                self.end_line()
                if reply.status == "cancelled":
                    self.note("[cancelled]")
                elif reply.stop:
                    self.fail(f"the reply is not whole: the model stopped with {reply.stop!r}")
            case events.Failed():
                self.fail(event.message)

    def note(self, line: str) -> None:
        self.end_line()
        print(line, flush=True)

    def fail(self, message: str) -> None:
        self.failures += 1
        self.end_line()
        self.flush()
        print(f"greenroom: {message}", file=sys.stderr)

    def interrupt(self) -> None:
        """A terminal has echoed ^C."""
        self._line_is_open |= sys.stdout.isatty()

    def end_line(self) -> None:
        if self._line_is_open:
            self._write("\n")

    def flush(self) -> None:
        """Call it before each wait. Text is not flushed piece by piece, as a burst of chunks would be slow."""
        sys.stdout.flush()

    def _write(self, text: str) -> None:
        if text:
            self._line_is_open = not text.endswith("\n")
            sys.stdout.write(as_text(text))


def _shorten(line: str) -> str:
    return line if len(line) <= _PREVIEW else f"{line[:_PREVIEW]}..."
