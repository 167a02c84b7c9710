"""The OpenAI Agents SDK with its SQLiteSession, for the ``durable`` workload."""

from workloads import main

# isort: split

import asyncio

from agents import Agent, Model, ModelResponse, Runner, SQLiteSession, Usage, set_tracing_disabled
from openai.types.responses import ResponseOutputMessage, ResponseOutputText
from script import reply

set_tracing_disabled(True)


class Fake(Model):
    """The bundled ScriptedModel deep-copies and keeps every input, which would count against the peer."""

    async def get_response(self, system_instructions, input, *args, **kwargs):
        await asyncio.sleep(0)
        seen = 1 if isinstance(input, str) else len(input)
        content = [ResponseOutputText(type="output_text", text=reply(seen), annotations=[])]
        item = ResponseOutputMessage(
            id=f"m{seen}", type="message", role="assistant", status="completed", content=content
        )
        return ModelResponse(output=[item], usage=Usage(), response_id=None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


def model(script, http):
    return Fake()


class Chat:
    def __init__(self, model, name, db):
        self.agent = Agent(name=name, model=model)
        self.session = SQLiteSession(name, db)

    async def say(self, text):
        return (await Runner.run(self.agent, text, session=self.session)).final_output

    async def close(self):
        self.session.close()


main(model, Chat)
