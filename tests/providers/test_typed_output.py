"""Unions, lists, JSON among prose, and the events of an answer or a call that streams."""

import dataclasses
import json
from typing import Annotated, Literal

import jsonschema
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typing_extensions import TypedDict

import greenroom
from greenroom.testing import ScriptedModel
from support.wire import FORMATS, Mock, mode_of

OSLO = {"name": "Oslo", "people": 7}


class City(pydantic.BaseModel):
    name: str
    people: int = pydantic.Field(gt=0)


class Approve(pydantic.BaseModel):
    reason: str


class Reject(pydantic.BaseModel):
    reason: str


class Cat(pydantic.BaseModel):
    pet: Literal["cat"]


class Dog(pydantic.BaseModel):
    pet: Literal["dog"]


def answer(rt, output, *texts):
    return rt.spawn("a", llm=ScriptedModel(*texts), output=output, limits=greenroom.Limits(output_retries=0)).chat("hi")


def typing_out(text, size=3):
    async def llm(prompt):
        for at in range(0, len(text), size):
            yield text[at : at + size]

    return llm


def partials(rt, output, text, size=3):
    stream = rt.spawn("a", llm=typing_out(text, size), output=output).chat_stream("hi")
    return [event.output for event in stream if event.type == "partial"], stream.result().output


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(
    ("output", "data", "value"),
    [
        (Approve | Reject, {"kind": "Reject", "value": {"reason": "no"}}, Reject(reason="no")),
        (list[Approve] | list[Reject], {"kind": "list[Reject]", "value": [{"reason": "a"}]}, [Reject(reason="a")]),
        (Cat | Dog, {"pet": "dog"}, Dog(pet="dog")),
        (list[City], [OSLO], [City(**OSLO)]),
        (City | str, "Which?", "Which?"),
        (City | None, OSLO, City(**OSLO)),
    ],
)
def test_every_provider_has_its_own_mode(rt, form, output, data, value):
    data = data if output == list[City] and not form.startswith("openai") else {"result": data}
    mock = Mock(form, {"texts": [json.dumps(data)]})
    assert rt.spawn("a", llm=mock.model, output=output).chat("hi").output == value
    jsonschema.validate(data, mode_of(form, mock.bodies[0]))
    assert "type" in mode_of(form, mock.bodies[0])


@pytest.mark.parametrize(
    ("output", "text", "value"),
    [
        (City | Approve, '{"reason": "a"}', Approve(reason="a")),
        (City, 'Here it is: {"name": "Oslo", "people": 7}\nAnything else?', City(**OSLO)),
        (Approve, 'Sure. {"reason": "use ```x```: {}"}', Approve(reason="use ```x```: {}")),
        (list[int], "As [1] shows, and\n[this](link) too:\n[2, 3]", [2, 3]),
        (int, "```json\n4\n```", 4),
        (City | str, "Which country?", "Which country?"),
        (City | str, "42", "42"),
        (City | str, "Try:\n```\n42\n```", "Try:\n```\n42\n```"),
        (City | str, 'Found it: {"name": "Oslo", "people": 7}', City(**OSLO)),
    ],
)
def test_an_answer_that_can_mean_one_thing_is_taken(rt, output, text, value):
    assert answer(rt, output, text).output == value


@pytest.mark.parametrize(
    ("output", "text", "cause"),
    [
        (Approve | Reject, '{"reason": "a"}', "one of the kinds"),
        (Approve | Reject, '{"reason": "a", "more": 1}', "one of the kinds"),
        (Approve, 'Not this: {"reason": "a"}. But: {"reason": "b"}', "more than one"),
        (Approve, 'So: {"inner": {"reason": "a"}', "not JSON"),
        (City | str, '{"name": "Oslo", "people": 0}', "people"),
        (City | str, '{"name": "Oslo", ', "not JSON"),
    ],
)
def test_no_answer_is_guessed_at(rt, output, text, cause):
    with pytest.raises(greenroom.OutputError, match=cause):
        answer(rt, output, text)


def test_partials_grow_and_validators_see_only_the_whole_answer(rt):
    ran = []

    @dataclasses.dataclass
    class Step:
        text: Annotated[str, pydantic.AfterValidator(lambda text: ran.append("field") or text)]

        def __post_init__(self):
            ran.append("post")

    class Plan(pydantic.BaseModel):
        title: str = pydantic.Field(pattern="^A plan$")
        steps: list[Step] = []

        @pydantic.model_validator(mode="before")
        @classmethod
        def before(cls, data):
            return ran.append("before") or data

        def model_post_init(self, context):
            ran.append("init")

    seen, whole = partials(rt, Plan, 'Here:\n```json\n{"title": "A plan", "steps": [{"text": "Pack a bag"}]}\n```', 1)
    assert sorted(ran) == ["before", "field", "init", "post"]
    assert {"A p", "A plan"} <= {plan.title for plan in seen}
    assert "Pack" in {step.text for plan in seen for step in plan.steps}
    assert seen[-1].model_dump() == whole.model_dump()


