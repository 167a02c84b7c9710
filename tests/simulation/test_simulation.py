"""The engine's invariants, under seeded schedules and faults. CONTRIBUTING.md says how to run many more seeds."""

import asyncio
import threading
from functools import cache

import pytest

from greenroom.actors.agent.actor import AgentActor
from greenroom.actors.agent.phases import Finishing
from greenroom.actors.features.regeneration.earlier import EarlierCalls
from greenroom.actors.features.tasks import monitor
from greenroom.actors.journal.conversation import Conversation
from greenroom.actors.stores.patient import PatientStore
from greenroom.actors.turn.view import OpenTurn
from greenroom.actors.turn.warmth import WarmTurn
from support.simulation import world
from support.simulation.world import simulate

STRIKES = [
    "outage of one",
    "outage of all, and nothing else",
    "outage before a write",
    "outage after a write",
    "store stalled",
    "machine stalled",
    "no notifications",
    "notification heard",
    "notification lost",
    "notification late",
    "listener cut off",
    "result of bg_work",
    "result of bg_helper",
    "result behind a question",
]


@cache
def outcome(seed):
    ledger = simulate(seed)
    return ledger.faults, ledger.struck


@pytest.mark.parametrize("first", [0, *(pytest.param(first, marks=pytest.mark.slow) for first in range(50, 600, 50))])
def test_the_invariants_hold(first):
    assert {seed: faults[0] for seed in range(first, first + 50) if (faults := outcome(seed)[0])} == {}


@pytest.mark.parametrize("seed", [1774, 1907, 7293, 9456, 11263, 12321, 14123, 22690, 24854, 25121, 29324])
def test_seeds_that_found_a_fault_pass(seed):
    assert outcome(seed)[0] == []


@pytest.mark.slow
@pytest.mark.parametrize("event", STRIKES)
def test_each_fault_strikes_in_some_seed(event):
    assert any(outcome(seed)[1][event] for seed in range(600))


def test_a_seed_replays_exactly_and_starts_no_thread():
    before = set(threading.enumerate())
    first, second = ([simulate(seed).trace for seed in range(10)] for _ in range(2))
    assert first == second and all(first)
    assert set(threading.enumerate()) <= before


def send_only(monkeypatch, plan):
    """A rare bug takes fewer seeds to find if every message can meet it."""
    monkeypatch.setattr(world, "PLANS", [plan])
    monkeypatch.setattr(world, "BACKGROUND_PLANS", [])


def run_a_tool_before_its_intent_is_stored(monkeypatch):
    send_only(monkeypatch, "work work")
    monkeypatch.setattr(OpenTurn, "commit", lambda turn: asyncio.sleep(0))


def reply_before_the_end_is_stored(monkeypatch):
    await_write = AgentActor._await_write

    def hasty(actor, phase):
        actor._finished(phase) if isinstance(phase, Finishing) else await_write(actor, phase)

    monkeypatch.setattr(AgentActor, "_await_write", hasty)


def forget_which_requests_have_been_accepted(monkeypatch):
    monkeypatch.setattr(Conversation, "is_new", lambda conversation, request: request.key not in conversation.keys)


def forget_what_a_snapshot_leaves_out(monkeypatch):
    monkeypatch.setattr(Conversation, "has_left_out", lambda *_: False)


def stay_warm_after_another_runtime_has_gone_on(monkeypatch):
    send_only(monkeypatch, "pay pay pay")
    monkeypatch.setattr(WarmTurn, "is_current", lambda warm, journal, _: journal is warm.turn.journal)


def forget_what_a_regenerated_turn_ran(monkeypatch):
    monkeypatch.setattr(EarlierCalls, "add", lambda *_: None)


def wait_out_no_outage(monkeypatch):
    monkeypatch.setattr(PatientStore, "_repeat", lambda _, attempt: attempt())


def lose_a_result(monkeypatch):
    monkeypatch.setattr(monitor.Monitor, "_deliver", lambda *_: asyncio.sleep(0))


def send_a_result_as_a_user_would(monkeypatch):
    request = monitor.Request
    monkeypatch.setattr(monitor, "Request", lambda *given, mode=None, **named: request(*given, **named))


@pytest.mark.parametrize(
    ("plant", "symptom"),
    [
        pytest.param(run_a_tool_before_its_intent_is_stored, "ran twice", marks=pytest.mark.slow),
        (reply_before_the_end_is_stored, "before its end was stored"),
        (forget_what_a_snapshot_leaves_out, "accepted twice"),
        pytest.param(stay_warm_after_another_runtime_has_gone_on, "", marks=pytest.mark.slow),
        (forget_which_requests_have_been_accepted, "accepted twice"),
        (forget_what_a_regenerated_turn_ran, "again without approval"),
        pytest.param(wait_out_no_outage, "a caller got", marks=pytest.mark.slow),
        pytest.param(lose_a_result, "never arrived", marks=pytest.mark.slow),
        pytest.param(send_a_result_as_a_user_would, "no user had sent", marks=pytest.mark.slow),
    ],
)
def test_a_planted_bug_is_found(monkeypatch, plant, symptom):
    plant(monkeypatch)
    assert any(symptom in fault for seed in range(600) for fault in simulate(seed).faults)
