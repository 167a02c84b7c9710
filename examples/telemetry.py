"""One line traces a whole runtime. The spans are kept in memory here, and printed as a tree."""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import greenroom
from greenroom.testing import ScriptedModel, call

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
tracer = provider.get_tracer("shop")


def find_order(number: int) -> str:
    """Where an order is."""
    with tracer.start_as_current_span("SELECT orders"):
        return f"Order {number} has shipped."


def show(parent=None, depth=0):
    for span in sorted(exporter.get_finished_spans(), key=lambda span: span.start_time or 0):
        assert span.context and span.start_time and span.end_time
        if (span.parent and span.parent.span_id) == parent:
            print(f"{'  ' * depth + span.name:40} {(span.end_time - span.start_time) / 1e6:6.1f} ms")
            show(span.context.span_id, depth + 1)


with greenroom.Runtime(middleware=[greenroom.Telemetry(tracer_provider=provider)]) as rt:
    clerk = greenroom.SubAgent({"llm": ScriptedModel(call("find_order", number=17), "Shipped."), "tools": [find_order]})
    model = ScriptedModel(call("clerk", task="Find order 17."), "It is on its way.")
    support = rt.spawn("support", llm=model, tools={"clerk": clerk})
    with tracer.start_as_current_span("POST /chat"):
        support.chat("Where is order 17?")
    show()
    print(rt.stats())
