"""One call of one tool."""

import itertools

from greenroom.testing import ScriptedModel

_numbers = itertools.count()


def use(rt, function, arguments=None, **options):
    """What the model is offered, and the message that answers its call."""
    model = ScriptedModel({"tool_calls": [{"name": "t", "arguments": arguments or {}}]}, "Done.")
    agent = rt.spawn(f"user-{next(_numbers)}", llm=model, tools={"t": function}, **options)
    agent.chat("Go.")
    return model.prompts[0]["tools"][0], agent.history()[2]


def result_of(rt, function, arguments=None, **options):
    """The text of the result, and whether it is an error."""
    message = use(rt, function, arguments, **options)[1]
    return message["content"], message.get("is_error", False)
