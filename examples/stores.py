"""A conversation that outlives its runtime, in an encrypted SQLite file whose key is then changed."""

import secrets
import tempfile
from pathlib import Path

import greenroom


def llm(prompt):
    return f"I remember that you began with {prompt['messages'][0]['content']!r}."


old_key, new_key = secrets.token_urlsafe(32), secrets.token_urlsafe(32)

with tempfile.TemporaryDirectory() as folder:
    store = Path(folder) / "agents.db"  # Or "postgresql://...", or "redis://...".

    with greenroom.Runtime(store, key=old_key) as rt:
        rt.spawn("alice", llm=llm).chat("My locker is number 12")
    print("The text can be read in the file:", b"locker" in store.read_bytes())

    with greenroom.Runtime(store, key=[new_key, old_key]) as rt:
        print(rt.spawn("alice", llm=llm).chat("What did I say?").content)

    with greenroom.Runtime(store, key=old_key) as rt:
        try:
            rt.get("alice")
        except greenroom.StoreError as error:
            print("With the old key:", error)
