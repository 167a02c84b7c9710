"""What to run, and when."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from datetime import datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from greenroom.handlers.effect import Effect
from greenroom.handlers.features.scripts.host import use_tool
from greenroom.handlers.features.triggers.naming import check_name
from greenroom.handlers.options import Options, expect
from greenroom.handlers.schema import Invalid
from greenroom.protocol.conversation.content import text_of
from greenroom.protocol.data import Json, JsonObject, clean_text, decode, encode, to_context, to_plain
from greenroom.protocol.errors import UsageError

TOOL_TURN = "schedule.tool"
"""The function of a turn that runs a scheduled tool."""

MAX_SCHEDULES = 100
_MAX_BYTES = 20_000
_MIN_SECONDS = 0.01
_MAX_SECONDS = 10**10
_MAX_CRON_CHARS = 500
_CRON_NAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass(frozen=True)
class Schedule:
    """Give one of `every`, `cron` and `at`, and one of `prompt`, `tool` and `graph`.

    `cron` is read as Debian's cron reads it. When the clocks go forward, a line for a skipped time runs at the change.
    When they go back it runs once, unless its minute or hour starts with `*`: those lines follow elapsed time.

    A run never withdraws a question, and no chat withdraws a run's. A schedule that another process registered can
    start half a second late.

    Args:
        name: Unique within its agent.
        every: Seconds, or a `timedelta`. The first run is one interval after it is first registered.
        cron: Five fields: minute, hour, day, month and day of the week. Or `@hourly`, `@daily` and their like.
        at: Once: a `datetime`, ISO 8601 text, or seconds since 1970. A time in the past runs at once.
        timezone: An IANA name. An `at` that has no offset needs it. For `cron`, the default is UTC.
        prompt: A message to the agent.
        tool: The name of one of the agent's tools.
        graph: `True` runs the agent's graph.
        input: The tool's arguments, the graph's first state, or JSON data to add to the prompt.
        timeout: Seconds after which a run that has neither ended nor paused is cancelled. Its wait behind other turns
            counts, and a restart starts the count afresh.
        context: The `context` of each run.
    """

    name: str
    _: KW_ONLY
    every: float | timedelta | None = None
    cron: str | None = None
    at: datetime | str | float | None = None
    timezone: str | None = None
    prompt: str | None = None
    tool: str | None = None
    graph: bool = False
    input: Json = None
    timeout: float | None = None
    context: Json = None

    def __post_init__(self) -> None:
        check_name(self.name, "a schedule's name")
        try:
            self._read_timing()
            self._read_work()
        except UsageError as error:
            raise UsageError(f"the schedule {self.name!r}: {error}") from None

    def next_after(self, moment: float) -> float | None:
        """The first time to run after a moment, in seconds since 1970. An interval counts from that moment."""
        if self.cron is not None:
            times = CronSim(self.cron, datetime.fromtimestamp(moment, ZoneInfo(self.timezone or "UTC")))
            # Within an hour that the clocks repeat, the first match can be in the earlier one.
            return next((time.timestamp() for time in times if time.timestamp() > moment), None)
        if isinstance(self.every, float):
            return moment + self.every
        return self.at if isinstance(self.at, float) and self.at > moment else None

    def check_against(self, options: Options) -> None:
        """Raise if an agent with these options could not run it."""
        if self.graph and "graph" not in options.given:
            raise UsageError(f"the schedule {self.name!r} runs a graph, but the agent has none")
        if self.tool is None:
            return
        if "schedules" not in options.given:
            raise UsageError(f"the schedule {self.name!r} runs a tool, so give the agent `schedules`, even if empty")
        if tool := options.tools.own.by_name.get(self.tool):
            try:
                tool.schema.validate(self.input or {})
            except Invalid as error:
                raise UsageError(
                    f"the input of the schedule {self.name!r} does not suit {self.tool}: {error}"
                ) from None
        elif not options.tools.sets:  # A tool set's tools are known only within a turn.
            raise UsageError(f"the schedule {self.name!r} runs the tool {self.tool!r:.80}, which the agent lacks")

    def to_request(self) -> tuple[str, Json]:
        """The function and the input of a run's turn."""
        if self.prompt is not None:
            return "chat", self.prompt if self.input is None else f"{self.prompt}\n\n{encode(self.input).decode()}"
        return ("invoke", [self.input or {}]) if self.graph else (TOOL_TURN, [self.tool, self.input or {}])

    def _read_timing(self) -> None:
        keep = partial(object.__setattr__, self)
        if sum(given is not None for given in (self.every, self.cron, self.at)) != 1:
            raise UsageError("give exactly one of every, cron and at")
        try:
            zone = None if self.timezone is None else ZoneInfo(self.timezone)
        except (LookupError, ValueError, TypeError, OSError):
            raise UsageError(f"timezone is an IANA name such as 'Europe/Oslo'; got {self.timezone!r:.80}") from None
        if self.every is not None:
            every = self.every.total_seconds() if isinstance(self.every, timedelta) else self.every
            keep("every", _seconds("every", every))
        elif self.at is not None:
            keep("at", _seconds("at", _timestamp(self.at, zone)))
        else:
            line = expect("cron", self.cron, str, "text")
            keep("cron", line := _CRON_NAMES.get(line, line))
            _check_cron(line)
        keep("timezone", self.timezone or "UTC")

    def _read_work(self) -> None:
        keep = partial(object.__setattr__, self)
        if (self.prompt is not None) + (self.tool is not None) + expect("graph", self.graph, bool, "True") != 1:
            raise UsageError("give exactly one of prompt, tool and graph")
        keep("input", to_plain(self.input, "input"))
        keep("context", to_context(self.context))
        if self.prompt is not None:
            keep("prompt", clean_text(expect("prompt", self.prompt, str, "text")))
            if not self.prompt.strip():
                raise UsageError("prompt is empty")
        else:
            expect("input", self.input, dict | None, "a dict")
        if self.tool is not None:
            check_name(self.tool, "tool")
        if self.timeout is not None:
            keep("timeout", _seconds("timeout", self.timeout))
        if len(encode([self.prompt, self.input, self.context])) > _MAX_BYTES:
            raise UsageError(f"prompt, input and context are over {_MAX_BYTES} bytes together")


