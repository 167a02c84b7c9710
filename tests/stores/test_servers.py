import logging
import socket

import pytest

import greenroom
from greenroom.actors.stores import Change
from support.servers import PASSWORD, Redis, running
from support.storage import all_text_of, chat, ok, run


@pytest.fixture(params=["postgres", "redis"])
def server(request):
    return request.getfixturevalue(f"{request.param}_server")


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
