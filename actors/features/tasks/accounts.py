"""A task works on a copy of its agent's `state` and budgets. What it changed and spent goes back when it ends."""

from __future__ import annotations

from typing import NamedTuple

from greenroom.actors.features.tasks.rows import TaskEntry
from greenroom.actors.journal.conversation import Conversation
from greenroom.handlers.effect import TurnView
from greenroom.protocol.conversation.state import Patch
from greenroom.protocol.data import Json, JsonObject, decode
from greenroom.protocol.errors import UsageError
from greenroom.protocol.log import WARNING, log
from greenroom.protocol.usage import ModelCall

_BUDGET = "budget "
"""Starts the keys of private state in which `CallBudget` keeps its amounts, and the `turn` that they are for."""


class TaskCall(NamedTuple):
    """All that a task starts from."""

    arguments: JsonObject
    context: Json
    has_deps_object: bool
    state: Patch
    budgets: dict[str, JsonObject]


class Account(NamedTuple):
    usage: list[list[Json]]
    state: Patch
    budgets: dict[str, JsonObject]
    """The amounts to add."""


def new_call(turn: TurnView, task_id: str, arguments: JsonObject) -> TaskCall:
    budgets = {
        key: spent | {"turn": spent["turn"] and task_id}
        for key, spent in turn.state.private.items()
        if key.startswith(_BUDGET) and spent["turn"] in (None, turn.id)
    }
    return TaskCall(arguments, turn.context, turn.deps_owner is not None, turn.working_state.texts(turn), budgets)


def account_of(entry: TaskEntry, call: TaskCall, conversation: Conversation) -> Account:
    if not conversation.state.version:  # It never began, so it has no copy to compare.
        return Account([], {}, {})
    values, budgets = conversation.state.values, {}
    for key, spent in conversation.state.private.items():
        if key.startswith(_BUDGET) and spent != (before := call.budgets.get(key, {})):
            amounts = {name: spent[name] - before.get(name, 0) for name in spent.keys() - {"turn"}}
            budgets[key] = amounts | {"turn": spent["turn"] and entry.turn}
    changed = {key: values.get(key) for key in values | call.state if values.get(key) != call.state.get(key)}
    return Account([each.to_fields(None) for each in conversation.usage], changed, budgets)


def take_over(turn: TurnView, account: Account) -> None:
    for fields in account.usage:
        turn.spend(ModelCall.from_fields(fields))
    for key, amounts in account.budgets.items():
        if (period := amounts.pop("turn")) in (None, turn.id):  # A budget for an earlier turn is over.
            spent = turn.state.private.get(key)
            spent = spent if spent and spent["turn"] == period else {"turn": period}
            turn.patch(True, {key: spent | {name: spent.get(name, 0) + more for name, more in amounts.items()}})
    if account.state:
        state = turn.working_state.get(turn)
        for key, text in account.state.items():
            state.pop(key, None) if text is None else state.update({key: decode(text)})
        try:
            turn.working_state.save(turn)
        except UsageError as error:
            log(WARNING, "a task's changes to state were refused", agent=turn.agent, error=str(error))
