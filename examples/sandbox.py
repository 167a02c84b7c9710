"""A stranger's script runs away in three ways. Each costs one turn, and the agent keeps its state."""

import greenroom

SCRIPT = """
function visit() { return state.visits = (state.visits ?? 0) + 1 }
function spin() { new Array(2 ** 32 - 1).join("") }
function hoard() { for (const kept = []; ; ) kept.push("x".repeat(1e6)) }
function recurse() { recurse() }
"""

with greenroom.Runtime() as rt:
    guest = rt.spawn("guest", script=SCRIPT, limits=greenroom.Limits(script_seconds=0.3, script_memory_mb=16))
    for function in ("spin", "hoard", "recurse"):
        try:
            guest.call(function)
        except greenroom.LimitExceeded as error:
            print(f"{function}: {error}; visits: {guest.call('visit').output}")
