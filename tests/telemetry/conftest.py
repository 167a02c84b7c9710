import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import greenroom


class Seen:
    """Providers of a test's own, which export to memory only."""

    def __init__(self):
        self.exporter, self.reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.traces = TracerProvider(shutdown_on_exit=False)
        self.traces.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.meters = MeterProvider([self.reader], shutdown_on_exit=False)
        self.span = self.traces.get_tracer("test").start_as_current_span

    def telemetry(self, **settings):
        return greenroom.Telemetry(tracer_provider=self.traces, meter_provider=self.meters, **settings)

    def spans(self, start=""):
        """Those of an agent's start and stop come only when they are asked for by name."""
        found = [span for span in self.exporter.get_finished_spans() if span.name.startswith(start)]
        return found if start else [span for span in found if not span.name.startswith(("create_agent", "stop_agent"))]

    def paths(self):
        """Each span's name after those of its ancestors, sorted."""
        by_id = {span.context.span_id: span for span in self.spans()}

        def path(span):
            return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

        return sorted(map(path, by_id.values()))

    def points(self, name):
        scopes = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return [point for s in scopes for m in s.metrics if m.name == name for point in m.data.data_points]


@pytest.fixture
def seen(monkeypatch):
    for name in ("OTEL_SDK_DISABLED", "OTEL_TRACES_SAMPLER"):
        monkeypatch.delenv(name, raising=False)
    return Seen()


@pytest.fixture
def traced(seen):
    with greenroom.Runtime(middleware=[seen.telemetry()]) as runtime:
        yield runtime
