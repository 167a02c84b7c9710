"""Tools that hand work to a child agent, or make other tool calls, with nothing but the engine."""

from greenroom.handlers.options import Options
from greenroom.handlers.schema import Schema
from greenroom.handlers.tools.tool import Policy, Tool


class Child(Tool):
    def __init__(self, name, **options):
        super().__init__(name, "Ask a helper.", Schema({"type": "object"}, name), Policy())
        self._options = Options().changed(options)

    async def run(self, effect, arguments):
        return (await effect.turn.ask_agent(effect, self.name, "go", options=self._options)).content
