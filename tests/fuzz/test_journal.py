"""A damaged journal is reported as such, and never read as another conversation."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

import greenroom
from greenroom.actors.journal.records import seal, unseal
from greenroom.actors.stores.memory import MemoryStore
from greenroom.testing import ScriptedModel, call
from support.fuzz import briefly, mangled, reshaped, result_or_error


class Lasting(MemoryStore):
    """It outlives its runtime, and gives `entries` in place of what was written."""

    durable = True
    entries = None

    async def read(self, stream, start=0):
        await asyncio.sleep(0)
        return await super().read(stream, start) if self.entries is None else self.entries[start:]


@pytest.fixture(scope="module")
def written():
    store = Lasting()
    with greenroom.Runtime(store) as rt:
        agent = rt.spawn("a", llm=ScriptedModel(call("add", a=2**70), "Done."), tools={"add": lambda a: a + 1})
        agent.chat("Add.", key="k")
        history = agent.history()
    (entries,) = store._streams.values()
    return store, entries, history


def read_with(store, entries, position, entry):
    store.entries = [*entries[:position], entry, *entries[position + 1 :]]
    with greenroom.Runtime(store) as rt:
        return rt.get("a").history()


@briefly
@given(st.data())
def test_an_entry_with_damaged_bytes_is_refused(written, data):
    store, entries, history = written
    position = data.draw(st.integers(0, len(entries) - 1))
    entry = data.draw(mangled(entries[position]).filter(lambda entry: entry != entries[position]))
    with pytest.raises(greenroom.StoreError):
        read_with(store, entries, position, entry)
    assert read_with(store, entries, position, entries[position]) == history


@briefly
@given(st.data())
def test_wrong_records_under_a_good_checksum_give_a_history_or_an_error(written, data):
    store, entries, _ = written
    position = data.draw(st.integers(0, len(entries) - 1))
    records = data.draw(reshaped(unseal(entries[position], position, "a")).filter(lambda it: "ud800" not in repr(it)))
    with result_or_error():
        assert isinstance(read_with(store, entries, position, seal(records, position)), list)
