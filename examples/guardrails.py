"""A second model keeps users on topic, and a pattern hides card numbers in replies. Scripted models keep it offline."""

import re

import greenroom
from greenroom.testing import ScriptedModel

rt = greenroom.Runtime()
judge = rt.define("judge", llm=ScriptedModel("true", "false"), system="Is this message about banking?", output=bool)


def on_topic(text: str, turn: greenroom.TurnContext) -> None:
    if not judge.run(text).output:
        raise greenroom.Refused("I can only help with banking.")


def hide_cards(text: str, turn: greenroom.TurnContext) -> str:
    return re.sub(r"\b\d{12}(\d{4})\b", r"****\1", text)


bank = rt.define(
    "bank",
    llm=ScriptedModel("Your card is 4242424242424242."),
    middleware=[greenroom.Guard(input=on_topic, output=hide_cards)],
)
for message in ("Which card do I have?", "Do my maths homework."):
    try:
        print(bank.run(message).content)
    except greenroom.Refused as refusal:
        print("Refused:", refusal)
