"""Tools: schemas, calls and results."""

import asyncio
import contextvars
import dataclasses
import datetime
import decimal
import enum
import functools
import json
import threading
import uuid
from typing import Annotated

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom.testing import ScriptedModel, call
from support import PATIENCE

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def results(rt, tools, *calls, **options):
    """The tool messages that the model sees after making these calls."""
    model = ScriptedModel(list(calls), "done")
    assert rt.spawn(uuid.uuid4().hex, llm=model, tools=tools, **options).chat("go").content == "done"
    return [message for message in model.prompts[1]["messages"] if message["role"] == "tool"]


def specs(rt, tools):
    model = ScriptedModel("ok")
    rt.spawn(uuid.uuid4().hex, llm=model, tools=tools).chat("go")
    return model.prompts[0]["tools"][:-1]  # The last is `read_result`.


def raw(name, arguments, **more):
    return {"tool_calls": [{"name": name, "arguments": arguments, **more}]}


class Unit(enum.Enum):
    CELSIUS = "c"


class Place(pydantic.BaseModel):
    city: str


def test_the_schema_comes_from_hints_and_the_docstring(rt):
    def weather(city: str, anything, days: Annotated[int, pydantic.Field(ge=1)] = 3, *, context: greenroom.ToolContext):
        """The forecast.

        Args:
            city: Where.
        """

    assert specs(rt, [weather]) == [
        {
            "name": "weather",
            "description": "The forecast.",
            "parameters": {
                "type": "object",
                "additionalProperties": False,
                "properties": {
                    "city": {"type": "string", "description": "Where."},
                    "anything": {},
                    "days": {"type": "integer", "minimum": 1, "default": 3},
                },
                "required": ["city", "anything"],
            },
        }
    ]


def test_arguments_arrive_as_the_hinted_types(rt):
    def typed(place: Place, unit: Unit, day: datetime.date, schema: int = pydantic.Field(5), _hidden: int = 1):
        return repr((place, unit, day, schema, _hidden))

    [result] = results(rt, [typed], call("typed", place={"city": "Oslo"}, unit="c", day="2027-01-02"))
    assert result["content"] == repr((Place(city="Oslo"), Unit.CELSIUS, datetime.date(2027, 1, 2), 5, 1))


def test_a_tool_may_have_a_json_schema(rt):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}

    @greenroom.tool(name="double", description="Twice n.", parameters=schema)
    def anything(**arguments):
        return arguments["n"] * 2

    assert specs(rt, [anything]) == [{"name": "double", "description": "Twice n.", "parameters": schema}]
    good, bad = results(rt, [anything], call("double", n=2), call("double", n="x"))
    assert good["content"] == "4"
    assert bad["is_error"]
    assert "n: 'x' is not of type 'integer'" in bad["content"]


def test_decorated_functions_methods_and_objects_stay_callable(rt):
    @greenroom.tool(idempotent=True)
    def add(a: int, b: int = 1):
        return a + b

    class Account:
        @greenroom.tool(timeout=5)
        def balance(self, currency: str):
            return f"7 {currency}"

        async def __call__(self, text: str):
            """Shout."""
            return text.upper()

    assert (add(1), Account().balance("EUR")) == (2, "7 EUR")
    tools = [add, Account().balance, Account()]
    assert [list(spec["parameters"]["properties"]) for spec in specs(rt, tools)] == [["a", "b"], ["currency"], ["text"]]
    answers = results(rt, tools, call("add", a=2), call("balance", currency="NOK"), call("Account", text="hi"))
    assert [answer["content"] for answer in answers] == ["3", "7 NOK", "HI"]


def test_settings_do_not_leak_to_the_undecorated_function(rt):
    def pay():
        return "paid"

    greenroom.tool(pay, approval=True)
    assert results(rt, [pay], call("pay"))[0]["content"] == "paid"


def test_what_a_partial_fixes_is_out_of_the_models_reach(rt):
    def read(user: str, **more):
        return user

    assert results(rt, [functools.partial(read, user="u1")], call("read", user="u2"))[0]["content"] == "u1"


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        ([lambda: 1], "name"),
        ([7], "a tool is a function"),
        (print, "tools is a list"),
        ([[results]], "unpack that list"),
        ([greenroom.CodeMode], r"give an instance, CodeMode\(\.\.\.\)"),
        ([results, results], "two tools are named"),
        ({"f": lambda a, /: 1}, "positional-only"),
    ],
)
def test_a_bad_tool_is_reported_at_spawn(rt, tools, cause):
    with pytest.raises(greenroom.UsageError, match=cause):
        rt.spawn("a", tools=tools)


