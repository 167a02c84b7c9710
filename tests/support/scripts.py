"""Short ways to run a script, or model-written code."""

import itertools

import greenroom
from greenroom.testing import ScriptedModel, call

_numbers = itertools.count()


def scripted(rt, script, **options):
    return rt.spawn(f"scripted-{next(_numbers)}", script=script, **options)


def run(rt, body, *args, **options):
    """The value of an async function with this body."""
    return scripted(rt, f"async function main(...args) {{ {body} }}", **options).call("main", *args).output


def coding_model():
    """Runs each user message as code, several at once if they are parted by `---`, and answers with the results."""

    def step(prompt):
        messages = prompt["messages"]
        if messages[-1]["role"] == "user":
            return [call("run_js", code=code) for code in messages[-1]["content"].split("\n---\n")]
        results = itertools.takewhile(lambda message: message["role"] == "tool", reversed(messages))
        return "\n---\n".join(reversed([message["content"] for message in results]))

    return ScriptedModel(then=step)


def coder(rt, tools=(), *, name=None, code_mode=None, **options):
    code_mode = code_mode or greenroom.CodeMode(tools)
    return rt.spawn(name or f"coder-{next(_numbers)}", llm=coding_model(), tools=[code_mode], **options)


def recorder(done, **settings):
    """A tool named `write`, which adds its argument to `done`."""

    @greenroom.tool(**settings)
    def write(item: str) -> str:
        done.append(item)
        return f"wrote {item}"

    return write


def say(agent, *snippets):
    return [agent.chat(code).content for code in snippets]
