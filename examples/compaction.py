"""A conversation of 200 turns on a model that takes 1,000 tokens. It runs offline."""

import re

import greenroom


def packed_in(prompt):
    """The numbers of the boxes that a prompt tells of, in its messages or in their summary."""
    text = " ".join(message["content"] for message in prompt["messages"])
    return [int(number) for number in re.findall(r"box (\d+)", text)]


def summariser(prompt):
    return f"The user has packed everything up to box {max(packed_in(prompt))}."


def model(prompt):
    return f"That makes {max(packed_in(prompt))}. This prompt held {len(prompt['messages'])} messages."


with greenroom.Runtime() as rt:
    mover = rt.spawn("mover", llm=model, compaction=greenroom.Compaction(llm=summariser, context_window=1000))
    for number in range(1, 200):
        mover.chat(f"I have packed box {number}.")
    print(mover.chat("I have packed box 200.").content)
    print(f"The history holds {len(mover.history())}.")
    print("Summary:", mover.compact().content)