def test_plain_tools_run_at_once_and_results_keep_call_order(rt):
    together = threading.Barrier(3, timeout=PATIENCE)
    finished = [threading.Event() for _ in range(4)]
    finished[3].set()

    def wait(n: int):
        together.wait()
        finished[n + 1].wait(PATIENCE)
        finished[n].set()
        return n

    assert [result["content"] for result in results(rt, [wait], *(call("wait", n=n) for n in range(3)))] == list("012")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_timed_out_tool_has_an_unknown_outcome(rt, is_async):
    def stuck(context: greenroom.ToolContext):
        context.cancelled.wait(PATIENCE)

    async def stuck_async():
        await asyncio.Event().wait()

    limits = greenroom.Limits(tool_seconds=0.05)
    [result] = results(rt, {"stuck": stuck_async if is_async else stuck}, call("stuck"), limits=limits)
    assert "unknown" in result["content"]
    assert "fail" not in result["content"]


@pytest.mark.parametrize(
    ("step", "told"),
    [
        (call("boom"), "ValueError"),
        (call("polite"), "Try Oslo."),
        (call("leave"), "RuntimeError"),
        (call("missing"), "The tools are: boom, polite, leave, add, read_result."),
        (call("bad name!"), "no tool named"),
        (call("add", a="x"), "a: Input should be a valid integer"),
        (call("add", a=1, c=1), "c: Extra inputs"),
        (raw("add", '{"a": "cut'), "not a complete JSON object"),
        (raw("add", "[1]"), "not a complete JSON object"),
        (raw("add", '{"a":' * 5000), "not a complete JSON object"),
    ],
)
def test_the_model_gets_an_error_that_it_can_correct(rt, step, told):
    def boom():
        raise ValueError("no such city")

    def polite():
        raise greenroom.ToolError("Try Oslo.")

    async def leave():
        raise SystemExit

    def add(a: int):
        raise AssertionError

    [result] = results(rt, [boom, polite, leave, add], step)
    assert result["is_error"]
    assert told in result["content"]
    assert "Traceback" not in result["content"]


@pytest.mark.parametrize("arguments", ["", "null", None, " "])
def test_no_arguments_are_an_empty_object(rt, arguments):
    assert results(rt, {"now": lambda: "noon"}, raw("now", arguments))[0]["content"] == "noon"


def test_a_call_without_a_name_is_dropped_and_repeated_ids_are_made_unique(rt):
    steps = raw("f", {}, id="same"), raw("", "", id=""), raw("f", {}, id="same")
    first, second = results(rt, {"f": lambda: 1}, *steps)
    assert first["tool_call_id"] == "same" != second["tool_call_id"]


@dataclasses.dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    ("value", "content"),
    [
        (None, "null"),
        (Point(1), '{"x":1}'),
        (datetime.date(2027, 1, 2), "2027-01-02"),
        (
            {"sum": decimal.Decimal("1.10"), "raw": b"hi", "nan": float("nan")},
            '{"sum":"1.10","raw":"aGk=","nan":"NaN"}',
        ),
        (["\ud83d"], '["\ufffd"]'),
    ],
)
def test_results_are_anything_that_pydantic_can_serialise(rt, value, content):
    assert results(rt, {"f": lambda: value}, call("f"))[0]["content"] == content


def test_a_result_that_cannot_be_stored_names_the_field_and_says_that_the_tool_ran(rt):
    cycle = {}
    cycle["self"] = cycle
    odd, circular = results(rt, {"odd": lambda: {"a": [object()]}, "cycle": lambda: cycle}, call("odd"), call("cycle"))
    assert "The tool ran, but the result['a'][0] cannot be stored" in odd["content"]
    assert "contains itself" in circular["content"]


def test_images_and_details(rt):
    def screenshot():
        return greenroom.ToolResult(["The page:", greenroom.Image(PNG)], details={"secret": 1})

    model = ScriptedModel(call("screenshot"), "ok")
    events = list(rt.spawn("a", llm=model, tools=[screenshot]).chat_stream("go"))
    text, image = model.prompts[1]["messages"][-1]["content"]
    assert (text["text"], image["media_type"]) == ("The page:", "image/png")
    assert [event.details for event in events if event.type == "tool_end"] == [{"secret": 1}]
    assert "secret" not in json.dumps(model.prompts)


def test_a_huge_result_is_clipped_and_can_be_read_on(rt):
    huge = "".join(f"{n:9d}," for n in range(500_000))

    def read_on(prompt):
        return call("read_result", call_id=prompt["messages"][-1]["tool_call_id"], offset=len(huge) - 20)

    model = ScriptedModel(call("dump"), read_on, "ok", "later")
    agent = rt.spawn("a", llm=model, tools={"dump": lambda: huge})
    agent.chat("go")
    preview = model.prompts[1]["messages"][-1]["content"]
    assert len(preview) <= greenroom.Limits().tool_result_chars
    assert "read_result" in preview
    assert [tool["name"] for tool in model.prompts[1]["tools"]] == ["dump", "read_result"]
    assert model.prompts[2]["messages"][-1]["content"] == huge[-20:]
    assert agent.chat("more").content == "later"


