"""An MCP server's questions: a form to fill in, or a page to visit."""

from __future__ import annotations

import json
from contextlib import suppress

from greenroom.cli.terminal import show_value
from greenroom.protocol.data import Json, JsonObject
from greenroom.protocol.replies import Question

YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}


def is_from_server(question: Question) -> bool:
    payload = question.payload
    return (
        question.kind == "input"
        and isinstance(payload, dict)
        and payload.keys() - {"problem"} in ({"server", "message", "url"}, {"server", "message", "schema"})
    )


def form_fields(question: Question) -> dict[str, JsonObject]:
    """Each field's schema, by name. Any other question has none."""
    match question.payload:
        case {"schema": {"properties": dict(fields)}} if is_from_server(question):
            return {name: field if isinstance(field, dict) else {} for name, field in fields.items()}
    return {}


def is_yes_or_no(question: Question) -> bool:
    return question.kind == "approval" or (is_from_server(question) and not form_fields(question))


def describe_field(name: str, field: JsonObject) -> str:
    facts = {key: value for key, value in field.items() if key not in ("title", "description", "type")}
    kind = {"boolean": "y or n", "array": "a list, with commas"}.get(str(field.get("type")), field.get("type", "text"))
    about = field.get("description") or field.get("title")
    details = "".join(f", {key} {show_value(value)}" for key, value in facts.items())
    return f"{name} ({kind}{details})" + (f": {about}" if about else "")


def field_value(field: JsonObject, text: str) -> Json:
    """Text that does not fit is left as it is, and then the question comes again with its problem."""
    match field.get("type"):
        case "boolean":
            return (YES_OR_NO | {"true": True, "false": False}).get(text.lower(), text)
        case "array":
            return [item.strip() for item in text.split(",")]
        case "integer" | "number" if text.lstrip("-")[:1].isdigit():
            with suppress(ValueError):
                return json.loads(text)
    return text


def line_value(question: Question, line: str) -> Json:
    """A whole answer from one line. For a form, that is a JSON object, or the value of its only field."""
    fields = form_fields(question)
    if fields and line.startswith("{"):
        with suppress(ValueError):
            return json.loads(line)
    return field_value(next(iter(fields.values())), line) if len(fields) == 1 else line
