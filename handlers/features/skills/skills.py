"""Skills by the Agent Skills convention: listed in the prompt, and read on demand."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Sequence
from html import escape
from itertools import islice
from pathlib import Path

from greenroom.handlers.effect import TurnView
from greenroom.handlers.features.skills.commands import Entry, SlashCommand
from greenroom.handlers.features.skills.files import entries, inside, read_text, to_paths
from greenroom.handlers.features.skills.markdown import Document
from greenroom.handlers.tools.tool import FunctionTool, Tool, tool
from greenroom.handlers.tools.toolbox import ToolSet
from greenroom.protocol.data import clean_text
from greenroom.protocol.errors import ToolError, UsageError

_FILE = "skill.md"
_NAME = re.compile(r"\w[\w-]{0,63}")
_NOT_SEARCHED = ("node_modules", "__pycache__")
_MAX_DESCRIPTION_CHARS = 1024
_MAX_FOLDERS = 20_000
_LISTED_FILES = 100
_PREFACE = (
    "Each skill below has instructions for one kind of task. When a task matches a skill's description, "
    "call read_skill with its name before you begin, and follow what it says."
)


class Skill:
    def __init__(self, path: Path) -> None:
        document = Document(path)
        self.path = path
        self.folder = path.parent.resolve()
        self.name = document.field("name") or self.folder.name
        self.description = document.field("description")
        self.is_listed = document.field("disable-model-invocation").lower() not in ("true", "yes", "on")
        self.body = document.body
        if not _NAME.fullmatch(self.name):
            raise UsageError(f"{path}: name is 1 to 64 letters, digits or hyphens; got {self.name!r:.80}")
        if not 0 < len(self.description) <= _MAX_DESCRIPTION_CHARS:
            raise UsageError(
                f"{path}: the front matter needs a description of 1 to {_MAX_DESCRIPTION_CHARS} characters; "
                f"got {len(self.description)}"
            )
        command = SlashCommand(f"skill:{self.name}", self.description, "", "skill", clean_text(str(path)))
        self.entry = Entry(command, self._expand)

    def _expand(self, arguments: str) -> str:
        return f'<skill name="{self.name}">\n{self.body}\n</skill>\n\n{arguments}'.rstrip()

    def files(self) -> Iterator[str]:
        for paths in _walk(self.folder):
            for path in paths:
                if path.name.lower() != _FILE and path.is_file() and path.resolve().is_relative_to(self.folder):
                    yield path.relative_to(self.folder).as_posix()


class Skills(ToolSet):
    def __init__(self, given: object) -> None:
        self._skills: dict[str, Skill] = {}
        found = {file.resolve(): file for path in to_paths("skills", given) for file in _find(path)}
        for skill in map(Skill, found.values()):
            if (other := self._skills.setdefault(skill.name, skill)) is not skill:
                raise UsageError(f"two skills are named {skill.name!r}: {other.path} and {skill.path}")
        self.commands = [skill.entry for skill in self._skills.values()]
        listing = "".join(
            f"<skill><name>{skill.name}</name><description>{escape(skill.description, False)}</description></skill>\n"
            for skill in self._skills.values()
            if skill.is_listed
        )
        self._instructions = listing and f"{_PREFACE}\n\n<available_skills>\n{listing}</available_skills>"
        self._tools = [FunctionTool(self.read_skill)] if self._skills else []

    async def tools(self, turn: TurnView) -> Sequence[Tool]:
        return self._tools

    def instructions(self, turn: TurnView) -> str:
        return self._instructions

    @tool(idempotent=True)
    def read_skill(self, name: str, file: str | None = None) -> str:
        """Read a skill's instructions, or a file that they mention.

        Args:
            name: The skill's name.
            file: A path within the skill's folder. Leave it out to read the instructions.
        """
        skill = self._skills.get(name)
        wants_instructions = not file or Path(file.lower()) == Path(_FILE)
        if skill is None or (wants_instructions and not skill.is_listed):
            raise ToolError(f"There is no skill named {name!r:.80} in available_skills.")
        try:
            if file and not wants_instructions:
                return read_text(inside(skill.folder, file), repr(file[:200]))
            files = "\n".join(islice(skill.files(), _LISTED_FILES))
        except UsageError as error:
            raise ToolError(str(error)) from None
        return f"{skill.body}\n\nThis skill's files, which read_skill also reads:\n{files}" if files else skill.body


def _find(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    for paths in _walk(path, links=True):
        if own := [file for file in paths if file.name.lower() == _FILE]:
            paths.clear()  # All else here belongs to this skill.
            yield own[0]


def _walk(top: Path, *, links: bool = False) -> Iterator[list[Path]]:
    """The entries of each folder, once. As with `os.walk`, emptying the list keeps the walk out of them."""
    waiting, seen = deque([top]), set()
    while waiting:
        folder = waiting.popleft()
        if (real := folder.resolve()) in seen:
            continue
        seen.add(real)
        if len(seen) > _MAX_FOLDERS:
            raise UsageError(f"{top} holds more than {_MAX_FOLDERS} folders; name the one that has the skills")
        yield (paths := entries(folder))
        waiting += (p for p in paths if p.name not in _NOT_SEARCHED and p.is_dir() and (links or not p.is_symlink()))
