"""`greenroom.events` has every event."""

from typing import get_args, get_type_hints

import greenroom
from greenroom import events


def test_the_union_has_every_class_and_each_has_its_own_literal_type():
    members = get_args(events.Event)
    assert set(members) == set(events.Chunk.__base__.__subclasses__())
    assert {each.__name__ for each in members} == set(events.__all__) - {"Event"}
    for each in members:
        assert get_args(get_args(get_type_hints(each)["type"])[0]) == (each.type,) == (each.__struct_config__.tag,)


def test_a_streamed_event_is_an_instance_of_the_union(rt):
    assert {isinstance(event, greenroom.Event) for event in rt.spawn("a").chat_stream("Hi")} == {True}
