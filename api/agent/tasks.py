"""Background tasks. Their code is imported on use."""

from __future__ import annotations

from greenroom.agent.handle import Handle
from greenroom.faces import blocking
from greenroom.protocol.names import check_name
from greenroom.protocol.tasks import Task


class AsyncTasks(Handle):
    async def tasks(self) -> list[Task]:
        """The background tasks that have not ended, oldest first."""
        from greenroom.actors.features.tasks.service import list_tasks

        return await self._actor.perform(list_tasks)

    async def cancel_task(self, id: str) -> bool:
        """Cancel a background task, and say whether it was running. It sends the model no message."""
        from greenroom.actors.features.tasks.service import cancel_task

        return await self._actor.perform(cancel_task, check_name(id, "a task's id"))


class TaskCalls(Handle):
    tasks = blocking(AsyncTasks.tasks)
    cancel_task = blocking(AsyncTasks.cancel_task)
