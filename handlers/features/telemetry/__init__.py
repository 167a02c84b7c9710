"""OpenTelemetry spans and metrics, by the GenAI semantic conventions."""

from greenroom.protocol.extras import needs_extra

with needs_extra("telemetry"):
    from greenroom.handlers.features.telemetry.middleware import Telemetry

__all__ = ["Telemetry"]
