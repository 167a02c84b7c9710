"""The database checks the model's SQL, and its error goes back to the model. A scripted model keeps it offline."""

import sqlite3
from dataclasses import dataclass

import greenroom
from greenroom.testing import ScriptedModel

SCHEMA = "CREATE TABLE orders (id INTEGER, country TEXT, euros REAL)"
db = sqlite3.connect(":memory:", check_same_thread=False)  # Plain functions run on worker threads.
db.executescript(f"{SCHEMA}; INSERT INTO orders VALUES (1, 'NO', 30), (2, 'NO', 12); PRAGMA query_only = ON")


@dataclass
class Query:
    sql: str


def check(query: Query, turn: greenroom.TurnContext[sqlite3.Connection]) -> None:
    try:
        turn.deps.execute(f"EXPLAIN {query.sql}")
    except sqlite3.Error as error:
        raise ValueError(f"SQLite refused the query: {error}") from error


reply = greenroom.run(
    "What did each country spend?",
    llm=ScriptedModel(
        '{"sql": "SELECT country, sum(total) FROM orders GROUP BY 1"}',
        '{"sql": "SELECT country, sum(euros) FROM orders GROUP BY 1"}',
    ),
    system=f"Write one SQLite query for this table: {SCHEMA}",
    output=Query,
    validate=check,
    deps=lambda context: db,
)
print(reply.output.sql, db.execute(reply.output.sql).fetchall())
