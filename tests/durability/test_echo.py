"""A forgotten `llm=` must not spoil a stored conversation."""

import pytest

import greenroom


@pytest.fixture
def store(tmp_path):
    with greenroom.Runtime(tmp_path / "s.db") as rt:
        rt.spawn("real", llm=lambda prompt: "An answer.").chat("Hello")
    return tmp_path / "s.db"


def test_it_refuses_where_another_model_wrote_and_reading_still_works(store):
    with greenroom.Runtime(store) as rt:
        agent = rt.spawn("real")
        for ask in (lambda: agent.chat("More"), agent.compact, lambda: agent.fork("copy").chat("More")):
            with pytest.raises(greenroom.UsageError, match="Give the agent its llm="):
                ask()
        assert [each["content"] for each in agent.history()] == ["Hello", "An answer."]
        agent.configure(llm=lambda prompt: "Again.")
        assert agent.chat("More").content == "Again."


def test_it_goes_on_with_its_own_replies_and_with_a_given_history(store):
    class Shout:
        async def model(self, request, proceed):
            return (await proceed(request))["content"].upper()

    for _ in range(2):
        with greenroom.Runtime(store) as rt:
            agent = rt.spawn("toy", history=rt.get("real").history(), middleware=[Shout()])
            assert agent.chat("hi").content.endswith("HI")


def test_middleware_may_supply_the_model(store):
    class Route:
        async def model(self, request, proceed):
            request.llm = lambda prompt: "Routed."
            return await proceed(request)

    with greenroom.Runtime(store) as rt:
        assert rt.spawn("real", middleware=[Route()]).chat("More").content == "Routed."


def test_it_refuses_behind_middleware_too(store):
    with greenroom.Runtime(store) as rt, pytest.raises(greenroom.UsageError, match="Give the agent its llm="):
        rt.spawn("real", middleware=[greenroom.CallBudget(model_calls=5)]).chat("More")
