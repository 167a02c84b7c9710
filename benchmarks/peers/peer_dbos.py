"""DBOS, for the ``postgres`` workload. It has no conversations, so this is the least that makes one.

A turn is a workflow with one step, whose result is the history. That stays in memory, so a warm turn reads nothing.
"""

from workloads import POOL_SIZE, main

# isort: split

import asyncio

from dbos import DBOS, SetWorkflowID
from script import reply


@DBOS.step()
async def complete(messages):
    await asyncio.sleep(0)
    return reply(len(messages))


@DBOS.workflow()
async def turn(messages):
    return [*messages, {"role": "assistant", "content": await complete(messages)}]


class Service:
    async def open(self, model, url):
        self.histories = {}
        quiet = {"enable_otlp": False, "log_level": "ERROR"}
        DBOS(config={"name": "bench", "system_database_url": url, "sys_db_pool_size": POOL_SIZE, **quiet})
        DBOS.launch()

    async def say(self, name, text):
        if name not in self.histories:
            last = await DBOS.list_workflows_async(
                workflow_id_prefix=f"{name}:", sort_desc=True, limit=1, load_input=False
            )
            self.histories[name] = last[0].output if last else []
        messages = [*self.histories[name], {"role": "user", "content": text}]
        with SetWorkflowID(f"{name}:{len(messages)}"):
            self.histories[name] = await turn(messages)
        return self.histories[name][-1]["content"]

    async def close(self):
        DBOS.destroy()


main(lambda script, http: None, None, Service)
