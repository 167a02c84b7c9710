"""Programs are written against these names, so a change to them has to be deliberate."""

import inspect

import pytest

import greenroom

NAMES = """
    Agent AsyncAgent AsyncRuntime Cluster EventStream Kind Runtime Store Turn spawn events testing
    AsyncKind Guard Refused TurnContext aio get run Difference Obstacle Replay replay
    Branch Decision Event Image Limits Question Reply Stats Status Summary Task Usage
    Document HostedTool Model Provider WebSearch model register_provider
    CodeMode CodeTools MCP Memory ToolContext ToolResult ToolSearch ToolSet Workspace interrupt once tool
    Command END Graph NodeContext START Send add_messages SubAgent Supervisor Swarm Schedule Signal
    CallBudget Compaction Fallback ModelRequest RateLimit Retry Summarization Telemetry ToolApproval ToolCall
    AgentCrashed AgentExists AgentNotFound AgentStopped AlreadyDecided AuthenticationError ContextOverflow Deadlock
    DefinitionError Error InvalidRequest LimitExceeded MailboxFull MiddlewareError ModelError NetworkError NodeError
    OutcomeUnknown OutputError QuestionNotFound RateLimitError RecoveryError ScriptError StoreError Timeout TooDeep
    ToolError UnknownModel UsageError
"""
AGENT = """
    name ref as_tool chat chat_stream send steer follow_up cancel status usage stop delete
    call call_stream invoke invoke_stream compact configure add_tools remove_tools subscribe unsubscribe commands
    status_line
    history search set_history clear_history export_history import_history state branches rewind fork timeline graph
    prompt record regenerate approve_stream deny_stream resume_stream
    pending approve deny resume decisions signal schedule unschedule tasks cancel_task schedules
"""
RUNTIME = "spawn define run load get agents summaries kinds pending memory subscribe unsubscribe stats check close"


def public(kind):
    return {name for name in dir(kind) if not name.startswith("_")}


def test_the_packages_names():
    assert dir(greenroom) == sorted(NAMES.split())


@pytest.mark.parametrize(
    ("blocking", "asynchronous", "names"),
    [(greenroom.Agent, greenroom.AsyncAgent, AGENT), (greenroom.Runtime, greenroom.AsyncRuntime, RUNTIME)],
    ids=["agent", "runtime"],
)
def test_both_faces_have_the_same_documented_methods(blocking, asynchronous, names):
    assert public(blocking) - {"aio"} == public(asynchronous) == set(names.split())
    assert [name for face in (blocking, asynchronous) for name in public(face) if not getattr(face, name).__doc__] == []


def test_every_name_has_a_docstring_of_its_own():
    values = {name: getattr(greenroom, name) for name in dir(greenroom)}
    values |= {name: getattr(greenroom.testing, name) for name in greenroom.testing.__all__}
    assert [name for name, value in values.items() if not value.__doc__] == []
    assert all(
        issubclass(v, greenroom.Error) for v in values.values() if inspect.isclass(v) and issubclass(v, Exception)
    )
