"""An agent's events as lines: those that are final, and those that are still changing."""

from __future__ import annotations

from dataclasses import dataclass

from rich.rule import Rule
from rich.text import Text

from greenroom import events
from greenroom.cli.chat.session import is_round_limit
from greenroom.cli.screen.markdown import MarkdownStream
from greenroom.cli.screen.painter import Painter
from greenroom.cli.terminal import as_visible, show_value
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.events import Event

_RESULT_LINES = 10
_PROGRESS_LINES = 5
_PROGRESS_CHARS = 4_000


@dataclass
class _Call:
    name: str
    arguments: Json
    progress: str = ""


class View:
    def __init__(self, painter: Painter) -> None:
        self.painter = painter
        self.activity = ""
        """What the model is doing, when that shows in no text."""
        self._final: list[str] = []
        self._markdown = MarkdownStream(painter)
        self._message_id: str | None = None
        self._is_streaming = False
        self._steering: list[str] = []
        self._thinking = ""
        self._calls: dict[str, _Call] = {}
        self._earlier_calls: list[_Call] = []
        """Those that had no result when the chat began."""
        self._last_shown: tuple[str, Json] | None = None

    def add(self, lines: list[str]) -> None:
        self._final += [*self._markdown.finished(), *lines]
        self._last_shown = None

    def add_call(self, lines: list[str], name: str, arguments: Json) -> None:
        """Lines about a call. If its result comes next, that needs no heading."""
        self.add(lines)
        self._last_shown = name, arguments

    def note(self, text: str, style: str = "dim") -> None:
        self.add(["", *self.painter.prose(text, style)])

    def rule(self, title: str) -> None:
        self.add(["", *self.painter.render(Rule(Text(title, "dim"), style="dim", align="left"))])

    def said(self, text: str) -> None:
        self.add(["", *self.painter.lines(text, "bold", "> ")])

    def steered(self, text: str) -> None:
        """The message is held under the reply that is arriving, which it would otherwise split."""
        self._steering += ["", *self.painter.lines(text, "bold", "> ")]
        if not self._is_streaming:
            self.end_text()

    def end_text(self) -> None:
        self._final += self._markdown.close()
        if self._steering:
            self.add(self._steering)
        self._steering, self._is_streaming = [], False
        self._thinking = self.activity = ""

    def take_final(self) -> list[str]:
        lines, self._final = self._final + self._markdown.finished(), []
        return lines

    def changing(self) -> list[str]:
        lines = self._markdown.preview() + self._steering
        if self._thinking:
            lines += ["", *self.painter.lines(self._thinking.strip(), "dim italic")[-_PROGRESS_LINES:]]
        for call in self._calls.values():
            if (call.name, call.arguments) != self._last_shown:
                lines += ["", self._heading(call)]
            lines += self._tail(call.progress, _PROGRESS_LINES, "dim")
        return lines

    def show(self, event: Event) -> None:
        match event:
            case events.Chunk():
                if event.id != self._message_id:
                    self.end_text()
                self._message_id, self._last_shown, self._is_streaming = event.id, None, True
                self._markdown.add(event.delta)
            case events.Thinking():
                self._thinking = (self._thinking + event.delta)[-_PROGRESS_CHARS:]
            case events.ToolDelta():
                self.activity = f"Writing a call to {event.name}"
            case events.Retry():
                self._markdown.close()
                self._message_id, self._thinking = None, ""
                self.note(f"Starting again: {event.reason}", "yellow")
            case events.ToolStart():
                self.end_text()
                self._calls[event.id] = _Call(event.name, event.arguments)
            case events.ToolUpdate():
                self._call(event.id, event.name)
                self._progress(
                    event.id, event.update if isinstance(event.update, str) else f"{show_value(event.update)}\n"
                )
            case events.ChildEvent(event=events.ToolStart() as start):
                self._progress(event.id, f"{_summary(start.name, start.arguments)}\n")
            case events.ToolEnd():
                self._result(self._call(event.id, event.name), event.content, event.is_error)
                del self._calls[event.id]
            case events.Handoff():
                self.end_text()
                self.note(f"{event.source} handed over to {event.target}.")
            case events.Compacted():
                self.note("The older messages were summarised.")
            case events.Repaired():
                self.note(f"The prompt was repaired ({event.action}): {event.reason}", "yellow")
            case events.Done() | events.Failed():
                self._end(event)

    def recap(self, messages: list[JsonObject]) -> None:
        """Show stored messages as they were shown when they were new."""
        calls: dict[str, _Call] = {}
        for message in messages:
            text = text_of(message)
            if message["role"] == "user":
                self.said(text)
            elif message["role"] == "assistant":
                self._markdown.add(text)
                self.end_text()
                calls |= {each["id"]: _Call(each["name"], each["arguments"]) for each in message.get("tool_calls", ())}
            elif call := calls.pop(message.get("tool_call_id", ""), None):
                self._result(call, text, message.get("is_error", False))
        self._earlier_calls = list(calls.values())

    def _end(self, event: events.Done | events.Failed) -> None:
        self.end_text()
        if isinstance(event, events.Done):
            reply = event.reply
            if reply.status == "paused":
                return
            if reply.status == "done" and reply.id != self._message_id:
                self._markdown.add(reply.content)
                self.end_text()
            for citation in reply.citations:
                self.add(self.painter.lines(" ".join(filter(None, (citation.title, citation.url))), "dim", "  - "))
            if reply.status == "cancelled":
                for call in self._calls.values():
                    self._result(call, call.progress, False)
                self.note("Cancelled.", "yellow")
            elif reply.stop:
                self.note(f"The reply is not whole: the model stopped with {reply.stop!r}.", "red")
        else:
            self.note(f"Stopped: {event.message}", "yellow" if is_round_limit(event) else "red")
        self._calls, self._earlier_calls = {}, []

    def _call(self, call_id: str, name: str) -> _Call:
        """A call from before a restart has no `tool_start`, and the history knows it by another id."""
        if call_id not in self._calls:
            earlier = [call for call in self._earlier_calls if call.name == name]
            self._calls[call_id] = earlier[0] if len(earlier) == 1 else _Call(name, {})
        return self._calls[call_id]

    def _progress(self, call_id: str, text: str) -> None:
        if call := self._calls.get(call_id):
            call.progress = (call.progress + text)[-_PROGRESS_CHARS:]

    def _result(self, call: _Call, content: str, is_error: bool) -> None:
        lines = [] if (call.name, call.arguments) == self._last_shown else ["", self._heading(call)]
        if is_error and call.name == "shell" and call.progress[-200:].strip() not in content:
            content = f"{call.progress.rstrip()}\n{content}"  # A cancelled command's result lacks its output.
        count = content.strip().count("\n") + 1
        if is_error or call.name == "shell" or count == 1:
            if count > _RESULT_LINES:
                lines.append(self.painter.line(f"  … {count - _RESULT_LINES} earlier lines", "dim"))
            tail = self._tail(content, _RESULT_LINES, "dim")
            if is_error:  # The last line says what went wrong, so it is given more room.
                tail[-1:] = self.painter.prose(content.strip().rpartition("\n")[2][:1000], "red", indent=2)
            lines += tail
        else:
            lines.append(self.painter.line(f"  {count} lines", "dim"))
        self.add(lines)

    def _heading(self, call: _Call) -> str:
        return self.painter.line(f"● {_summary(call.name, call.arguments)}", "cyan")

    def _tail(self, text: str, count: int, style: str) -> list[str]:
        lines = text.strip("\n").rstrip().split("\n")[-count:] if text.strip() else []
        # A progress bar writes each of its states after a carriage return.
        return [self.painter.line("  " + line.rstrip("\r").rpartition("\r")[2], style) for line in lines]


def text_of(message: JsonObject) -> str:
    content = message["content"]
    if isinstance(content, str):
        return content
    return " ".join(part["text"] if part["type"] == "text" else f"[{part['type']}]" for part in content)


def _summary(name: str, arguments: Json) -> str:
    """A call is spelled out as it is in a question, so that it looks like what was approved."""
    match name, arguments:
        case ("write_file" | "edit_file" | "read_file", {"path": str(main)}) | ("shell", {"command": str(main)}):
            words = [main]
        case _, dict():
            words = [f"{key}={show_value(value)}" for key, value in arguments.items()]
        case _:
            words = [show_value(arguments)]
    return as_visible(" ".join([name, *words]))
