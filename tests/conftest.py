import gc
import os

import pytest
from hypothesis import HealthCheck, settings

import greenroom

pytest_plugins = ["support.servers"]

os.environ.update(
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    LANGSMITH_TRACING="false",
    OLLAMA_NO_CLOUD="1",
    RAY_USAGE_STATS_ENABLED="0",
    SCHEMATHESIS_TELEMETRY="false",
)
# No test may reach a real provider, or a proxy, through the developer's own settings.
for name in list(os.environ):
    if name.startswith(("OPENAI_", "ANTHROPIC_", "GEMINI_", "GOOGLE_")) or name.lower().endswith("_proxy"):
        del os.environ[name]

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection():
    gc.disable()


def pytest_collection_finish():
    """The tests import very many objects that live to the end, and the collector would walk them again and again."""
    gc.freeze()
    gc.enable()


@pytest.fixture
def rt():
    with greenroom.Runtime() as runtime:
        yield runtime
