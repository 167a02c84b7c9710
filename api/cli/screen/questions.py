"""Showing a question whole, and reading its answer."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from functools import partial

from greenroom.cli.chat.forms import describe_field, field_value, form_fields, is_from_server, is_yes_or_no
from greenroom.cli.chat.session import GO_ON, ChatSession
from greenroom.cli.screen.view import View
from greenroom.cli.terminal import as_visible, show_value, user_name
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.errors import ToolError
from greenroom.protocol.replies import Question

Answer = Callable[[], Awaitable[object]]

_NO = re.compile(r"(?:n|no|/deny)(?:[\s,.:]+(.*))?", re.IGNORECASE | re.DOTALL)
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_GUTTER = "│ "
"""It starts each line of what is asked about, so that none can pass for the chat's own words."""


class QuestionPanel:
    """The one question that is open on the screen."""

    def __init__(self, session: ChatSession, view: View) -> None:
        self._session, self._agent, self._view = session, session.agent.aio, view
        self._always: set[str] = set()
        self._fields: dict[str, JsonObject] = {}
        self._values: JsonObject = {}
        self.question: Question | None = None
        self.prompt = ""
        """What the next line answers. It is empty when nothing is asked."""

    def close(self) -> None:
        self.question, self.prompt = None, ""

    def ask_to_go_on(self) -> None:
        self.question, self.prompt = None, "Go on?  y yes · n no · or say what to do"

    async def ask(self, question: Question) -> Answer | None:
        """Show a question. If it needs no person, give its answer."""
        if question.kind == "approval":
            return await self._ask_approval(question)
        payload, painter = question.payload, self._view.painter
        if is_from_server(question):
            lines = [*self._title(f"{payload['server']} asks"), *self._quoted(str(payload["message"]))]
            if "url" in payload:
                lines += self._quoted(str(payload["url"]), "blue")
            if "problem" in payload:
                lines += painter.lines(f"That answer did not fit: {payload['problem']}", "red")
        else:
            lines = [*self._title(f"{question.asker} asks"), *self._values_of(payload)]
        self._view.add(lines)
        self.question, self._fields, self._values = question, form_fields(question), {}
        if is_yes_or_no(question):
            self.prompt = f"{'Open that page yourself. ' * ('url' in payload)}Accept?  y yes · n no"
        else:
            self._ask_next_field()
        return None

    def take(self, line: str) -> Answer | None:
        """The answer that a line completes, if it does. Raises `ValueError` if the line is no answer."""
        question, by, no = self.question, user_name(), _NO.fullmatch(line)
        if question is None:
            self.close()
            if line.lower() in ("n", "no"):
                return None
            message = GO_ON if line.lower() in ("y", "yes") else line
            self._view.said(message)
            return partial(self._agent.steer, message)
        if no and (is_yes_or_no(question) or line.startswith("/")):
            return self._settled(
                f"No: {no[1]}" if no[1] else "No.", partial(self._agent.deny, question.id, no[1], by=by)
            )
        if is_yes_or_no(question):
            approve = partial(self._agent.approve, question.id, by=by)
            if line.lower() in ("a", "always") and question.kind == "approval":
                self._always.add(question.payload["tool"])
                return self._settled(f"Yes, and always for {question.payload['tool']} until you leave.", approve)
            if line.lower() not in ("y", "yes"):
                raise ValueError(line)
            return self._settled("Yes.", approve)
        if not self._fields:
            if not line:
                raise ValueError(line)
            return self._settled(line, partial(self._agent.resume, question.id, line, by=by))
        name = next(iter(self._fields))
        field = self._fields.pop(name)
        if line:
            self._values[name] = field_value(field, line)
        self._view.add(self._view.painter.lines(f"{name}: {line}", "bold", "  "))
        if self._fields:
            self._ask_next_field()
            return None
        self.close()
        return partial(self._agent.resume, question.id, self._values, by=by)

    def _ask_next_field(self) -> None:
        if self._fields:
            self.prompt = f"{describe_field(*next(iter(self._fields.items())))}\nEnter alone skips it · /deny declines"
        else:
            self.prompt = "Type your answer · /deny declines"

    async def _ask_approval(self, question: Question) -> Answer | None:
        tool, arguments = question.payload["tool"], question.payload["arguments"]
        workspace, is_own = self._session.workspace, question.asker == self._agent.name
        try:  # A sub-agent may have a workspace with another root, where the diff would differ.
            diff = await workspace.aio.diff(question) if workspace and is_own else None
        except ToolError as error:
            return partial(self._agent.deny, question.id, f"It cannot be applied. {error}", by="greenroom chat")
        title = f"● {tool}" if is_own else f"● {tool}, for {question.asker}"
        match tool, arguments:
            case _ if diff is not None:
                title, body = f"{title} {arguments['path']}", self._diff(diff, arguments["path"])
            case "shell", {"command": str(command), **others}:
                body = self._quoted(f"$ {command}", "bold") + self._values_of(others)
            case _:
                body = self._values_of(arguments)
        self._view.add_call(self._title(title) + body, tool, arguments)
        if tool in self._always:
            return partial(self._agent.approve, question.id, by=user_name())
        size = f" ({len(body)} lines)" if len(body) > 10 else ""  # Its start may have scrolled out of sight.
        self.question, self.prompt = question, f"Allow {tool}{size}?  y yes · a always in this chat · n [reason] no"
        return None

    def _settled(self, text: str, answer: Answer) -> Answer:
        question, lines = self.question, self._view.painter.lines(text, "bold", "  ")
        if question and question.kind == "approval":
            self._view.add_call(lines, question.payload["tool"], question.payload["arguments"])
        else:
            self._view.add(lines)
        self.close()
        return answer

    def _title(self, text: str) -> list[str]:
        return ["", *self._view.painter.lines(as_visible(text), "cyan")]

    def _quoted(self, text: str, style: str = "") -> list[str]:
        visible = "\n".join(as_visible(line.expandtabs(4)) for line in text.split("\n"))
        return self._view.painter.lines(visible, style, _GUTTER, _GUTTER)

    def _diff(self, diff: str, path: str) -> list[str]:
        lines = [line.removesuffix("\r") for line in diff.removesuffix("\n").split("\n")]
        if lines[0] == f"--- a/{path}":  # Otherwise a link leads to another file, which the heading must name.
            del lines[:2]
        return [row for line in lines for row in self._quoted(line, _DIFF_STYLES.get(line[:1], ""))]

    def _values_of(self, value: Json) -> list[str]:
        if not isinstance(value, dict):
            return self._quoted(value if isinstance(value, str) else show_value(value))
        lines = []
        for name, each in value.items():
            if isinstance(each, str) and "\n" in each:  # Indented, its lines cannot pass for other arguments.
                lines += self._quoted("\n    ".join([f"{as_visible(name)}:", *each.split("\n")]))
            else:
                lines += self._quoted(f"{as_visible(name)}: {show_value(each)}")
        return lines
