"""All that a function's hints and docstring say is read."""

import datetime
from functools import partial
from typing import Annotated, Literal, NotRequired, Unpack

import pydantic
import pytest
from typing_extensions import TypedDict

import greenroom
from greenroom.testing import ScriptedModel
from support.scripts import run
from support.values import result_of, use


class Slot(pydantic.BaseModel):
    hours: list[int]


class Options(TypedDict):
    city: str
    days: NotRequired[int]


def test_hinted_args_are_offered_as_a_list(rt):
    def total(scale: int = 2, *numbers: float, unit: str = "m"):
        return f"{scale * sum(numbers)} {unit}"

    assert use(rt, total)[0]["parameters"]["properties"]["numbers"]["items"] == {"type": "number"}
    assert result_of(rt, total, {"numbers": [1, "2"], "unit": "km"}) == ("6.0 km", False)
    assert result_of(rt, total, {"scale": 3}) == ("0 m", False)
    assert result_of(rt, total, {"numbers": ["x"]})[1]


def test_hinted_kwargs_are_checked(rt):
    def count(label: str, **counts: int):
        return counts

    def forecast(**options: Unpack[Options]):
        return options

    assert use(rt, count)[0]["parameters"]["additionalProperties"] == {"type": "integer"}
    assert result_of(rt, count, {"label": "x", "a": "5"}) == ('{"a":5}', False)
    assert result_of(rt, count, {"label": "x", "a": "many"})[1]
    assert use(rt, forecast)[0]["parameters"]["required"] == ["city"]
    assert result_of(rt, forecast, {"city": "Oslo"}) == ('{"city":"Oslo"}', False)
    assert result_of(rt, forecast, {"city": "Oslo", "other": 1})[1]


def test_a_handlers_hints_are_checked(rt):
    def book(day: datetime.date, note, /, count: int = 1, *slots: Slot):
        return [day.year, note, count * 2, [slot.hours for slot in slots]]

    def attempt(*arguments):
        return run(rt, 'return host.call("book", ...args).catch((e) => e.message)', *arguments, handlers={"book": book})

    assert attempt("2024-05-01", "5") == [2024, "5", 2, []]
    assert attempt("2024-05-01", None, "5", {"hours": ["9"]}) == [2024, None, 10, [[9]]]
    assert "did not run. day:" in attempt("soon", "")


def test_a_signals_schema_is_its_handlers_hint(rt):
    def booked(slot: Slot):
        return slot.hours

    agent = rt.spawn("a", signals=[greenroom.Signal("booked", booked)])
    assert agent.signal("booked", {"hours": ["9"]}).result().output == [9]
    with pytest.raises(greenroom.UsageError, match="hours"):
        agent.signal("booked", {})


@pytest.mark.parametrize(
    ("docstring", "description"),
    [
        ("Refund.\n\nArgs:\n    order: The number\n        on it.\n    key: Hidden.", "Refund."),
        (
            "Refund.\n\nArgs:\n    order (int): The number\n        on it.\n\nReturns:\n    Cents.\n\nOnly once.",
            "Refund.\n\nReturns:\n    Cents.\n\nOnly once.",
        ),
        (
            "Refund.\n\nArgs:\n    order: The number\n        on it.\n    other: Gone.",
            "Refund.\n\nArgs:\n    other: Gone.",
        ),
        (
            "Refund.\n\nParameters\n----------\norder : int\n    The number\n    on it.\n\nNotes\n-----\nOnly once.",
            "Refund.\n\nNotes\n-----\nOnly once.",
        ),
        ("Refund.\n\n:param int order: The number\n    on it.\n:returns: Cents.", "Refund.\n\n:returns: Cents."),
    ],
)
def test_a_docstring_is_divided_and_nothing_is_lost(rt, docstring, description):
    def refund(order: Annotated[int, "Positive."], key=None): ...

    refund.__doc__ = docstring
    offered = use(rt, partial(refund, key=1))[0]
    assert offered["description"] == description
    assert offered["parameters"]["properties"]["order"]["description"] == "Positive. The number\non it."


def test_json_text_is_read_only_where_text_is_not_wanted(rt):
    seen = []

    class Watching:
        async def tool(self, call, proceed):
            seen.append(call.arguments["slot"])
            return await proceed(call)

    def book(slot: Slot | None, note: str | list[int], anything):
        return [slot.hours, note, anything]

    given = {"slot": '{"hours": "[9]"}', "note": "[1]", "anything": "{}"}
    assert result_of(rt, book, given, middleware=[Watching()]) == ('[[9],"[1]","{}"]', False)
    assert seen == [{"hours": [9]}]
    assert result_of(rt, book, given | {"slot": "[9]"})[1]


class Found(pydantic.BaseModel):
    number: str
    price: int


class NotFound(pydantic.BaseModel):
    reason: str = ""


class Answer(pydantic.BaseModel):
    flights: list[Found | NotFound]


@pytest.mark.parametrize(
    "wrong", ['{"number": "A", "price": 1.5}', '{"number": "A"}', '{"flight": "A"}', '{"number": "A", "reason": ""}']
)
def test_a_union_sends_a_faulty_answer_back(rt, wrong):
    model = ScriptedModel(f'{{"flights": [{wrong}]}}', '{"flights": [{"number": "A", "price": 2}, {}]}')
    reply = rt.spawn("a", llm=model, output=Answer).chat("x")
    assert reply.output.flights == [Found(number="A", price=2), NotFound()]


def test_a_tagged_union_still_ignores_other_keys(rt):
    class Paid(pydantic.BaseModel):
        kind: Literal["paid"]

    class Sent(pydantic.BaseModel):
        kind: Literal["sent"]
        by: str

    model = ScriptedModel('{"kind": "paid", "by": "card"}')
    assert rt.spawn("a", llm=model, output=Paid | Sent).chat("x").output == Paid(kind="paid")
