"""A store in Redis, under one prefix of keys."""

from __future__ import annotations

from contextlib import suppress
from itertools import chain
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from greenroom.actors.stores.base import Change
from greenroom.actors.stores.remote import CONNECT_SECONDS, SILENCE_SECONDS, RemoteStore, to_steps
from greenroom.actors.stores.threaded import LAYOUT, Unusable
from greenroom.protocol.errors import UsageError

_SAFE_SETTINGS = {
    "crash": {"appendonly": "yes", "appendfsync": "always", "no-appendfsync-on-rewrite": "no"},
    "eviction": {"maxmemory-policy": "noeviction"},
}
"""For each way to lose data, the settings that prevent it."""

# Every operation is a script, so it is atomic, and it notices a server that has come back empty.
_PREAMBLE = """
local prefix = ARGV[1]
if redis.call('EXISTS', prefix .. 'format') == 0 then
    return redis.error_reply('ERR its data is gone: the server was flushed, or restarted without persistence')
end
"""
_COMMIT = """
local applied, lengths = {}, prefix .. 'lengths'
for i = 2, #ARGV, 6 do
    local action, stream, position, name, key, value = unpack(ARGV, i, i + 5)
    local entries, rows, keys = prefix .. 'stream:' .. stream, prefix .. 'rows:' .. name, prefix .. 'keys:' .. name
    if action == 'begin' then
        applied[#applied + 1] = 1
    elseif applied[#applied] == 0 then
        -- An earlier step of this change conflicted.
    elseif action == 'absent' or action == 'equal' then
        if redis.call('HGET', rows, key) ~= (action == 'equal' and value) then applied[#applied] = 0 end
    elseif action == 'append' then
        if (redis.call('HGET', lengths, stream) or '0') == position then
            redis.call('RPUSH', entries, value)
            redis.call('HINCRBY', lengths, stream, 1)
        else
            applied[#applied] = 0
        end
    elseif action == 'put' then
        redis.call('HSET', rows, key, value)
        redis.call('ZADD', keys, 0, key)
    elseif action == 'delete' then
        redis.call('HDEL', rows, key)
        redis.call('ZREM', keys, key)
    else
        redis.call('UNLINK', entries)
        redis.call('HDEL', lengths, stream)
    end
end
return applied
"""
_READ = """
local length = redis.call('HGET', prefix .. 'lengths', ARGV[2]) or '0'
return {length, redis.call('LRANGE', prefix .. 'stream:' .. ARGV[2], ARGV[3], -1)}
"""
_GET = "return {redis.call('HGET', prefix .. 'rows:' .. ARGV[2], ARGV[3]) or nil}"
_SCAN = """
local rows, keys, found = prefix .. 'rows:' .. ARGV[2], prefix .. 'keys:' .. ARGV[2], {}
if redis.call('HLEN', rows) ~= redis.call('ZCARD', keys) then
    return redis.error_reply('ERR a table has lost rows')
end
for i, key in ipairs(redis.call('ZRANGEBYLEX', keys, ARGV[3], ARGV[4], 'LIMIT', 0, ARGV[5])) do
    found[i] = {key, redis.call('HGET', rows, key)}
end
return found
"""


class RedisStore(RemoteStore):
    """The prefix is `greenroom`, unless the URL has `?prefix=`."""

    def __init__(self, url: str, create: bool = True) -> None:
        super().__init__("Redis", url, create)
        if not self._accepted <= _SAFE_SETTINGS.keys():
            raise UsageError("in a Redis URL, accept_loss is crash, eviction or crash,eviction")

    def _parse(self, url: str) -> None:
        settings: dict[str, Any] = {"socket_connect_timeout": CONNECT_SECONDS, "socket_timeout": SILENCE_SECONDS}
        settings |= parse_url(url)  # type: ignore[no-untyped-call]
        self._prefix = settings.pop("prefix", "greenroom") + ":"
        self._accepted = set(filter(None, settings.pop("accept_loss", "").split(",")))
        # A commit that was sent twice would report a conflict with itself.
        settings |= {"retry": Retry(NoBackoff(), 0), "decode_responses": False}
        self._pool = redis.ConnectionPool(**settings)
        self._client: Any = redis.Redis(connection_pool=self._pool)
        self._scripts = {body: self._client.register_script(_PREAMBLE + body) for body in (_COMMIT, _READ, _GET, _SCAN)}

    def _open(self) -> None:
        version = self._client.get(self._prefix + "format")
        self._check_layout(version and int(version))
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

    def _is_connected(self) -> bool:
        return True  # The pool checks its connection before each command.

    def _disconnect(self) -> None:
        self._pool.disconnect()

    def _commit(self, changes: list[Change]) -> list[bool]:
        return [bool(applied) for applied in self._run(_COMMIT, *chain.from_iterable(to_steps(changes)))]

    def _read(self, stream: int, start: int) -> tuple[int, list[bytes]]:
        length, entries = self._run(_READ, stream, start)
        return int(length), entries

    def _get(self, table: str, key: bytes) -> bytes | None:
        return next(iter(self._run(_GET, table, key)), None)

    def _scan(self, table: str, start: bytes, stop: bytes | None, limit: int | None) -> list[tuple[bytes, bytes]]:
        rows = self._run(
            _SCAN, table, b"[" + start, b"+" if stop is None else b"(" + stop, -1 if limit is None else limit
        )
        return [(key, value) for key, value in rows]

    def _run(self, script: str, *arguments: Any) -> list[Any]:
        result: list[Any] = self._scripts[script](args=[self._prefix, *arguments])
        return result
