"""An agent that uses an MCP server's tools. Run with the argument `serve`, this file is that server."""

import sys

import greenroom
from greenroom.testing import ScriptedModel, call


def serve():
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("stock", log_level="ERROR")
    stock = {"bolts": 40}

    @server.tool()
    def count(item: str) -> int:
        """How many of an item are in stock."""
        return stock.get(item, 0)

    @server.tool()
    def take(item: str, amount: int) -> str:
        """Take some out of stock."""
        stock[item] -= amount
        return f"{stock[item]} {item} are left"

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
        print(agent.approve(question.id).content)


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["serve"] else main()
