"""Two promises, against strict providers: no conversation is ever stuck, and a prompt only grows."""

from contextlib import suppress
from itertools import cycle, islice, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import greenroom
from support import PATIENCE, wait_until
from support.strict import BAD_PNG, FLAGGED, MODELS, TOOLS, Strict
from support.wire import PNG

each_format = pytest.mark.parametrize("form", MODELS)
WINDOW = 20_000

STEPS = st.one_of(
    st.lists(st.sampled_from(list(TOOLS)), min_size=1, max_size=3).map(
        lambda names: ("chat", "use " + " ".join(names))
    ),
    st.tuples(
        st.sampled_from(["chat", "cancel"]),
        st.sampled_from(["hi", "m" * 9000, "m" * 30_000, FLAGGED, greenroom.Image(PNG), greenroom.Image(BAD_PNG)]),
    ),
    st.sampled_from([("chat", "fail"), ("compact", None), ("new key", None)]),
    st.tuples(st.just("provider"), st.sampled_from(list(MODELS))),
    st.tuples(
        st.just("configure"),
        st.sampled_from(
            [
                {"system": "Be brief."},
                {"tools": []},
                {"tools": TOOLS},
                {"window": 3},
                {"window": None},
                {"compaction": greenroom.Compaction(max_tokens=1500)},
            ]
        ),
    ),
)


def cancel(agent, provider, content):
    """Leaves the message in the history unanswered, whether or not a provider would take it."""
    waiting = Strict("openai")
    waiting._check = lambda head, parts: None
    agent.configure(llm=waiting.model)
    turn = agent.send([content, "hang"])
    assert waiting.hanging.wait(PATIENCE)
    turn.cancel()
    turn.result(PATIENCE)
    agent.configure(llm=provider.model)


def play(form, steps):
    providers = {form: Strict(form, WINDOW) for form in MODELS}
    provider = providers[form]
    with greenroom.Runtime() as rt:
        agent = rt.spawn("a", llm=provider.model, tools=TOOLS)
        for kind, value in steps:
            with suppress(greenroom.ModelError):
                if kind == "chat":
                    agent.chat(value)
                elif kind == "compact":
                    agent.compact()
            if kind == "cancel":
                cancel(agent, provider, value)
            elif kind == "new key":
                provider.key += "+"
            elif kind == "provider":
                agent.configure(llm=(provider := providers[value]).model)
            elif kind == "configure":
                agent.configure(**value)
        before = agent.history()
        assert agent.chat("And now?").content == "ok"
        assert provider.taken[-1][1][-1].value.endswith("And now?")
        assert agent.history()[:-2] == before
    assert not [fault for each in providers.values() for fault in each.malformed]


@each_format
@settings(max_examples=15)
@given(steps=st.lists(STEPS, min_size=3, max_size=10))
def test_the_next_plain_message_is_answered(form, steps):
    play(form, steps)


@pytest.mark.slow
@each_format
@settings(max_examples=250)
@given(steps=st.lists(STEPS, max_size=20))
def test_the_next_plain_message_is_answered_after_many_more_conversations(form, steps):
    play(form, steps)


@each_format
@pytest.mark.parametrize("window", [None, 20_000], ids=["whole", "compacted"])
def test_each_request_extends_the_one_before_unless_it_follows_a_compaction(rt, form, window):
    provider, compacted_before = Strict(form, context_window=window or 10**6), set()

    class Watch:
        async def model(self, request, proceed):
            if request.summarising:
                compacted_before.add(len(provider.taken))
            return await proceed(request)

    events = []
    agent = rt.spawn("a", llm=provider.model, tools=TOOLS, middleware=[Watch()], subscribers=[events.append])
    messages = ["hi", "use small", "use picture small", "use broken", "m" * 2000, "hi", "use large", "use small small"]
    for message in islice(cycle(messages), 50):
        assert agent.chat(message).content == "ok"
    rewritten = {
        index
        for index, ((head, parts), (next_head, next_parts)) in enumerate(pairwise(provider.taken), 1)
        if (next_head, next_parts[: len(parts)]) != (head, parts)
    }
    notes = [str(parts).count("left out to save room") for _, parts in provider.taken]
    dropped_before = {index for index, (old, new) in enumerate(pairwise(notes), 1) if new > old}
    assert rewritten == compacted_before | dropped_before
    wait_until(lambda: sum(event.type == "done" for event in events) == 50)
    assert sum(event.type == "compacted" for event in events) == len(rewritten)
    assert 3 <= len(rewritten) <= 10 if window else not (rewritten or provider.refused)
