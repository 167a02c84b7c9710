import asyncio
import logging
import socket

import pytest

import greenroom
from greenroom.actors.journal.records import pack
from greenroom.actors.stores import Change
from support.servers import PASSWORD, PgBouncer, Redis, running
from support.storage import all_text_of, applies, chat, ok, run


def tamper(server, url, in_postgres, in_redis):
    if isinstance(server, Redis):
        with server.client() as client:
            in_redis(client, url.partition("prefix=")[2])
    else:
        with server.driver.connect(url) as connection:
            connection.execute(in_postgres)


def test_a_newer_layout_is_refused(server):
    url = server.new_store()
    chat(url, "hi")
    tamper(server, url, "UPDATE greenroom_format SET version = 2", lambda r, prefix: r.set(f"{prefix}:format", 2))
    with pytest.raises(greenroom.StoreError, match=r"format 2.*Upgrade"):
        chat(url, "again")


def test_a_lost_tail_is_an_error(server):
    url = server.new_store()
    chat(url, "one", "two")
    tamper(
        server,
        url,
        "DELETE FROM greenroom_entries WHERE position = (SELECT max(position) FROM greenroom_entries)",
        lambda r, prefix: r.rpop(r.keys(f"{prefix}:stream:*")[0]),
    )
    with pytest.raises(greenroom.StoreError, match="damaged"):
        chat(url)


def test_a_store_that_vanishes_does_not_come_back_empty(server):
    url = server.new_store()
    with greenroom.Runtime(url) as rt:
        agent = rt.spawn("alice", llm=ok)
        agent.chat("one")
        tamper(server, url, "DROP TABLE greenroom_rows", lambda r, prefix: r.delete(*r.keys(f"{prefix}:*")))
        for attempt in (agent.history, lambda: agent.chat("two")):
            with pytest.raises(greenroom.StoreError):
                attempt()


def test_a_connection_that_was_cut_while_idle_is_replaced_unnoticed(server):
    url = server.new_store()

    async def scenario(store):
        await store.commit(Change((1, 0, b"one")))
        tamper(
            server,
            url,
            "SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE application_name = 'greenroom'",
            lambda r, prefix: r.client_kill_filter(_type="normal", skipme=True),
        )
        await store.commit(Change((1, 1, b"two")))
        assert await store.read(1) == [b"one", b"two"]

    run(url, scenario)


@pytest.mark.parametrize("fault", ["wrong password", "no server"])
def test_a_failure_to_connect_names_the_server_and_never_the_password(server, fault, caplog):
    caplog.set_level(logging.DEBUG)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = server.url(deaf.getsockname()[1]) if fault == "no server" else server.url().replace("@", "x@")
        with pytest.raises(greenroom.StoreError, match=r"store 127\.0\.0\.1:\d+/") as caught:
            chat(url, "hi")
    assert "store failed" in caplog.text
    assert PASSWORD not in all_text_of(caught.value) + caplog.text


@pytest.mark.parametrize("scheme", ["postgresql", "redis", "mysql", "postgresql+psycopg"])
@pytest.mark.parametrize("password", ["hun/ter2", "12/hunter2", "hun@ter2", "hun#ter2", "hun?ter2", "[hunter2"])
def test_a_url_that_cannot_be_read_is_refused_without_being_repeated(scheme, password):
    with pytest.raises(greenroom.UsageError) as caught:
        greenroom.Runtime(f"{scheme}://me:{password}@127.0.0.1/0")
    assert "hun" not in all_text_of(caught.value)
    assert "ter2" not in all_text_of(caught.value)


@pytest.mark.parametrize("location", ["", ":memory:", "host=db password=hunter2", "a\0b", 5, b"a.db"])
def test_what_is_not_meant_as_a_file_does_not_become_one(location):
    with pytest.raises(greenroom.UsageError, match="store is"):
        greenroom.Runtime(location)


def test_a_key_too_long_for_postgres_is_refused(postgres_server):
    async def scenario(store):
        with pytest.raises(greenroom.StoreError, match="more than 2600 bytes"):
            await store.commit(Change(rows={("t", b"k" * 2601): b""}))

    run(postgres_server.new_store(), scenario)


def test_a_full_redis_writes_nothing():
    async def scenario(store):
        await store.commit(Change((1, 0, b"one")))
        client.config_set("maxmemory", 1)
        with pytest.raises(greenroom.StoreError, match="memory"):
            await store.commit(Change((1, 1, b"two"), {("t", b"k"): b""}))
        client.config_set("maxmemory", 0)
        assert (await store.read(1), await store.scan("t")) == ([b"one"], [])

    with running(Redis) as server, server.client() as client:
        run(server.url(), scenario)