class Sizes(TypedDict, total=False):
    type: int
    pattern: list[int]


@pytest.mark.parametrize(
    ("output", "data", "expected"),
    [
        (Sizes, {"type": 123, "pattern": [45]}, [{}, {"type": 123}, {"type": 123, "pattern": []}]),
        (list[City], {"result": [OSLO, OSLO]}, [[], [City(**OSLO)], [City(**OSLO)] * 2]),
        (Approve | Reject, {"kind": "Reject", "value": {"reason": "a"}}, [Reject(reason=""), Reject(reason="a")]),
        ({"type": "array"}, ["ab"], [[""], ["a"], ["ab"]]),
    ],
)
def test_partials_of_each_kind_of_output(rt, output, data, expected):
    assert partials(rt, output, json.dumps(data), 1)[0][: len(expected)] == expected


def test_the_partials_of_a_long_answer_add_up_to_a_multiple_of_it(rt):
    seen, whole = partials(rt, list[str], json.dumps(["word"] * 5000), 8)
    assert len(whole) < sum(map(len, seen)) < 55 * len(whole)


@given(st.lists(st.text(max_size=5), max_size=4), st.integers(1, 5))
def test_each_partial_is_a_beginning_of_the_answer(words, size):
    with greenroom.Runtime() as rt:
        for seen in partials(rt, list[str], json.dumps(words), size)[0]:
            assert all(word.startswith(start) for start, word in zip(seen, words[: len(seen)], strict=True))


def arguments_in(stream):
    calls = {}
    for event in stream:
        if event.type == "retry":
            calls.clear()
        elif event.type == "tool_delta":
            calls.setdefault((event.index, event.name), []).append(event.delta)
    return {key: json.loads("".join(pieces)) for key, pieces in calls.items()}


@pytest.mark.parametrize("form", ["openai", "openai-responses", "anthropic"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_arguments_stream(rt, form, wrapped):
    ran = []
    mock = Mock(form, {"texts": ["So"], "calls": [("add", {"n": 1}), ("add", {"n": 2})]})
    llm = (lambda prompt: mock.model(prompt)) if wrapped else mock.model
    agent = rt.spawn("a", llm=llm, tools={"add": lambda n: ran.append(n)})
    assert arguments_in(agent.chat_stream("hi")) == {(0, "add"): {"n": 1}, (1, "add"): {"n": 2}}
    assert sorted(ran) == [1, 2]


def test_a_callable_streams_a_call_and_may_start_again(rt):
    def llm(prompt):
        if len(prompt["messages"]) > 1:
            yield prompt["messages"][-1]["content"]
            return
        yield {"tool_delta": {"name": "double", "delta": '{"x'}}
        yield {"retry": "oops"}
        yield {"tool_delta": {"name": "double", "delta": '{"n"'}}
        yield {"tool_delta": {"name": "double", "delta": ": 4}"}}
        yield {"tool_calls": [{"name": "double", "arguments": {"n": 4}}]}

    stream = rt.spawn("a", llm=llm, tools={"double": lambda n: n * 2}).chat_stream("hi")
    assert arguments_in(stream) == {(0, "double"): {"n": 4}}
    assert stream.result().content == "8"


def test_no_partial_shows_what_a_guard_holds_back(rt):
    guard = greenroom.Guard(output=lambda text, turn: text.replace("secret", "x"))
    agent = rt.spawn("a", llm=typing_out('["secret"]'), output=list[str], middleware=[guard])
    assert [event.output for event in agent.chat_stream("hi") if event.type == "partial"] == [["x"]]


def test_previews_make_a_finished_item_once_and_forget_it_on_a_retry(rt):
    class Stop(pydantic.BaseModel):
        name: str

    class Route(pydantic.BaseModel):
        stops: list[Stop] = []
        days: list[int] = pydantic.Field([], alias="nights")

    faulty = ['{"stops": [{"name": "X"}, {"name": "Y"}', '], "nights": "no"}']
    whole = ['{"stops": [{"name": "A"}, {"name": "B', 'b"}, {"name": "C"}], "nights": [1, 2, ', "3]}"]
    answers = iter([faulty, whole])
    events = rt.spawn("a", llm=lambda prompt: iter(next(answers)), output=Route).chat_stream("hi")
    *_, first, second, last = (event.output for event in events if event.type == "partial")
    assert [[stop.name for stop in each.stops] for each in (first, second)] == [["A", "B"], ["A", "Bb", "C"]]
    assert (second.days, last.days) == ([1, 2], [1, 2, 3])
    assert first.stops[0] is last.stops[0] and last == events.result().output
