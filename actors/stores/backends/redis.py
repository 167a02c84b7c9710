"""A store in Redis, under one prefix of keys."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from greenroom.actors.stores.backends.connection import (
    LAYOUT,
    Connection,
    Get,
    ReadTail,
    Scan,
    Subscription,
    Unusable,
    bundles,
    check_layout,
    whole,
)
from greenroom.actors.stores.backends.remote import CONNECT_SECONDS, PING_SECONDS, RemoteStore, silence_for, to_steps
from greenroom.actors.stores.base import EVERYONE, Change, Tail, snapshots_past
from greenroom.protocol.errors import UsageError

_SAFE_SETTINGS = {
    "crash": {"appendonly": "yes", "appendfsync": "always", "no-appendfsync-on-rewrite": "no"},
    "eviction": {"maxmemory-policy": "noeviction"},
}
"""For each way to lose data, the settings that prevent it."""

_PASSING_REPLIES = ("BUSY ", "MASTERDOWN", "NOREPLICAS", "READONLY")

# A batch is one script, so it is atomic, and it notices a server that has come back empty. Each of its steps is six
# arguments: an action, the places in KEYS of the two keys that it may touch, and three values.
_SCRIPT = """
if redis.call('EXISTS', KEYS[1]) == 0 then
    return redis.error_reply('ERR its data is gone: the server was flushed, or restarted without persistence')
end
local answers = {}
for i = 1, #ARGV, 6 do
    local action, first, second, a, b, c = unpack(ARGV, i, i + 5)
    first, second = KEYS[tonumber(first)], KEYS[tonumber(second)]
    %s
