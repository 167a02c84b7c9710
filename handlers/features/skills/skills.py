"""Skills by the Agent Skills convention: listed in the prompt, and read on demand."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from html import escape
from itertools import islice
from pathlib import Path

import yaml

from greenroom.handlers.effect import TurnView
from greenroom.handlers.features.skills.commands import Invocable, SlashCommand
from greenroom.handlers.features.skills.files import inside, read_text
from greenroom.handlers.features.skills.loading import load_all, walk
from greenroom.handlers.features.skills.markdown import MarkdownFile, compose, first_line
from greenroom.handlers.features.skills.placeholders import Placeholders
from greenroom.handlers.tools.tool import FunctionTool, Tool, tool
from greenroom.handlers.tools.toolbox import ToolSet
from greenroom.protocol.data import clean_text
from greenroom.protocol.errors import ToolError, UsageError
from greenroom.protocol.log import WARNING, log

_FILE = "skill.md"
_MISNAMED_FILE = re.compile(r"skills?(\.(md|markdown|txt))+", re.IGNORECASE)
_NAME = re.compile(r"\w[\w.:-]{0,63}")
_OWN_FOLDER = re.compile(r"\$\{CLAUDE_SKILL_DIR\}|\{baseDir\}")
_MAX_OWN_FOLDER_USES = 1000
_NONE_FOUND = "It has no file named SKILL.md. A folder whose name starts with a dot is searched only if you name it"
_LISTED_FILES = 100
_PREFACE = (
    "Each skill below has instructions for one kind of task. When a task matches a skill's description, "
    "call read_skill with its name before you begin, and follow what it says."
)
_SCRIPTS = "A skill's files are in its location. Run its scripts with the shell tool, by their full paths."


class Skill:
    def __init__(self, _searched: Path, path: Path, text: str) -> None:
        document = MarkdownFile(path, text)
        self.path = path
        self.real_path = path.resolve()
        self.folder = path.parent.resolve()
        self.location = clean_text(str(self.folder))
        # Some skills have a title as their name, and other clients then go by the folder.
        names = [unicodedata.normalize("NFC", name) for name in (document.field("name"), self.folder.name)]
        self.name = next(filter(_NAME.fullmatch, names), "")
        if not self.name:
            raise UsageError(f"{path}: name is 1 to 64 letters, digits or hyphens; got {names[0] or names[1]!r:.80}")
        self.is_listed = not document.flag("disable-model-invocation", False) and _codex_allows_model(self.folder)
        self.is_command = document.flag("user-invocable", True)
        self.body, uses = _OWN_FOLDER.subn(lambda _: self.location, document.body, _MAX_OWN_FOLDER_USES)
        if uses == _MAX_OWN_FOLDER_USES:
            raise UsageError(f"{path}: it names its own folder {uses} times or more")
        self.description = f"{document.field('description')} {document.field('when_to_use')}".strip()
        if not self.description:
            if not self.body:
                raise UsageError(f"{path}: the skill has no description and no text")
            log(WARNING, "skill has no description, so its first line is used", path=str(path))
            self.description = first_line(self.body)
        name, hint = f"skill:{self.name}", document.field("argument-hint")
        self._hint, self._argument_names = hint, document.words("arguments")
        self.entry = Invocable(SlashCommand(name, self.description, hint, "skill", clean_text(str(path))), self._expand)

    def _expand(self, arguments: str) -> str:
        placeholders = Placeholders(self.entry.command.name, self.body, self._hint, self._argument_names, is_skill=True)
        text, rest = placeholders.fill(arguments)
        # A skill that is not listed has no other place to say where its scripts are.
        where = "" if self.is_listed or not any(self._files()) else f' location="{escape(self.location)}"'
        return f'<skill name="{self.name}"{where}>\n{text}\n</skill>\n\n{rest}'.rstrip()

    def instructions(self) -> str:
        if not self.is_listed:
            raise UsageError(f"There is no skill named {self.name!r} in available_skills.")
        files = "\n".join(islice(self._files(), _LISTED_FILES))
        return f"{self.body}\n\nThis skill's files, which read_skill also reads:\n{files}" if files else self.body

    def _files(self) -> Iterator[str]:
        for paths in walk(self.folder):
            for path in paths:
                if path.name.lower() != _FILE and path.is_file() and path.resolve().is_relative_to(self.folder):
                    yield path.relative_to(self.folder).as_posix()


class Skills(ToolSet):
    def __init__(self, given: object) -> None:
        self._skills = load_all("skills", given, _find, Skill, _NONE_FOUND)
        self.commands = [skill.entry for skill in self._skills.values() if skill.is_command]
        self._instructions = {has_shell: self._listing(has_shell) for has_shell in (False, True)}
        self._tools = [FunctionTool(self.read_skill)]

    async def tools(self, turn: TurnView) -> Sequence[Tool]:
        return self._tools

    def instructions(self, turn: TurnView) -> str:
        return self._instructions[any(hasattr(tool_set, "has_shell") for tool_set in turn.options.tools.sets)]

    def _listing(self, has_shell: bool) -> str:
        listing = "".join(
            f"<skill><name>{skill.name}</name><description>{escape(skill.description, False)}</description>"
            + (f"<location>{escape(skill.location, False)}</location>" if has_shell else "")
            + "</skill>\n"
            for skill in self._skills.values()
            if skill.is_listed
        )
        preface = f"{_PREFACE} {_SCRIPTS}" if has_shell else _PREFACE
        return listing and f"{preface}\n\n<available_skills>\n{listing}</available_skills>"

    @tool(idempotent=True)
    def read_skill(self, name: str, file: str | None = None) -> str:
        """Read a skill's instructions, or a file that they mention.

        Args:
            name: The skill's name.
            file: A path within the skill's folder. Leave it out to read the instructions.
        """
        skill = self._skills.get(name)
        if skill is None:
            raise ToolError(f"There is no skill named {name!r:.80} in available_skills.")
        try:
            return self._read(skill, file) if file and Path(file.lower()) != Path(_FILE) else skill.instructions()
        except UsageError as error:
            raise ToolError(str(error)) from None

    def _read(self, skill: Skill, file: str) -> str:
        """Skills refer to each other's files, so a path may lead into the folder of any skill that was loaded."""
        label = repr(file[:200])
        path = Path(os.path.normpath(skill.folder / file))
        owner = next((each for each in self._skills.values() if path.is_relative_to(each.folder)), None)
        if owner is None:
            raise UsageError(f"{label} is not in a skill's folder")
        real = inside(owner.folder, str(path.relative_to(owner.folder)))
        for each in self._skills.values():
            with suppress(OSError):
                if real.samefile(each.real_path):
                    return each.instructions()
        return read_text(real, label)


def _find(folder: Path) -> Iterator[Path]:
    for paths in walk(folder, links=True):
        if own := [file for file in paths if file.name.lower() == _FILE]:
            paths.clear()  # All else here belongs to this skill.
            yield own[0]
        for file in paths:
            if _MISNAMED_FILE.fullmatch(file.name):
                log(WARNING, "file left out", reason=f"{file}: a skill's file must be named SKILL.md")


def _codex_allows_model(folder: Path) -> bool:
    """Codex keeps its counterpart of `disable-model-invocation` in a file beside the skill."""
    path = folder / "agents" / "openai.yaml"
    node = compose(read_text(path, str(path)), path) if os.path.exists(path) else None
    for name in ("policy", "allow_implicit_invocation"):
        pairs = node.value if isinstance(node, yaml.MappingNode) else ()
        node = next((value for key, value in pairs if key.value == name), None)
    return node is None or (isinstance(node, yaml.ScalarNode) and node.value.lower() == "true")
