"""Running something other than a chat as a turn."""

from __future__ import annotations

from greenroom.agent.handle import Handle
from greenroom.faces import blocking
from greenroom.handlers.invocation import check_seconds
from greenroom.protocol.replies import Reply
from greenroom.turn import await_reply


class AsyncFunctions(Handle):
    async def call(
        self,
        function: str,
        /,
        *args: object,
        timeout: float | None = None,
        key: str | None = None,
        context: object = None,
    ) -> Reply:
        """Run one of the script's top-level functions as a turn. Its value is the reply's `output`."""
        message = self._function_request(function, args, key, context)
        return await await_reply(self._actor, message, check_seconds("timeout", timeout))

    async def invoke(
        self, state: object, *, timeout: float | None = None, key: str | None = None, context: object = None
    ) -> Reply:
        """Run the agent's graph from this state. The final state is the reply's `output`."""
        return await self.call("invoke", state, timeout=timeout, key=key, context=context)

    async def compact(self, *, timeout: float | None = None) -> Reply:
        """Summarise the older messages for later prompts, once earlier turns have ended. The history stays whole."""
        return await self.call("compact", timeout=timeout)


class Functions(Handle):
    call = blocking(AsyncFunctions.call)
    invoke = blocking(AsyncFunctions.invoke)
    compact = blocking(AsyncFunctions.compact)
