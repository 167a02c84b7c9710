import asyncio

import pytest

import greenroom
from greenroom.testing import ScriptedModel, call
from support.tool_sets import obedient, order, use


def test_turns_are_undone_one_by_one_after_a_restart(root, tmp_path, workspace):
    (root / "a").write_text("one")
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        agent = rt.spawn("a", llm=obedient, tools=[workspace])
        use(agent, "edit_file", path="a", old="one", new="two")
        first = agent.history()
        use(agent, "write_file", path="b", content="new")
        use(agent, "find_files")
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        workspace = greenroom.Workspace(root)
        agent = rt.spawn("a", llm=obedient, tools=[workspace])
        assert workspace.undo(agent) == []
        assert workspace.undo(agent) == ["b"] and not (root / "b").exists() and agent.history() == first
        assert asyncio.run(workspace.aio.undo(agent)) == ["a"] and (root / "a").read_text() == "one"
        with pytest.raises(greenroom.UsageError, match="no turn"):
            workspace.undo(agent)


def test_nothing_is_undone_if_one_file_has_changed(rt, root, workspace):
    model = ScriptedModel([call("write_file", path=name, content="x") for name in "ab"], "Done.")
    agent = rt.spawn("b", llm=model, tools=[workspace])
    agent.chat("Go.")
    (root / "b").write_text("mine")
    with pytest.raises(greenroom.UsageError, match="b has changed"):
        workspace.undo(agent)
    assert (root / "a").exists() and (root / "b").read_text() == "mine" and len(agent.history()) == 5
    (root / "b").unlink()
    assert workspace.undo(agent) == ["a"]


def test_a_paused_turn_is_undone_from_its_first_message(rt, root):
    workspace = greenroom.Workspace(root, approval=["shell"])

    async def steer():
        await agent.aio.steer("And list it.")

    first = call("write_file", path="a", content="x"), call("steer")
    model = ScriptedModel(*first, call("write_file", path="b", content="x"), call("shell", command="ls"))
    agent = rt.spawn("b", llm=model, tools=[workspace, steer])
    assert agent.chat("Go.").pending and "And list it." in [message["content"] for message in agent.history()]
    assert workspace.undo(agent) == ["a", "b"] and agent.history() == [] and not agent.pending()


def test_an_imported_history_changes_no_file(agent, root, workspace):
    agent.chat(order("write_file", path="a", content="x"))
    agent.import_history(agent.export_history())
    assert workspace.undo(agent) == [] and (root / "a").exists()


def test_a_regenerated_turn_knows_the_files_as_its_recorded_calls_left_them(agent, root):
    use(agent, "write_file", path="f", content="a\n")
    agent.regenerate()
    assert use(agent, "write_file", path="f", content="b\n") == "Wrote f."
    agent.regenerate()
    agent.regenerate()
    assert use(agent, "edit_file", path="f", old="b", new="c") == "Edited f."
    (root / "f").write_text("c, and the user's\n")
    agent.regenerate()
    assert "has changed since" in use(agent, "edit_file", path="f", old="c", new="d")
