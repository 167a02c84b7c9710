"""Reading an `.mcp.json` file, as the coding assistants and editors write it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
import rapidjson

from greenroom.handlers.features.mcp.oauth import LoginSettings
from greenroom.handlers.keys import censored, keys_by_name
from greenroom.protocol.errors import UsageError
from greenroom.protocol.limits import MB

_MAX_BYTES = MB
_VARIABLE = re.compile(r"\$\{(?:(env|input):)?([^${}:]+)(?::-([^${}]*))?\}")
_OFFSET = re.compile(r"Parse error at offset (\d+)")
_EDITOR_FOLDERS = (".vscode", ".cursor", ".gemini", ".roo")
_ROOT_VARIABLES = ("workspaceFolder", "workspaceRoot", "CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT")
_TRANSPORTS = {"stdio": "stdio", "local": "stdio", "sse": "sse"} | dict.fromkeys(
    ("http", "streamablehttp", "remote", "url"), "http"
)
# These supply keys, so a server would fail obscurely without them.
_UNSUPPORTED = {"headersHelper": "headers", "envFile": "env"}


class _OAuth(msgspec.Struct, rename="camel"):
    client_id: str | None = None
    callback_port: int | None = None
    scopes: str | list[str] | None = None


class _Fields(msgspec.Struct, rename="camel"):
    type: str | None = None
    transport: str | None = None
    command: str | None = None
    args: list[Any] | None = None
    env: dict[str, Any] | None = None
    cwd: str | None = None
    url: str | None = None
    server_url: str | None = None
    http_url: str | None = None
    headers: dict[str, Any] | None = None
    oauth: _OAuth | None = None
    tools: list[str] | None = None
    include_tools: list[str] | None = None
    exclude_tools: list[str] = []
    disabled_tools: list[str] = []


class ServerEntry:
    """One server of a file. Its variables are read only when it is used, so it costs the other servers nothing."""

    def __init__(self, path: Path, name: str, given: dict[str, Any]) -> None:
        self.name = name
        self.is_enabled = given.get("disabled") is not True and given.get("enabled") is not False
        self.keys: list[str] = []
        """The values that it has taken from variables whose names say that they are secret."""
        self._path = path
        self._given = given
        folder = path.absolute().parent
        self._root = folder.parent if folder.name in _EDITOR_FOLDERS else folder

    @contextmanager
    def blame(self) -> Iterator[None]:
        try:
            yield
        except (UsageError, msgspec.ValidationError) as error:
            raise UsageError(f"{self._path}: server {self.name!r:.80}: {censored(str(error), self.keys)}") from None

    def options(self) -> dict[str, Any]:
        """The arguments for `MCP`."""
        fields = msgspec.convert(self._given, _Fields)
        for field in self._given.keys() & _UNSUPPORTED:
            raise UsageError(f"{field} is not supported; give the values in {_UNSUPPORTED[field]}, as ${{NAME}}")
        wanted = fields.tools if fields.include_tools is None else fields.include_tools
        options = {
            "tools": None if wanted == ["*"] else wanted,
            "exclude": fields.exclude_tools + fields.disabled_tools,
        }
        url = fields.url or fields.server_url or fields.http_url
        kind = fields.type or fields.transport or ("http" if url else "stdio")
        transport = _TRANSPORTS.get(re.sub("[-_]", "", kind.lower()))
        if transport is None:
            raise UsageError(f"type is stdio, http or sse; got {kind!r:.40}")
        if transport != "stdio":
            if not url:
                raise UsageError("it has no url")
            headers = self._texts(fields.headers, "headers")
            return options | {"url": self._text(url, "url"), "headers": headers, "sse": transport == "sse"}
        if not fields.command:
            raise UsageError("it has no command")
        program = os.path.expanduser(self._text(fields.command, "command"))
        return options | {
            "command": [program, *(self._text(word, "args") for word in fields.args or ())],
            "env": self._texts(fields.env, "env"),
            "cwd": self._root / os.path.expanduser(self._text(fields.cwd or ".", "cwd")),
        }

    def login_settings(self) -> LoginSettings:
        given = msgspec.convert(self._given, _Fields).oauth or _OAuth()
        scopes = given.scopes.split() if isinstance(given.scopes, str) else given.scopes
        return LoginSettings(given.client_id and self._text(given.client_id, "oauth"), given.callback_port, scopes)

    def _texts(self, values: dict[str, Any] | None, field: str) -> dict[str, str]:
        return {name: self._text(value, field) for name, value in (values or {}).items() if value is not None}

    def _text(self, value: object, field: str) -> str:
        if isinstance(value, str):
            return _VARIABLE.sub(self._value_of, value)
        if not isinstance(value, int | Decimal):
            raise UsageError(f"each value in {field} is text, a number, true or false")
        return str(value).lower()

    def _value_of(self, variable: re.Match[str]) -> str:
        source, name, default = variable.groups()
        if source == "input":  # An editor would ask for it.
            name = re.sub(r"\W", "_", name).upper()
        known = dict.fromkeys(_ROOT_VARIABLES, str(self._root)) | {"userHome": os.path.expanduser("~")}
        value = known.get(name, os.environ.get(name))
        if default is not None and not value:
            return default
        if value is None:
            raise UsageError(f"the environment variable {name:.80} is not set")
        self.keys += keys_by_name({name: value})
        return value


def read_entries(path: str | os.PathLike[str]) -> dict[str, ServerEntry]:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"path is the path of an .mcp.json file; got {type(path).__name__}")
    file = Path(path).expanduser()
    data = _read(file)
    if isinstance(data, dict):
        data = data.get("mcpServers", data.get("servers", data))  # A plugin's file has the servers at its top.
    if not isinstance(data, dict):
        raise UsageError(f'{file}: it must hold {{"mcpServers": {{"NAME": {{...}}}}}}')
    entries = {}
    for name, given in data.items():
        if isinstance(given, dict):
            entries[name] = ServerEntry(file, name, given)
        elif not name.startswith(("$", "_", "//")):  # JSON has no comments, so people use such fields.
            raise UsageError(f"{file}: server {name!r:.80} must be an object with a command or a url")
    return entries


def _read(file: Path) -> object:
    try:
        if file.stat().st_size > _MAX_BYTES:
            raise UsageError(f"{file} is over the limit of {_MAX_BYTES // MB} MB")
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{file} is not UTF-8 text") from None
    mode = rapidjson.PM_COMMENTS | rapidjson.PM_TRAILING_COMMAS
    try:
        return rapidjson.loads(text, number_mode=rapidjson.NM_DECIMAL, parse_mode=mode)
    except (ValueError, RecursionError) as error:
        cause = _OFFSET.sub(lambda found: f"line {len(text.encode()[: int(found[1]) + 1].splitlines())}", str(error))
        raise UsageError(f"{file} is not JSON: {cause}") from None
