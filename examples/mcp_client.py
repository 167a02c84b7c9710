"""An agent that uses an MCP server, and answers its question. With the argument `serve`, this file is that server."""

import sys
from typing import Annotated

import greenroom
from greenroom.testing import ScriptedModel, call


def serve():
    from mcp.server.mcpserver import Elicit, MCPServer, Resolve
    from pydantic import BaseModel

    server = MCPServer("stock", log_level="ERROR")
    stock = {"bolts": 40}

    @server.tool()
    def count(item: str) -> int:
        """How many of an item are in stock."""
        return stock.get(item, 0)

    class Job(BaseModel):
        job: str

    def ask_job():
        return Elicit("Which job is it for?", Job)

    @server.tool()
    def take(item: str, amount: int, form: Annotated[Job, Resolve(ask_job)]) -> str:
        """Take some out of stock."""
        stock[item] -= amount
        return f"{stock[item]} {item} are left after the {form.job}"

    server.run()


def main():
    stock = greenroom.MCP([sys.executable, __file__, "serve"], prefix="stock", approval=["take"])
    llm = ScriptedModel(
        call("stock_count", item="bolts"),
        call("stock_take", item="bolts", amount=12),
        lambda prompt: prompt["messages"][-1]["content"],
    )
    with greenroom.Runtime() as rt:
        agent = rt.spawn("storekeeper", llm=llm, tools=[stock])
        (question,) = agent.chat("I need a dozen bolts.").pending
        print("Approving", question.payload)
        (question,) = agent.approve(question.id).pending
        print("The server asks:", question.payload["message"])
        print(agent.resume(question.id, {"job": "garden gate"}).content)


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["serve"] else main()
