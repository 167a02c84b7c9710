"""Whoever writes a chat's answer, it is checked, and only once."""

import json
from dataclasses import dataclass

import pytest

import greenroom
from greenroom.testing import ScriptedModel


@dataclass
class Refund:
    euros: int


def returning(value):
    return f"function chat() {{ return {json.dumps(value)} }}"


@pytest.mark.parametrize("value", ['{"euros": 5}', {"euros": 5}])
def test_what_a_script_returns_is_typed_and_validated(rt, value):
    assert rt.run("Go", script=returning(value), output=Refund).output == Refund(5)
    with pytest.raises(greenroom.OutputError, match="did not pass `validate`"):
        rt.run("Go", script=returning(value), output=Refund, validate=lambda refund, _: refund.euros < 5)


@pytest.mark.parametrize("value", ["No", {"euros": "many"}])
def test_a_script_cannot_return_what_is_not_the_output(rt, value):
    with pytest.raises(greenroom.OutputError, match="did not match `output`"):
        rt.run("Go", script=returning(value), output=Refund)


def test_other_functions_and_turn_middleware_answer_as_they_like(rt):
    class Closed:
        async def turn(self, turn, proceed):
            return "We are closed."

    assert rt.spawn("a", script="function count() { return 3 }", output=Refund).call("count").output == 3
    assert rt.run("Go", output=Refund, middleware=[Closed()]).content == "We are closed."


def test_an_answer_that_came_before_a_pause_is_not_validated_again(tmp_path):
    seen = []
    options = {
        "llm": ScriptedModel('{"euros": 5}'),
        "output": Refund,
        "validate": lambda refund, _: seen.append(refund),
        "script": "async function chat(text) { const r = await host.chat(text); await host.interrupt('?'); return r }",
    }
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        (question,) = rt.spawn("a", **options).chat("Go").pending
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        assert [rt.spawn("a", **options).resume(question.id, True).output] == seen == [Refund(5)]


def test_an_answer_that_corrects_itself_in_mid_sentence_goes_back_to_the_model(rt):
    llm = ScriptedModel('First: {"euros": 1}. No, it is {"euros": 2}', '{"euros": 3}')
    assert rt.run("Go", llm=llm, output=Refund).output == Refund(3)


def test_a_pattern_after_the_answer_is_no_second_answer(rt):
    llm = ScriptedModel('{"euros": 1}\nIt has the form {"euros": N}.')
    assert rt.run("Go", llm=llm, output=Refund).output == Refund(1)
