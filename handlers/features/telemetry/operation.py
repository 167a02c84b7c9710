"""One span, and the measurements that go with it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry import context, metrics, trace

from greenroom.handlers.effect import TurnView
from greenroom.handlers.features.telemetry import spending
from greenroom.protocol.errors import describe
from greenroom.protocol.usage import ModelCall, Usage

_SCOPE = "greenroom"
_SCHEMA = "https://opentelemetry.io/schemas/1.41.0"
"""Names the version of the conventions that the spans and metrics follow."""
# The buckets that the conventions advise.
_SECONDS = [0.01 * 2**power for power in range(14)]
_TOKENS = [4**power for power in range(14)]


class Instruments:
    """Where spans and measurements go, and whether they may hold content."""

    def __init__(
        self, traces: trace.TracerProvider | None, meters: metrics.MeterProvider | None, content: bool
    ) -> None:
        self.content = content
        self.tracer = trace.get_tracer(_SCOPE, tracer_provider=traces, schema_url=_SCHEMA)
        meter = metrics.get_meter(_SCOPE, meter_provider=meters, schema_url=_SCHEMA)
        self.duration = meter.create_histogram(
            "gen_ai.client.operation.duration",
            "s",
            "GenAI operation duration.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self.first_chunk = meter.create_histogram(
            "gen_ai.client.operation.time_to_first_chunk",
            "s",
            "Time from a request to the first chunk of its reply.",
            explicit_bucket_boundaries_advisory=_SECONDS,
        )
        self.tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "Number of input and output tokens used.",
            explicit_bucket_boundaries_advisory=_TOKENS,
        )
        self.agents = meter.create_up_down_counter("greenroom.agents", "{agent}", "Agents that have an actor.")
        self.cost = meter.create_counter("greenroom.cost", "{USD}", "What model calls cost, in US dollars.")


class TracedOperation:
    """Inside `with`, its span is the current one. Both `labels` and `details` go on it, and `labels` on metrics."""

    def __init__(
        self,
        instruments: Instruments,
        turn: TurnView,
        name: str,
        subject: str | None,
        labels: Mapping[str, str],
        details: Mapping[str, Any],
    ) -> None:
        self._instruments, self._turn = instruments, turn
        self._labels = {"gen_ai.operation.name": name, **labels}
        self._began = time.time_ns()
        self._ended: int | None = None
        self._failed = False
        self.span = instruments.tracer.start_span(
            f"{name} {subject}" if subject else name,
            kind=trace.SpanKind.CLIENT if name == "chat" else trace.SpanKind.INTERNAL,
            attributes={**self._labels, **details, "gen_ai.conversation.id": turn.agent, "greenroom.turn.id": turn.id},
            start_time=self._began,
        )
        self.wants_content = instruments.content and self.span.is_recording()

    def __enter__(self) -> None:
        self._token = context.attach(trace.set_span_in_context(self.span))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        outcome = "done"
        if isinstance(error, asyncio.CancelledError):  # A pause and a cancel unwind in this way, and are not errors.
            outcome, error = self._turn.ending or "cancelled", self._turn.error
            error = error if outcome == "failed" else None
        if error is not None:
            self.fail(type(error).__name__, describe(error, kind=False))
        self._labels["greenroom.outcome"] = "failed" if self._failed else outcome
        ended = self._ended or time.time_ns()
        self._instruments.duration.record(max(ended - self._began, 0) / 1e9, self._labels)
        self.span.set_attributes(self._labels)
        context.detach(self._token)
        self.span.end(ended)

    def fail(self, kind: str, message: str) -> None:
        """An error's message may quote a prompt or a result, so it counts as content."""
        self._failed = True
        self._labels["error.type"] = kind
        self.span.set_status(trace.StatusCode.ERROR, message if self.wants_content else None)

    def report_first_chunk(self, seconds: float) -> None:
        self.span.set_attribute("gen_ai.response.time_to_first_chunk", seconds)
        self._instruments.first_chunk.record(seconds, self._labels)

    async def report_usage(self, calls: Sequence[ModelCall], *, own: bool = False) -> None:
        """Put the sum of some calls on the span. Only those that are this operation's `own` go into the metrics."""
        if not calls:
            return
        self._ended = time.time_ns()  # Loading prices is not the model's time.
        costs: list[float | None] = [None] * len(calls)
        try:
            costs = await spending.costs_of(calls)
        finally:
            self.span.set_attributes(spending.totals(Usage.of(calls), costs))
            if own:
                self.span.set_attributes(spending.origin_of(calls[-1]))
                for call, cost in zip(calls, costs, strict=True):
                    self._count(call, cost)

    def _count(self, call: ModelCall, cost: float | None) -> None:
        """After a fallback, each attempt counts under its own model."""
        labels = self._labels | (spending.labels_of(call.model) if call.model else {})
        self._instruments.tokens.record(call.input_tokens, labels | {"gen_ai.token.type": "input"})
        self._instruments.tokens.record(call.output_tokens, labels | {"gen_ai.token.type": "output"})
        if cost is not None:
            self._instruments.cost.add(cost, labels)