@pytest.mark.parametrize(
    ("settings", "forbidden", "risk", "complaint"),
    [
        ({"appendonly": "no"}, [], "crash", r"appendonly yes \(it has no\)"),
        ({"appendfsync": "everysec"}, [], "crash", r"appendfsync always \(it has everysec\)"),
        ({"no-appendfsync-on-rewrite": "yes"}, [], "crash", "on-rewrite no"),
        ({"maxmemory-policy": "allkeys-lru"}, [], "eviction", "it has allkeys-lru"),
        ({"maxmemory-policy": "volatile-lru"}, ["-config"], "crash", "does not tell"),
        ({"maxmemory-policy": "allkeys-lfu"}, ["-config"], "crash,eviction", "it has allkeys-lfu"),
        ({}, ["-config", "-info"], "crash,eviction", r"noeviction \(it does not tell\)"),
    ],
)
def test_a_redis_that_can_lose_turns_is_refused_unless_the_url_accepts_it(settings, forbidden, risk, complaint):
    with running(Redis) as server, server.client() as client:
        for name, value in settings.items():
            client.config_set(name, value)
        client.execute_command("ACL", "SETUSER", "default", *forbidden)
        for accepted in ("", "eviction" if risk == "crash" else "crash"):
            with pytest.raises(greenroom.StoreError, match=complaint) as caught:
                chat(f"{server.url()}?accept_loss={accepted}", "hi")
            assert f"accept_loss={'crash,eviction' if accepted else risk} " in str(caught.value)
        assert client.dbsize() == 0
        assert chat(f"{server.url()}?accept_loss={risk}", "hi") == ["hi"]


def test_an_unknown_risk_is_refused(redis_server):
    with pytest.raises(greenroom.UsageError, match="accept_loss is crash"):
        greenroom.Runtime(f"{redis_server.url()}?accept_loss=false")


def test_reads_that_wait_together_share_round_trips(server, proxy):
    async def scenario(store):
        streams = [2**62 + n for n in range(200)]
        changes = [Change((stream, 0, b"entry"), {("names", b"%d" % stream): pack([stream])}) for stream in streams]
        await asyncio.gather(*map(store.commit, changes))
        await store.read(1)
        proxy.trips = 0
        assert await store.read_named("names", b"%d" % streams[0], 0, "snapshots") == (2**62, (0, [b"entry"], None))
        assert proxy.trips == (2 if isinstance(server, Redis) else 1)
        reads = [(store.read_named("names", b"%d" % n), store.scan("names", b"%d" % n, limit=1)) for n in streams]
        assert all(await asyncio.gather(*(read for pair in reads for read in pair)))
        assert proxy.trips < 30

    run(proxy.url, scenario)


def test_postgres_works_behind_a_pooler_and_leaves_nothing_in_its_sessions(postgres_server):
    async def scenario(*stores):
        assert [payload async for payload in stores[0].listen(b"listener")] == []
        for position in range(8):
            assert sum(await asyncio.gather(*(applies(each, Change((1, position, b""))) for each in stores))) == 1

    with running(PgBouncer, postgres_server) as pooler:
        assert [chat(pooler.url(), *"abcdef") for _ in range(2)][-1] == [*"abcdefabcdef"]
        run(pooler.url(), scenario, connections=3)
        with postgres_server.driver.connect(pooler.url()) as connection:
            left = connection.execute(
                "SELECT name FROM pg_prepared_statements UNION SELECT pg_listening_channels() "
                "UNION SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'"
            )
            assert left.fetchall() == []


def test_redis_scripts_name_every_key_that_they_touch():
    with running(Redis) as server, server.client() as client, client.monitor() as monitor:
        with greenroom.Runtime(server.url()) as rt:
            rt.spawn("alice", llm=ok).chat("hi")
            rt.get("alice").delete()
        client.echo("end")
        declared, touched = [], 0
        for command in iter(monitor.next_command, None):
            name, *words = command["command"].split(" ")
            if name == "ECHO":
                break
            if name == "EVALSHA":
                declared = words[2 : 2 + int(words[1])]
            elif command["client_type"] == "lua" and not name.startswith("PUB"):
                assert words[0] in declared
                touched += 1
        assert touched > 10
