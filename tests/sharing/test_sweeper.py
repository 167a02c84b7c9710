"""Finding work among rows that are damaged, or are for other programs."""

import greenroom
from greenroom.actors.journal.questions import due_key
from greenroom.actors.journal.records import pack
from greenroom.actors.sharing import sweeper
from greenroom.actors.stores import to_store
from greenroom.actors.stores.base import Change
from support import said, wait_until
from support.durable import in_store, payer, rows


def answered_while_down(path, extra_rows):
    """Leave `shop/1` with a decision that only a sweeper will find."""
    with greenroom.Runtime(path) as rt:
        question = rt.define("shop", **payer([]))("1").chat("go").pending[0]
    with greenroom.Runtime(path) as rt:
        rt.get("shop/1").approve(question.id)
    in_store(path, lambda store: store.commit(Change(rows=extra_rows)))


def test_bad_rows_are_skipped(tmp_path):
    path, paid = tmp_path / "store.db", []
    bad = {
        ("open", b"\xfe"): b"",
        ("open", b"shop/0"): b"damaged",
        ("owners", b"damaged"): b"\xc1",
        ("due", bytes(8) + b"\x00\xfe"): b"",
        ("due", due_key(0, "shop/0", "schedule s")): b"\xc1",
        ("inbox", b"shop/1\xffa"): b"\xc1",
        ("inbox", b"shop/1\xffb"): pack({"id": [], "time": 0, "input": ""}),
    }
    answered_while_down(path, bad)
    with greenroom.Runtime(path) as rt:
        shop = rt.define("shop", **payer(paid))
        wait_until(lambda: paid and not rows(path, "inbox"))
        assert shop("1").chat("again").status == "done"


def test_a_sweep_reads_one_page_of_others_rows_and_still_reaches_its_own(tmp_path, monkeypatch):
    path, paid, scans = tmp_path / "store.db", [], []
    monkeypatch.setattr(sweeper, "_PAGE", 10)
    monkeypatch.setattr(sweeper, "BEAT_SECONDS", 0.01)
    answered_while_down(path, {("due", due_key(0, f"other/{number}", "q")): b"" for number in range(100)})
    store = to_store(path)
    scan, find_due = store.scan, sweeper._Sweeper.find_due

    async def counted(table, *arguments):
        found = await scan(table, *arguments)
        if table == "due":
            scans[-1] += len(found)
        return found

    async def counted_sweep(self):
        scans.append(0)
        await find_due(self)

    monkeypatch.setattr(store, "scan", counted)
    monkeypatch.setattr(sweeper._Sweeper, "find_due", counted_sweep)
    with greenroom.Runtime(store) as rt:
        rt.define("shop", **payer(paid))
        wait_until(lambda: paid)
    assert max(scans) == 10


def test_a_request_for_a_deleted_conversation_does_not_enter_its_namesake(tmp_path):
    path = tmp_path / "store.db"
    with greenroom.Runtime(path) as rt:
        agent = rt.spawn("a")
        agent.chat("one")
        stream = agent._actor.journal.stream
        requests = {
            ("inbox", b"a\xff" + bytes(16) + meant.to_bytes(8)): pack({"id": text, "time": 0, "input": text})
            for text, meant in (("stale", stream - 1), ("two", stream))
        }
        in_store(path, lambda store: store.commit(Change(rows=requests)))
        wait_until(lambda: not rows(path, "inbox", "open"))
        assert [text for role, text in said(agent) if role == "user"] == ["one", "two"]
