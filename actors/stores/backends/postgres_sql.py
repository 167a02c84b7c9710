"""The tables and statements of the store on Postgres."""

from __future__ import annotations

from greenroom.actors.stores.backends.connection import LAYOUT

MAX_KEY_BYTES = 2600  # A little under what an index can hold.

# A commit is one statement, so a client that stalls holds no lock. It takes its locks first and in order, so
# commits cannot deadlock, and the lock on a row holds whether or not the row exists.
_SCHEMA = f"""
CREATE TABLE greenroom_format (version integer NOT NULL);
INSERT INTO greenroom_format VALUES ({LAYOUT});
CREATE TABLE greenroom_streams (stream bigint PRIMARY KEY, length bigint NOT NULL);
CREATE TABLE greenroom_entries (stream bigint, position bigint, entry bytea NOT NULL, PRIMARY KEY (stream, position));
CREATE TABLE greenroom_rows (name text COLLATE "C", key bytea, value bytea NOT NULL, PRIMARY KEY (name, key));
CREATE OR REPLACE FUNCTION greenroom_commit(
    locks integer[], actions text[], streams bigint[], positions bigint[], names text[], keys bytea[], data bytea[]
) RETURNS boolean[] LANGUAGE plpgsql AS $$
DECLARE
    step record;
    applied boolean[] := '{{}}';
    n integer := 0;
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    PERFORM pg_advisory_xact_lock('greenroom_rows'::regclass::oid::integer, id) FROM unnest(locks) id;
    FOR step IN
        SELECT * FROM unnest(actions, streams, positions, names, keys, data) s(action, stream, at, name, key, value)
    LOOP
        IF step.action = 'begin' THEN
            n := n + 1;
            applied[n] := true;
        END IF;
        CONTINUE WHEN step.action = 'begin' OR NOT applied[n];
        CASE step.action
        WHEN 'absent' THEN
            applied[n] := NOT EXISTS (SELECT FROM greenroom_rows WHERE name = step.name AND key = step.key);
        WHEN 'equal' THEN
            applied[n] := EXISTS (
                SELECT FROM greenroom_rows WHERE name = step.name AND key = step.key AND value = step.value);
        WHEN 'append' THEN
            IF step.at = 0 THEN
                INSERT INTO greenroom_streams VALUES (step.stream, 1) ON CONFLICT DO NOTHING;
            ELSE
                UPDATE greenroom_streams SET length = length + 1 WHERE stream = step.stream AND length = step.at;
            END IF;
            applied[n] := FOUND;
            IF FOUND THEN
                INSERT INTO greenroom_entries VALUES (step.stream, step.at, step.value);
            END IF;
        WHEN 'put' THEN
            INSERT INTO greenroom_rows VALUES (step.name, step.key, step.value)
                ON CONFLICT (name, key) DO UPDATE SET value = excluded.value;
        WHEN 'delete' THEN
            DELETE FROM greenroom_rows WHERE name = step.name AND key = step.key;
        WHEN 'drop' THEN
            DELETE FROM greenroom_entries WHERE stream = step.stream;
            DELETE FROM greenroom_streams WHERE stream = step.stream;
        END CASE;
    END LOOP;
    RETURN applied;
END $$;
"""
EXISTS = "SELECT FROM pg_tables WHERE schemaname = current_schema AND tablename = 'greenroom_format'"
SETUP_LOCK = f"SELECT pg_advisory_xact_lock({int.from_bytes(b'GrRm')})"
SETUP = f"DO $setup$ BEGIN IF NOT EXISTS ({EXISTS}) THEN {_SCHEMA} END IF; END $setup$"
VERSION = "SELECT version FROM greenroom_format"
COMMIT = """
SELECT unnest(greenroom_commit($1::int[], $2::text[], $3::bigint[], $4::bigint[], $5::text[], $6::bytea[], $7::bytea[]))
"""

# Any user of a database may listen on any channel, so the names of ours start with a secret that is kept in a row.
_CHANNEL = "SELECT 'greenroom' || encode(value, 'hex') FROM greenroom_rows WHERE name = 'channel' AND key = ''"
MAKE_CHANNEL = "INSERT INTO greenroom_rows VALUES ('channel', '', $1::bytea) ON CONFLICT DO NOTHING"
SESSION = f"SELECT pg_backend_pid(), ({_CHANNEL})"
NOTIFY = f"""
SELECT pg_notify(channel || address, payload)
FROM ({_CHANNEL}) c(channel), unnest($1::text[], $2::text[]) n(address, payload)
"""
SHOW_PRESENCE = "SELECT pg_advisory_lock_shared($1::bigint)"

# Reads are joined by UNION ALL. Each gives rows of its query's number, a place in the answer, a key and a value.
GET = """
SELECT n, 0::bigint, ''::bytea, (SELECT value FROM greenroom_rows WHERE name = q.name AND key = q.key)
FROM unnest({}::int[], {}::text[], {}::bytea[]) q(n, name, key)
"""
SCAN = f"""
SELECT n, 0::bigint, key, value
FROM unnest({{}}::int[], {{}}::text[], {{}}::bytea[], {{}}::bytea[], {{}}::bigint[]) q(n, name, start, stop, most),
LATERAL (
    SELECT key, value FROM greenroom_rows
    WHERE name = q.name AND key >= start AND key < coalesce(stop, decode(repeat('ff', {MAX_KEY_BYTES + 1}), 'hex'))
    ORDER BY key LIMIT most
) found
"""
IS_LISTENING = """
SELECT n, 0::bigint, ''::bytea, boolsend(NOT pg_try_advisory_xact_lock(id))
FROM unnest({}::int[], {}::bigint[]) q(n, id)
"""
# OFFSET 0 makes each lookup run once for its query, by the index. Places below 0 are those of the snapshot and length.
_TAIL = """
LEFT JOIN LATERAL (
    SELECT key, value FROM greenroom_rows
    WHERE name = q.snapshots AND key > int8send(q.stream) || int8send(q.start) AND key < int8send(q.stream) || '\\xff'
    ORDER BY key DESC LIMIT 1
) snapshot ON true, LATERAL (
    SELECT -3::bigint, int8send(q.stream), q.naming
    UNION ALL SELECT -2, snapshot.key, snapshot.value
    UNION ALL SELECT -1, int8send((SELECT length FROM greenroom_streams WHERE stream = q.stream)), NULL
    UNION ALL SELECT position, NULL, entry FROM greenroom_entries WHERE stream = q.stream
        AND position >= coalesce(('x' || encode(substr(snapshot.key, 9), 'hex'))::bit(64)::bigint, q.start)
    OFFSET 0
) found
"""
READ_TAIL = f"""
SELECT n, found.* FROM (
    SELECT *, NULL::bytea naming
    FROM unnest({{}}::int[], {{}}::bigint[], {{}}::bigint[], {{}}::text[]) q(n, stream, start, snapshots)
) q {_TAIL}
"""
# In msgpack, the array of a stream's number nearly always has its eight bytes from the third on. The caller checks.
READ_NAMED = f"""
SELECT n, found.* FROM (
    SELECT n, start, snapshots, naming, ('x' || encode(substr(naming, 3, 8), 'hex'))::bit(64)::bigint stream
    FROM unnest({{}}::int[], {{}}::text[], {{}}::bytea[], {{}}::bigint[], {{}}::text[])
        q(n, name, key, start, snapshots),
    LATERAL (SELECT value FROM greenroom_rows WHERE name = q.name AND key = q.key OFFSET 0) r(naming)
    OFFSET 0
) q {_TAIL}
"""
