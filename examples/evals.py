"""Scoring another model on recorded conversations, with pydantic-evals. It needs `pip install pydantic-evals`."""

from dataclasses import dataclass

from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Evaluator, EvaluatorContext

import greenroom
from greenroom.testing import ScriptedModel, call


def refund(order: int) -> str:
    """Refund an order."""
    return "refunded"


def candidate(prompt):
    """Stands in for the model on trial. It refunds order 17, whichever it is asked about."""
    return call("refund", order=17) if prompt["messages"][-1]["role"] == "user" else "It is refunded."


@dataclass
class SameCalls(Evaluator):
    def evaluate(self, ctx: EvaluatorContext) -> bool:
        return all(difference.kind != "call" for difference in ctx.output.differences)


@dataclass
class SharedWords(Evaluator):
    """A judge, such as pydantic-evals' `LLMJudge`, can take the place of this one."""

    def evaluate(self, ctx: EvaluatorContext) -> float:
        turn = ctx.output.turns[-1]
        old, new = set(turn.recorded.split()), set((turn.replayed or "").split())
        return len(old & new) / len(old | new)


async def replay(recording: str) -> greenroom.Replay:
    return await greenroom.aio.replay(recording, llm=ScriptedModel(then=candidate), tools=[refund])


cases = []
with greenroom.Runtime() as rt:
    for order in (17, 18):
        model = ScriptedModel(call("refund", order=order), f"Order {order} is refunded.")
        agent = rt.spawn(f"order-{order}", llm=model, tools=[refund])
        agent.chat(f"Please refund order {order}.")
        cases.append(Case(name=agent.name, inputs=agent.record()))

dataset = Dataset(name="refunds", cases=cases, evaluators=[SameCalls(), SharedWords()])
dataset.evaluate_sync(replay, progress=False).print(include_durations=False)