def _seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not _MIN_SECONDS <= value <= _MAX_SECONDS:
        raise UsageError(f"{name} is a number of seconds from {_MIN_SECONDS} to {_MAX_SECONDS:.0e}; got {value!r:.40}")
    return float(value)


def _timestamp(at: object, zone: ZoneInfo | None) -> object:
    if isinstance(at, str):
        try:
            at = datetime.fromisoformat(at)
        except ValueError:
            raise UsageError(f"at is a time such as '2030-01-31T09:00'; got {at!r:.80}") from None
    if isinstance(at, datetime) and at.tzinfo is None and zone is None:
        raise UsageError(f"at={at.isoformat()} could be in any time zone; give it an offset, or give timezone")
    return at.replace(tzinfo=at.tzinfo or zone).timestamp() if isinstance(at, datetime) else at


def _check_cron(line: str) -> None:
    # A sixth field means seconds to some programs and years to others.
    if len(line) > _MAX_CRON_CHARS or len(line.split()) != 5:
        raise UsageError(
            f"cron has five fields, as in '0 9 * * mon-fri', or is a name such as '@daily'; got {line!r:.80}"
        )
    try:
        first = next(CronSim(line, datetime(2000, 1, 1)), None)
    except (CronSimError, ValueError) as error:
        raise UsageError(f"cron {line!r:.80} is not valid: {error}") from None
    if first is None:
        raise UsageError(f"cron {line!r:.80} matches no day")


async def run_tool(effect: Effect, name: str, arguments: JsonObject) -> Json:
    is_json, content = await use_tool(effect, [name, arguments])
    return decode(content) if is_json else text_of(content)
