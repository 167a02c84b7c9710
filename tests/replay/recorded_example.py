"""Run an example, record every conversation that it has, and replay each with the options that its turns ran with."""

import gc
import json
import runpy
import subprocess
import sys

from greenroom.actors.agent.actor import AgentActor
from greenroom.actors.features import runs
from greenroom.actors.features.branches import deletion
from greenroom.actors.features.replay import recording
from greenroom.actors.runtime.registry import Registry
from greenroom.handlers.concurrency.waiting import run_blocking
from greenroom.protocol.names import is_run
from greenroom.replaying import play
from greenroom.testing import ScriptedModel

MOST_CONVERSATIONS = 12
options_by_turn, recordings, names = {}, [], {}
real_run, real_close, real_erase = AgentActor._await_write, Registry._close, deletion.erase


def is_a_replay(conversation):
    again = conversation.turn.request.again
    return again is not None and "of" not in again


def run(actor, phase):
    if type(phase).__name__ == "Claiming" and "/~" not in actor.name and not is_a_replay(phase.journal.conversation):
        options_by_turn[phase.journal.conversation.current] = actor.options
        names.setdefault(actor.ports.store, (Registry.of(actor), {}))[1][actor.name] = None
    real_run(actor, phase)


async def keep(store, wanted=None):
    registry, known = names.get(store, (None, {}))
    for name in [name for name in known if wanted in (None, name)][:MOST_CONVERSATIONS]:
        recordings.append(await recording.record(registry.running(name) or registry.without_code(name)))


async def close(registry, drain):
    if not getattr(registry.ports.store, "is_dead", False):
        await keep(registry.ports.store)
    await real_close(registry, drain)


async def erase(store, name, *rest, **settings):
    await keep(store, name)
    await real_erase(store, name, *rest, **settings)


def erase_run(actor, real=runs.start_deleting):
    async def keep_and_erase():
        await keep(actor.ports.store, actor.name)
        names.get(actor.ports.store, (None, {}))[1].pop(actor.name, None)
        await real(actor)

    return actor.loop.start(keep_and_erase())


def run_here_or_there(command, real=subprocess.run, **settings):
    """An example may finish its turn in a second process of its own. One that kills that process stays as it is."""
    if command[1:2] != sys.argv[:1] or not settings.get("check"):
        return real(command, **settings)
    sys.argv = command[1:]
    return runpy.run_path(sys.argv[0], run_name="__main__")


subprocess.run, runs.start_deleting = run_here_or_there, erase_run
deletion.start_deleting = lambda actor, real=deletion.start_deleting: (erase_run if is_run(actor.name) else real)(actor)
AgentActor._await_write, Registry._close, deletion.erase = run, close, erase
report, sys.argv = sys.argv[1], sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
for store, (registry, _) in list(names.items()):
    if not registry.is_closed:  # It stays open, since a guard may use it.
        registry.ports.loop.start(keep(store)).result()
for model in gc.get_objects():
    if type(model) is ScriptedModel:  # One that a guard calls starts again too.
        model.prompts.clear()
AgentActor._await_write, Registry._close, deletion.erase = real_run, real_close, real_erase

turns, differences = 0, []
for text in recordings:
    used = [options_by_turn.get(turn.input.id) for turn in recording.read(text)[1]]
    for options in filter(None, dict.fromkeys(used)):
        found = run_blocking(play(text, options, False, None)).differences
        differences += [str(each) for each in found if used[each.turn - 1] is options]
        turns += used.count(options)
with open(report, "w") as file:
    json.dump({"turns": turns, "differences": differences}, file)
