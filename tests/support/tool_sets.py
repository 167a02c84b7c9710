"""Calling a tool as a model would, and watching child processes."""

import json

import psutil

from greenroom.testing import call


def obedient(prompt):
    """A model that makes the call which the user's message spells out, and repeats the result."""
    last = prompt["messages"][-1]
    if last["role"] == "tool":
        return last["content"] if isinstance(last["content"], str) and last["content"] else "(no text)"
    if last["content"] == "list":
        return json.dumps([tool["name"] for tool in prompt["tools"] if tool["name"] != "read_result"])
    name, arguments = json.loads(last["content"])
    return call(name, **arguments)


def order(name, /, **arguments):
    return json.dumps([name, arguments])


def use(agent, name, /, **arguments):
    return agent.chat(order(name, **arguments)).content


def offered(agent):
    return json.loads(agent.chat("list").content)


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