def test_a_tool_can_end_the_turn(rt):
    finish = greenroom.tool(lambda: {"total": 3}, name="finish", ends_turn=True)
    agent = rt.spawn("a", llm=ScriptedModel(call("finish"), "next"), tools=[finish])
    assert agent.chat("go").output == {"total": 3}
    assert agent.chat("more").content == "next"


def test_the_context_parameter(rt):
    def inspect(context: greenroom.ToolContext):
        context.update("halfway")
        context.state["count"] = context.state.get("count", 0) + 1
        return [context.agent, context.context, context.state, context.call_id]

    agent = rt.spawn("a", llm=ScriptedModel(call("inspect"), "ok", call("inspect"), "ok"), tools=[inspect])
    agent.chat("one")
    start, update, end = (e for e in agent.chat_stream("two", context={"user": 7}) if e.type.startswith("tool_"))
    assert json.loads(end.content) == ["a", {"user": 7}, {"count": 2}, start.id]
    assert update.update == "halfway"


def test_each_conversation_of_a_kind_has_its_own_state(rt):
    def note(text: str, context: greenroom.ToolContext):
        context.state.setdefault("notes", []).append(text)
        return context.state["notes"]

    def llm(prompt):
        last = prompt["messages"][-1]
        return last["content"] if last["role"] == "tool" else call("note", text=last["content"])

    kind = rt.define("user", llm=llm, tools=[note])
    turns = [kind(str(n)).send(f"{n}{part}") for part in "ab" for n in range(100)]
    assert [json.loads(turn.result().content) for turn in turns[100:]] == [[f"{n}a", f"{n}b"] for n in range(100)]


def test_state_that_cannot_be_stored_is_put_back(rt):
    def spoil(context: greenroom.ToolContext):
        context.state["lock"] = threading.Lock()

    def read(context: greenroom.ToolContext):
        return context.state

    model = ScriptedModel(call("spoil"), call("read"), "ok")
    rt.spawn("a", llm=model, tools=[spoil, read]).chat("go")
    assert "state['lock'] cannot be stored" in model.prompts[1]["messages"][-1]["content"]
    assert model.prompts[2]["messages"][-1]["content"] == "{}"


def test_the_callers_context_variables_reach_every_tool_and_no_later_turn(rt):
    tenant = contextvars.ContextVar("tenant", default="nobody")

    async def on_loop():
        return tenant.get()

    both = [call("on_loop"), call("on_thread")]
    agent = rt.spawn(
        "a", llm=ScriptedModel(both, "ok", both, "ok"), tools={"on_loop": on_loop, "on_thread": lambda: tenant.get()}
    )
    token = tenant.set("acme")
    agent.chat("one")
    tenant.reset(token)
    agent.chat("two")
    assert [m["content"] for m in agent.history() if m["role"] == "tool"] == ["acme", "acme", "nobody", "nobody"]


def test_tools_are_added_and_removed_while_the_agent_lives(rt):
    model = ScriptedModel(call("unlock"), call("secret"), "ok", call("secret"), "ok")
    agent = rt.spawn("a", llm=model, tools={"unlock": lambda: agent.add_tools(secret=lambda: "found")})
    agent.chat("one")
    agent.remove_tools("secret")
    agent.chat("two")
    _, found, gone = (message["content"] for message in agent.history() if message["role"] == "tool")
    assert found == "found"
    assert "The tools are: unlock, read_result." in gone


JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**100), 2**100)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text() | st.sampled_from("210"), inner, max_size=4),
)


@given(JSON)
def test_arguments_and_results_arrive_unchanged(value):
    received = []
    model = ScriptedModel(raw("mirror", json.dumps({"value": value})), "ok")
    with greenroom.Runtime() as rt:
        rt.spawn("a", llm=model, tools={"mirror": lambda value: received.append(value) or [value]}).chat("go")
        rt.get("a").stop()
        _, asked, answered, _ = rt.spawn("a").history()  # Rebuilt from the journal.
    for arrived in (received[0], asked["tool_calls"][0]["arguments"]["value"], json.loads(answered["content"])[0]):
        assert repr(arrived) == repr(value)


def test_decorating_again_keeps_the_approval(rt):
    gated = greenroom.tool(lambda: "wiped", name="wipe", approval=True)
    agent = rt.spawn("a", llm=ScriptedModel(call("erase")), tools=[greenroom.tool(gated, name="erase", timeout=300)])
    assert agent.chat("go").status == "paused"


def test_state_refuses_keys_that_json_would_change(rt):
    def count(context: greenroom.ToolContext):
        context.state["counts"] = [{7: 1}]

    assert "must be text; got 7" in results(rt, [count], call("count"))[0]["content"]


def test_a_result_that_ends_the_turn_must_match_output(rt):
    model = ScriptedModel(call("finish", x="no"), call("finish", x=1))
    finish = greenroom.tool(lambda x: {"x": x}, name="finish", ends_turn=True)
    assert rt.spawn("a", llm=model, tools=[finish], output=Point).chat("go").output == Point(1)
    assert "not a valid final answer" in model.prompts[1]["messages"][-1]["content"]
