"""Agents share what they can, and an import does no more than it must, without either showing."""

import pytest

from support import run_python


def test_agents_with_equal_options_are_configured_apart(rt):
    def model(prompt):
        return f"{prompt['system']} {[tool['name'] for tool in prompt['tools'] if tool['name'] != 'read_result']}"

    def one():
        return 1

    def two():
        return 2

    tools = [one]
    first, second = (rt.spawn(name, llm=model, system="old", tools=tools) for name in "ab")
    first.configure(system="new")
    tools.append(two)
    third = rt.spawn("c", llm=model, system="old", tools=tools)
    replies = [agent.chat("hi").content for agent in (first, second, third)]
    assert replies == ["new ['one']", "old ['one']", "old ['one', 'two']"]


def test_a_key_of_one_agent_is_unknown_to_another(rt):
    first, second = (rt.spawn(name, llm=lambda prompt: prompt["messages"][-1]["content"]) for name in "ab")
    assert [first.chat("one", key="k").content, second.chat("two", key="k").content] == ["one", "two"]


def test_the_serialiser_is_imported_only_once_there_is_a_tool():
    program = """
    import sys, greenroom
    greenroom.spawn("a", tools=[]).chat("hi")
    print("pydantic_core" in sys.modules)
    greenroom.spawn("b", tools={"now": lambda: 1})
    print("pydantic_core" in sys.modules)
    """
    assert run_python(program).split() == ["False", "True"]


@pytest.mark.parametrize("is_enabled", [True, False])
def test_an_import_on_use_leaves_the_garbage_collector_as_it_was(is_enabled):
    program = f"""
    import gc, greenroom
    gc.enable() if {is_enabled} else gc.disable()
    greenroom.Guard
    print(gc.isenabled())
    """
    assert run_python(program).strip() == str(is_enabled)
