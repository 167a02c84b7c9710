"""The CPU that each wire format costs for a turn and for a chunk, over HTTP on loopback.

    python benchmarks/providers.py

The server is another process, so only the client is counted. The formats take turns, and the best round counts.
"""

import asyncio
import functools
import multiprocessing

from timing import Timer, conversation, timed_async, use_test_support

import greenroom

use_test_support()
from support.wire import FORMATS, MODELS, is_streamed, reply, serving  # noqa: E402

ROUNDS, TURNS, CHUNKS = 5, 20, 2000


@functools.cache
def canned(form, stream):
    return [b"".join(reply(form, stream, ["word "] * (CHUNKS if stream else 20)))]


def serve(pipe):
    with serving(lambda handler: canned(handler.path.split("/")[1], is_streamed(handler.path, handler.body))) as url:
        pipe.send(url)
        pipe.recv()


async def per_turn(agent):
    await agent.aio.chat("Warm up.")
    return (await timed_async(lambda: agent.aio.chat("Go on."), TURNS)).cpu


async def per_chunk(agent):
    with Timer() as timer:
        chunks = sum([event.type == "chunk" async for event in agent.chat_stream("Go on.")])
    assert chunks == CHUNKS
    return timer.cpu / CHUNKS


async def measure(url):
    rows = {"turn at 10": (10, per_turn), "turn at 200": (200, per_turn), "chunk": (0, per_chunk)}
    models = {form: greenroom.model(MODELS[form], base_url=f"{url}/{form}", api_key="none") for form in FORMATS}
    print(f"{'CPU, µs':12}", *(f"{form:>18}" for form in FORMATS))
    async with greenroom.Runtime() as rt:
        for row, (length, run) in rows.items():
            history = conversation(length)
            best = dict.fromkeys(FORMATS, float("inf"))
            for attempt in range(ROUNDS):
                for form, model in models.items():
                    agent = rt.spawn(f"{row} {form} {attempt}", llm=model, history=history, window=length)
                    best[form] = min(best[form], await run(agent))
            print(f"{row:12}", *(f"{best[form] * 1e6:10.1f} ({best[form] / best['openai']:.2f}x)" for form in FORMATS))


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.Process(target=serve, args=(theirs,), daemon=True)
    server.start()
    asyncio.run(measure(ours.recv()))
    ours.send("stop")
    server.join()
