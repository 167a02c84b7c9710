"""The caller reads the application's exception, and the store keeps only its type."""

import pytest

import greenroom


def fail(*_):
    raise RuntimeError("hunter2")


class Failing:
    async def turn(self, turn, proceed):
        fail()


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


@pytest.mark.parametrize(
    "options",
    [
        *({name: fail} for name in ("llm", "deps", "system", "validate")),
        {"middleware": [Failing()]},
        {"middleware": [greenroom.Guard(output=fail)]},
        {"graph": greenroom.Graph().add_node("n", llm=fail).add_edge(greenroom.START, "n")},
        {"llm": greenroom.model("openai-chat:any", base_url="http://127.0.0.1:9", api_key=fail)},
    ],
)
def test_the_text_of_an_exception_is_not_stored(tmp_path, options):
    with greenroom.Runtime(tmp_path / "a.db") as rt:
        agent = rt.spawn("a", **options)
        with pytest.raises(greenroom.Error, match="RuntimeError: hunter2"):
            agent.chat("Hi")
        assert "RuntimeError" in agent.record()
    assert b"hunter2" not in (tmp_path / "a.db").read_bytes()


def test_an_exception_that_cannot_be_printed_is_named(rt):
    def llm(prompt):
        raise Unprintable

    with pytest.raises(greenroom.ModelError, match="raised Unprintable"):
        rt.run("Hi", llm=llm)