end
return answers
"""
_COMMIT = """
    if action == 'begin' then
        answers[#answers + 1] = 1
    elseif action == 'publish' then
        redis.pcall('PUBLISH', a, b)  -- A user who may not publish can still write.
    elseif answers[#answers] == 0 then
        -- An earlier step of this change conflicted.
    elseif action == 'absent' or action == 'equal' then
        if redis.call('HGET', first, a) ~= (action == 'equal' and b) then answers[#answers] = 0 end
    elseif action == 'append' then
        if (redis.call('HGET', second, a) or '0') == c then
            redis.call('RPUSH', first, b)
            redis.call('HINCRBY', second, a, 1)
        else
            answers[#answers] = 0
        end
    elseif action == 'put' then
        redis.call('HSET', first, a, b)
        redis.call('ZADD', second, 0, a)
    elseif action == 'delete' then
        redis.call('HDEL', first, a)
        redis.call('ZREM', second, a)
    else
        redis.call('UNLINK', first)
        redis.call('HDEL', second, a)
    end
"""
# A snapshot's step leaves its position and value for the step after it, which reads the entries.
_FETCH = """
    local answer = {}
    if action == 'get' then
        answer[1] = redis.call('HGET', first, a) or nil
    elseif action == 'scan' and redis.call('HLEN', first) ~= redis.call('ZCARD', second) then
        answer = 0
    elseif action == 'scan' then
        for n, key in ipairs(redis.call('ZRANGEBYLEX', second, a, b, 'LIMIT', 0, c)) do
            answer[n] = {key, redis.call('HGET', first, key)}
        end
    elseif action == 'snapshot' then
        local key = redis.call('ZREVRANGEBYLEX', second, b, a, 'LIMIT', 0, 1)[1]
        if key then answer = {(struct.unpack('>I8', key, 9)), redis.call('HGET', first, key)} end
    elseif action == 'read' then
        local snapshot = c == '1' and table.remove(answers) or {}
        local start = snapshot[1] or b
        answer = {redis.call('HGET', second, a) or '0', start, redis.call('LRANGE', first, start, -1), snapshot[2]}
    else
        answer = redis.pcall('PUBSUB', 'NUMSUB', a)[2] or 0
    end
    answers[#answers + 1] = answer
"""


class RedisStore(RemoteStore):
    """The prefix is `greenroom`, unless the URL has `?prefix=`."""

    def __init__(self, url: str, create: bool = True) -> None:
        super().__init__("Redis", url, create)
        if not self._accepted <= _SAFE_SETTINGS.keys():
            raise UsageError("in a Redis URL, accept_loss is crash, eviction or crash,eviction")

    def _parse(self, url: str) -> None:
        settings: dict[str, Any] = {"socket_connect_timeout": CONNECT_SECONDS}
        settings |= parse_url(url)  # type: ignore[no-untyped-call]
        self._prefix = settings.pop("prefix", "greenroom") + ":"
        self._accepted = set(filter(None, settings.pop("accept_loss", "").split(",")))
        # A commit that the driver sent twice would report a conflict with itself.
        self._settings = settings | {"retry": Retry(NoBackoff(), 0), "decode_responses": False}
        self._channel = f"{self._prefix}channel:{settings.get('db', 0)}:"  # A server's databases share channels.

    def _new_pool(self, is_heartbeat: bool) -> redis.ConnectionPool:
        settings: dict[str, Any] = {"socket_timeout": silence_for(is_heartbeat), **self._settings}
        return redis.ConnectionPool(**settings)

    def _new_connection(self, is_heartbeat: bool) -> Connection:
        return _RedisConnection(self._new_pool(is_heartbeat), self._prefix, self._channel, self._accepted)

    def _new_subscription(self) -> Subscription:
        return _RedisSubscription(self._new_pool(False), self._channel)

    def _is_passing(self, error: Exception) -> bool:
        if isinstance(error, redis.AuthenticationError):
            return False
        if isinstance(error, redis.ConnectionError | redis.TimeoutError | redis.ReadOnlyError | OSError):
            return True
        return isinstance(error, redis.ResponseError) and str(error).startswith(_PASSING_REPLIES)


class _Batch:
    """The keys and arguments of one run of a script."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.keys = {f"{prefix}format": 1}
        self.arguments: list[Any] = []

    def add(self, action: str, *values: object, keys: tuple[str, ...] = ()) -> None:
        places = [self.keys.setdefault(self._prefix + key, len(self.keys) + 1) for key in keys] or [1, 1]
        self.arguments += (action, *places, *values, "", "", "")[:6]

    def add_for_table(self, action: str, table: str, *values: object) -> None:
        self.add(action, *values, keys=(f"rows:{table}", f"keys:{table}"))

    def add_for_stream(self, action: str, stream: int, *values: object) -> None:
        self.add(action, stream, *values, keys=(f"stream:{stream}", "lengths"))


class _RedisConnection(Connection):
    def __init__(self, pool: redis.ConnectionPool, prefix: str, channel: str, accepted: set[str]) -> None:
        self._pool = pool
        self._prefix = prefix
        self._channel = channel
        self._accepted = accepted
        self._client: Any = redis.Redis(connection_pool=pool)
        self._scripts = {body: self._client.register_script(_SCRIPT % body) for body in (_COMMIT, _FETCH)}

    def open(self, may_create: bool) -> None:
        version = self._client.get(self._prefix + "format")
        check_layout(version and int(version), may_create)
        self._check_durability()
        if version is None:
            self._client.set(self._prefix + "format", LAYOUT, nx=True)

    def _check_durability(self) -> None:
        """Refuse a server that can lose data in a way that the URL does not accept, or that will not say."""
        risks, needs = set(), []
        for risk, settings in _SAFE_SETTINGS.items():
            for name, safe in () if risk in self._accepted else settings.items():
                value = self._setting(name)
                # The volatile policies evict only keys that expire, and none of ours does.
                if value != safe and not (value or "").startswith("volatile-"):
                    risks.add(risk)
                    needs.append(f"{name} {safe} ({f'it has {value}' if value else 'it does not tell'})")
        if risks:
            raise Unusable(
                f"can lose acknowledged turns. It needs {', '.join(needs)}. "
                f"To use it as it is, add accept_loss={','.join(sorted(risks | self._accepted))} to the URL's query"
            )

    def _setting(self, name: str) -> str | None:
        """Managed servers often forbid `CONFIG`, or hide some settings. `INFO` still gives the eviction policy."""
        found: dict[str, str] = {}
        with suppress(redis.ResponseError):
            found = self._client.config_get(name)
        if name in found:
            return found[name]
        with suppress(redis.ResponseError):
            found = self._client.info()
        return found.get(name.replace("-", "_"))

    def is_usable(self) -> bool:
        return True  # The pool checks its connection before each command.

    def close(self) -> None:
        self._pool.disconnect()

    def commit(self, changes: list[Change]) -> list[bool]:
        batch = _Batch(self._prefix)
        for step in to_steps(changes):
            if step.action == "begin":
                batch.add(step.action)
            elif step.action in ("append", "drop"):
                batch.add_for_stream(step.action, step.stream, step.value, step.position)
            else:
                batch.add_for_table(step.action, step.table, step.key, step.value)
        for address, bundle in bundles(changes).items():
            batch.add("publish", self._channel + address.hex(), bundle)
        return [bool(applied) for applied in self._run(_COMMIT, batch)]

    def fetch(self, queries: list[Any]) -> list[Any]:
        batch = _Batch(self._prefix)
        for query in queries:
            if isinstance(query, Get):
                batch.add_for_table("get", *query)
            elif isinstance(query, Scan):
                stop = b"+" if query.stop is None else b"(" + query.stop
                limit = -1 if query.limit is None else query.limit
                batch.add_for_table("scan", query.table, b"[" + query.start, stop, limit)
            elif isinstance(query, ReadTail):
                if query.snapshots is not None:
                    start, stop = snapshots_past(query.stream, query.start)
                    batch.add_for_table("snapshot", query.snapshots, b"[" + start, b"(" + stop)
                batch.add_for_stream("read", query.stream, query.start, int(query.snapshots is not None))
            else:
                batch.add("listeners", self._channel + query.address.hex())
        return [_answer(query, found) for query, found in zip(queries, self._run(_FETCH, batch), strict=True)]

    def _run(self, script: str, batch: _Batch) -> list[Any]:
        answers: list[Any] = self._scripts[script](keys=list(batch.keys), args=batch.arguments)
        return answers


def _answer(query: object, found: Any) -> object:
    if isinstance(query, Get):
        return next(iter(found), None)
    if isinstance(query, Scan):
        return Unusable("is damaged: a table has lost rows") if found == 0 else [(key, value) for key, value in found]
    if isinstance(query, ReadTail):
        length, start, *rest = found
        return whole(int(length), Tail(int(start), *rest))
    return found


class _RedisSubscription(Subscription):
    def __init__(self, pool: redis.ConnectionPool, channel: str) -> None:
        self._connection: Any = pool.make_connection()
        self._channel = channel

    def open(self, address: bytes) -> bool:
        try:
            self._connection.send_command("SUBSCRIBE", *(self._channel + to.hex() for to in (EVERYONE, address)))
            self._read()
        except redis.ResponseError as error:
            if str(error).startswith(_PASSING_REPLIES):
                raise
            return False
        return True

    def receive(self) -> list[bytes]:
        if not self._connection.can_read(PING_SECONDS):
            self._connection.send_command("PING", check_health=False)
        reply = self._read()
        return [reply[2]] if isinstance(reply, list) and reply[0] == b"message" else []

    def interrupt(self) -> None:
        self._connection.disconnect()

    def close(self) -> None:
        self._connection.disconnect()

    def _read(self) -> Any:
        return self._connection.read_response(push_request=True)
