"""Conversations spread over two Ray actors on this machine. One actor is killed, and its conversations go on."""

import os
import signal
import tempfile

import greenroom


def llm(prompt):
    return f"message {len(prompt['messages'])}, answered by process {os.getpid()}"


with tempfile.TemporaryDirectory() as folder, greenroom.Cluster(store=f"{folder}/agents.db", shards=2) as cluster:
    support = cluster.define("support", llm=llm)
    tickets = [support(f"ticket-{number}") for number in range(4)]

    def ask_all():
        turns = [ticket.send("Any news?") for ticket in tickets]
        for ticket, turn in zip(tickets, turns, strict=True):
            print(f"{ticket.name} on shard {cluster.shard_of(ticket.name)}: {turn.result().content}")
        return turns[0].result().content

    process = int(ask_all().split()[-1])
    print(f"Killing process {process}")
    os.kill(process, signal.SIGKILL)
    ask_all()
