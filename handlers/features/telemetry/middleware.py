"""What each agent, turn, model call and tool call reports."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any

from opentelemetry import context, metrics, trace

from greenroom.handlers.effect import Effect, TurnView
from greenroom.handlers.features.telemetry import content, spending
from greenroom.handlers.features.telemetry.first_chunk import timing_first_chunk
from greenroom.handlers.features.telemetry.operation import Instruments, TracedOperation
from greenroom.handlers.hooks import Proceed
from greenroom.handlers.models.request import ModelRequest
from greenroom.handlers.options import expect
from greenroom.handlers.tools.call import CALL, ToolCall
from greenroom.handlers.tools.result import ToolResult
from greenroom.protocol.names import definition_of


class Telemetry:
    """Middleware that makes a span and metrics for each agent, turn, model call and tool call.

    Args:
        content: Also record prompts, replies, tools' arguments and results, and errors' messages.
        tracer_provider: In place of OpenTelemetry's global one.
        meter_provider: The same, for metrics.
    """

    reads_history = False
    inherited = True

    def __init__(
        self,
        *,
        content: bool = False,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
    ) -> None:
        self._instruments = Instruments(
            expect("tracer_provider", tracer_provider, trace.TracerProvider | None, "a TracerProvider"),
            expect("meter_provider", meter_provider, metrics.MeterProvider | None, "a MeterProvider"),
            expect("content", content, bool, "True or False"),
        )

    def agent_started(self, agent: str) -> Callable[[], None]:
        """Report that an agent has started, and return the function that reports that it has stopped."""
        tracer, count, name = self._instruments.tracer, self._instruments.agents, definition_of(agent)
        details = {"gen_ai.agent.name": name, "gen_ai.conversation.id": agent}
        span = tracer.start_span(
            f"create_agent {name}", attributes={"gen_ai.operation.name": "create_agent", **details}
        )
        span.end()
        count.add(1)
        start = trace.Link(span.get_span_context())

        def stopped() -> None:
            # Whatever span is current on the loop has nothing to do with it.
            attributes = {"gen_ai.operation.name": "stop_agent", **details}
            tracer.start_span(f"stop_agent {name}", context.Context(), attributes=attributes, links=[start]).end()
            count.add(-1)

        return stopped

    async def turn(self, turn: TurnView, proceed: Proceed) -> Any:
        if turn.joins:
            return await proceed(turn)
        name, counted = definition_of(turn.agent), len(turn.usage)
        details = {"gen_ai.agent.name": name, "greenroom.turn.function": turn.function}
        operation = TracedOperation(self._instruments, turn, "invoke_agent", name, {}, details)
        with operation:
            try:
                return await proceed(turn)
            finally:
                await operation.report_usage(turn.usage[counted:])

    async def model(self, request: ModelRequest, proceed: Proceed) -> Any:
        counted = len(request.usage)  # Middleware outside this one may have made attempts already.
        labels = spending.labels_of(getattr(request.llm, "name", request.llm))
        details = {"greenroom.summarising": True} if request.summarising else {}
        subject = labels.get("gen_ai.request.model")
        operation = TracedOperation(self._instruments, request.effect.turn, "chat", subject, labels, details)
        with operation:
            if operation.wants_content:
                operation.span.set_attributes(content.of_prompt(request.prompt))
            try:
                with timing_first_chunk(request, operation.report_first_chunk):
                    reply = await proceed(request)
            finally:
                await operation.report_usage(request.usage[counted:], own=True)
            if isinstance(given := {"content": reply} if isinstance(reply, str) else reply, Mapping):
                operation.span.set_attribute("gen_ai.response.finish_reasons", [content.finish_reason(given)])
                if operation.wants_content and not self._precedes_guard(request.effect):
                    operation.span.set_attributes(content.of_reply(given))
            return reply

    async def tool(self, call: ToolCall, proceed: Proceed) -> Any:
        effect, labels = call.effect, {"gen_ai.tool.name": call.name}
        model_id = effect.notes[CALL][1] if CALL in effect.notes else None
        details = {"gen_ai.tool.call.id": model_id or effect.id, "gen_ai.tool.type": "function"}
        operation = TracedOperation(self._instruments, effect.turn, "execute_tool", call.name, labels, details)
        with operation:
            if operation.wants_content:
                operation.span.set_attribute("gen_ai.tool.call.arguments", content.of_value(call.arguments))
            given = await proceed(call)
            result = given if isinstance(given, ToolResult) else ToolResult(given)
            is_reply = not result.is_error and (result.ends_turn or call.tool.policy.ends_turn)
            is_shown = operation.wants_content and not (is_reply and self._precedes_guard(effect))
            text = content.of_value(result.value) if is_shown else ""
            if result.is_error:
                operation.fail("tool_error", text)
            elif text:
                operation.span.set_attribute("gen_ai.tool.call.result", text)
            return given

    def _precedes_guard(self, effect: Effect) -> bool:
        """Whether it sees a reply before an output guard does, as it does when that is earlier in the list."""
        outer = takewhile(lambda item: item is not self, effect.options.middleware.items)
        return any(getattr(item, "holds_replies", False) for item in outer)
