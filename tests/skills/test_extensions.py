import pytest

import greenroom
from greenroom.testing import ScriptedModel, call
from support.library import parrot, write

EXTENSION = '''
    import greenroom

    class Shout:
        async def model(self, request, proceed):
            request.prompt["system"] += "SHOUT"
            return await proceed(request)

    def setup(extension):
        extension.middleware(Shout())

        @extension.tool
        def double(number: int) -> int:
            """Double a number."""
            return number * 2

        @extension.command
        def count(arguments, context):
            """Count up."""
            context.state["count"] = context.state.get("count", 0) + int(arguments)
            return f"now {context.state['count']}"

        async def confirm(arguments):
            return {"answer": greenroom.interrupt(arguments)}

        extension.command(confirm, name="are-you-sure", hint="QUESTION")
'''


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "extensions", {"json.py": EXTENSION, "_shared.py": "raise SystemExit"})


def test_an_extension_adds_tools_and_middleware_once(rt, folder):
    model = ScriptedModel(call("double", number=21), "done")
    agent = rt.spawn("a", llm=model, extensions=folder)
    agent.add_tools(other=lambda: 1)
    agent.chat("go")
    assert (model.prompts[1]["system"], model.prompts[1]["messages"][-1]["content"]) == ("SHOUT", "42")
    assert [(c.name, c.hint, c.description) for c in agent.commands()] == [
        ("are-you-sure", "QUESTION", ""),
        ("count", "", "Count up."),
    ]


@pytest.mark.parametrize("options", [{}, {"script": "function count() { return 'script' }"}])
def test_a_command_runs_in_place_of_the_model_however_it_is_sent(rt, folder, options):
    agent = rt.spawn("a", llm=ScriptedModel(), extensions=[folder], **options)
    replies = [
        agent.chat("/count 1", key="k"),
        agent.chat("/count 1", key="k"),
        agent.send("/count 1").result(),
        *(event.reply for event in agent.chat_stream("/count 1") if event.type == "done"),
        agent.ref.ask("/count 1"),
        agent.steer("/count 1").result(),
    ]
    assert [reply.content for reply in replies] == ["now 1", "now 1", "now 2", "now 3", "now 4", "now 5"]
    assert agent.history() == []


def test_a_failed_command_fails_only_its_turn(rt, folder):
    agent = rt.spawn("a", llm=parrot, extensions=folder)
    with pytest.raises(greenroom.ToolError, match="/count raised ValueError"):
        agent.chat("/count many")
    assert agent.chat("/counter").content == "/counter"


def test_a_commands_question_is_answered_after_a_restart(folder, tmp_path):
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        [question] = rt.spawn("a", extensions=folder).chat("/are-you-sure Really?").pending
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        assert rt.spawn("a", extensions=folder).resume(question.id, "yes").output == {"answer": "yes"}


def test_another_agent_cannot_run_a_command(rt, folder):
    rt.spawn("peer", llm=parrot, extensions=folder)
    asker = rt.spawn("asker", peers=["peer"], script="async function go() { return host.ask('peer', '/count 1') }")
    assert "/count 1" in str(asker.call("go").output)


def test_python_in_other_folders_is_never_run(rt, tmp_path):
    write(tmp_path, {"a.py": "raise SystemExit", "extensions/a.py": "raise SystemExit", "b/SKILL.md": "Text."})
    assert [c.kind for c in rt.spawn("a", skills=tmp_path, prompts=tmp_path).commands()] == ["template", "skill"]


def test_a_package_can_import_its_own_modules(rt, tmp_path):
    write(tmp_path, {"kit/__init__.py": "from .inner import setup", "kit/inner.py": EXTENSION})
    assert rt.spawn("a", extensions=tmp_path).chat("/count 2").content == "now 2"


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("def (", "SyntaxError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("x = 1", "def setup"),
        ("async def setup(extension): pass", "def setup"),
        ("def setup(extension): extension.tool(1)", "a tool is"),
        ("def setup(extension): extension.middleware(1)", "middleware is"),
        ("def setup(extension): extension.command(lambda: 1)", "a command takes"),
        ("def setup(extension): extension.command(lambda text: 1)", "a command's name"),
    ],
)
def test_a_bad_extension_is_named(rt, tmp_path, source, complaint):
    with pytest.raises(greenroom.UsageError, match=rf"faulty\.py.*{complaint}"):
        rt.spawn("a", extensions=write(tmp_path, {"faulty.py": source}))


def test_command_decorates_with_settings_too(rt, tmp_path):
    source = """
        def setup(extension):
            @extension.command(name="z", hint="text")
            def shout(arguments):
                return arguments.upper()
    """
    agent = rt.spawn("a", extensions=write(tmp_path, {"shout.py": source}))
    assert (agent.chat("/z hi").output, agent.commands()[0].hint) == ("HI", "text")


def test_extensions_give_the_status_line_and_a_faulty_part_loses_no_other(rt, tmp_path):
    source = """
        def setup(extension):
            extension.command(lambda text, context: context.state.update(mode=text), name="mode")
            extension.status(lambda state: state.get("mode"))

            @extension.status
            def broken():
                raise OSError("a secret")

            @extension.status
            async def branch():
                return "main"
    """
    agent = rt.spawn("a", extensions=write(tmp_path, {"line.py": source}))
    assert agent.status_line() == ["broken: OSError", "main"]
    agent.chat("/mode plan")
    assert agent.status_line() == ["plan", "broken: OSError", "main"]
    assert rt.spawn("b").status_line() == []
