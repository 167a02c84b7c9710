"""The workloads. Import this before any peer: it switches their telemetry off.

An adapter module ends with ``main(model, Chat, ...)`` and is run as ``peer_x.py WORKLOAD [OPTION ...]``:

    model(script, http)              a model, shared between agents
    Chat(model, name, tools, db)     one agent and its conversation, with
        await say(text) -> str
        await stream(text, sink)     calls sink(chunk) for each chunk
        await close()                only when db is given
    Service()                        only for ``postgres``: many conversations in one database, with
        await open(model, url)
        await say(name, text) -> str
        await close()
    Runner(model, Answer)            only for ``runs``: an agent with the two tools and a typed answer, with
        await run(text) -> Answer
    await snippets(think, ready, n)  only for ``snippet``: n times, await think(), run code that calls ``add``,
                                     and give its result to ready(text)
"""

import asyncio
import gc
import json
import os
import statistics
import sys
import time

from script import CHUNK, MESSAGE_BYTES, Script, reply

BASE_URL = f"http://127.0.0.1:{int(os.environ['FAKE_PORT'])}/v1"
OPTIONS = set(sys.argv[2:])
PROMPT = "q" * MESSAGE_BYTES
POOL_SIZE = 20
CONVERSATIONS = int(sys.argv[3]) if sys.argv[1] == "postgres" and sys.argv[3:] else 500

os.environ.update(
    AGNO_TELEMETRY="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    PYDANTIC_AI_NO_BANNER="1",
    AUTOGEN_DISABLE_RUNTIME_TRACING="true",
    DO_NOT_TRACK="1",
    OPENAI_BASE_URL=BASE_URL,
    OPENAI_API_KEY="fake",
)

tool_calls = 0


async def add(a: int, b: int) -> str:
    """Add two numbers."""
    global tool_calls
    tool_calls += 1
    return str(a + b)


async def lookup(key: str) -> str:
    """Look a key up."""
    return key


def sdk_http_client():
    """The OpenAI SDK's two documented transports: its default, or aiohttp."""
    import openai

    return openai.DefaultAioHttpClient() if "aiohttp" in OPTIONS else openai.DefaultAsyncHttpxClient()


def sdk_client():
    import openai

    return openai.AsyncOpenAI(base_url=BASE_URL, max_retries=0, http_client=sdk_http_client())


def check(got, want):
    if got != want:
        raise AssertionError(f"got {got!r:.120}, want {want!r:.120}")


def memory_kb(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field))


class Timer:
    """Adds up wall and process CPU time over any number of ``with`` blocks."""

    wall = cpu = 0.0

    def __enter__(self):
        self.began = time.perf_counter(), time.process_time()
        return self

    def __exit__(self, *exc):
        self.wall += time.perf_counter() - self.began[0]
        self.cpu += time.process_time() - self.began[1]

    def per(self, name, count):
        return {f"{name}_cpu_us": self.cpu / count * 1e6, f"{name}_wall_us": self.wall / count * 1e6}


async def turns(chat, first, last):
    for turn in range(first, last):
        check(await chat.say(PROMPT), reply(2 * turn + 1))


async def stream_once(chat, count):
    chunks = []
    await chat.stream(PROMPT, chunks.append)
    check(len(chunks), count)
    check("".join(chunks), CHUNK * count)


async def time_chat(model, Chat, http, long):
    shared = model(Script(), http)
    await turns(Chat(shared, "warm"), 0, 10)
    short_timer = Timer()
    for i in range(15):
        chat = Chat(shared, f"a{i}")
        await turns(chat, 0, 3)
        with short_timer:
            await turns(chat, 3, 7)  # 6 to 12 earlier messages
    chat = Chat(shared, "long")
    await turns(chat, 0, long // 2 - 10)
    with Timer() as long_timer:
        await turns(chat, long // 2 - 10, long // 2 + 10)
    return short_timer.per("turn10", 60) | long_timer.per(f"turn{long}", 20)


async def time_tools(model, Chat, http):
    """A whole turn (5 tool calls, 6 model calls) divided by 5."""
    shared = model(Script(rounds=5), http)
    warm, timer = Timer(), Timer()
    for i in range(35):
        chat, before = Chat(shared, f"a{i}", tools=True), tool_calls
        with warm if i < 5 else timer:
            answer = await chat.say(PROMPT)
        check(answer, reply(11))
        check(tool_calls - before, 5)
    return timer.per("round", 30 * 5)


async def time_stream(model, Chat, http, count):
    await stream_once(Chat(model(Script(chunks=50), http), "warm"), 50)
    chat = Chat(model(Script(chunks=count), http), "a")
    with Timer() as timer:
        await stream_once(chat, count)
    return timer.per("chunk", count)


async def cold(model, Chat):
    """One reply over HTTP. measure.py times the whole process."""
    await turns(Chat(model(Script(), True), "a"), 0, 1)
    return {"rss_mb": memory_kb("VmHWM") / 1024}


async def spawn(model, Chat):
    """1,000 new agents, and a first turn for each. The model and the two tool objects are built once and shared."""
    shared = model(Script(), False)
    await turns(Chat(shared, "warm", tools=True), 0, 1)
    gc.collect()
    before = memory_kb("VmRSS")
    with Timer() as create:
        chats = [Chat(shared, f"a{i}", tools=True) for i in range(1000)]
    with Timer() as exchange:
        for chat in chats:
            await turns(chat, 0, 1)
    gc.collect()
    grown = {"agent_kb": (memory_kb("VmRSS") - before) / 1000}
    return create.per("create", 1000) | exchange.per("exchange", 1000) | grown


async def chat(model, Chat):
    """A turn at 10 and at 1,000 messages, with a model in the process."""
    return await time_chat(model, Chat, False, 1000)


async def loop(model, Chat):
    """A tool round and a streamed chunk, with a model in the process."""
    return await time_tools(model, Chat, False) | await time_stream(model, Chat, False, 5000)


async def http(model, Chat):
    """Turns, tool rounds and chunks, with a model behind HTTP."""
    figures = await time_chat(model, Chat, True, 200) | await time_tools(model, Chat, True)
    return figures | await time_stream(model, Chat, True, 2000)


async def fanout(model, Chat):
    """500 streams at once."""
    shared = model(Script(chunks=50, delay_ms=20), True)
    await stream_once(Chat(shared, "warm"), 50)
    chats = [Chat(shared, f"a{i}") for i in range(500)]
    with Timer() as timer:
        await asyncio.gather(*(stream_once(chat, 50) for chat in chats))
    return {"wall_s": timer.wall, "cpu_s": timer.cpu, "peak_rss_mb": memory_kb("VmHWM") / 1024}


async def durable(model, Chat):
    """200 turns (80,000 bytes of text), then reopen the file and check the history is all there."""
    import tempfile
    from pathlib import Path

    shared = model(Script(), False)
    with tempfile.TemporaryDirectory() as folder:
        short_timer = Timer()
        for i in range(6):
            chat = Chat(shared, "a", db=f"{folder}/short{i}.db")
            await turns(chat, 0, 3)
            with short_timer if i else Timer():
                await turns(chat, 3, 7)
            await chat.close()
        chat = Chat(shared, "a", db=f"{folder}/long.db")
        await turns(chat, 0, 190)
        with Timer() as long_timer:
            await turns(chat, 190, 200)
        await chat.close()
        size = sum(path.stat().st_size for path in Path(folder).glob("long.db*"))
        chat = Chat(shared, "a", db=f"{folder}/long.db")
        await turns(chat, 200, 201)
        await chat.close()
    return short_timer.per("turn10", 20) | long_timer.per("turn400", 10) | {"db_kb": size / 1024}


async def postgres(model, Service):
    """A turn in each of many conversations at once: new ones, ones that another runtime stored, and those again."""

    async def wave(prefix, earlier_turns):
        with Timer() as timer:
            answers = await asyncio.gather(*(service.say(f"{prefix}{n}", PROMPT) for n in range(CONVERSATIONS)))
        check(set(answers), {reply(2 * earlier_turns + 1)})
        return timer

    async def start(url):
        started = Service()
        await started.open(model(Script(), False), url)
        await started.say(f"first{os.urandom(4).hex()}", PROMPT)  # It makes its tables.
        return started

    service = await start(os.environ["DIRECT_POSTGRES"])
    await wave("stored", 0)
    await service.close()
    service = await start(os.environ["FAR_POSTGRES"])
    await wave("opening", 0)  # It fills the pool of connections.
    figures = {}
    for figure, prefix, earlier_turns in ("new", "new", 0), ("stored", "stored", 1), ("warm", "stored", 2):
        figures |= (await wave(prefix, earlier_turns)).per(figure, CONVERSATIONS)
    return figures


async def runs(model, Runner):
    """A run with one tool call and a typed answer, which leaves no conversation."""
    import pydantic

    class Answer(pydantic.BaseModel):
        total: int

    runner, warm, timer = Runner(model(Script(rounds=1, typed=1), False), Answer), Timer(), Timer()
    for i in range(320):
        with warm if i < 20 else timer:
            check(await runner.run(PROMPT), Answer(total=3))
    check(tool_calls, 320)
    return timer.per("run", 300)


async def snippet(_model, snippets):
    """From a model's code, after it has thought for 5 ms, to the result of its one tool call in a fresh context."""
    elapsed, began = [], 0.0

    async def think():
        nonlocal began
        await asyncio.sleep(0.005 if elapsed else 1)
        began = time.perf_counter()

    def ready(result):
        elapsed.append((time.perf_counter() - began) * 1e6)
        check(result, "3")

    await snippets(think, ready, 301)
    return {"first_wall_us": elapsed[0], "snippet_wall_us": statistics.median(elapsed[1:])}


WORKLOADS = {f.__name__: f for f in (cold, spawn, chat, loop, http, fanout, durable, postgres, runs, snippet)}


def main(model=None, Chat=None, Service=None, Runner=None, snippets=None):
    """Run one workload, print one JSON line, and leave without timing the interpreter's teardown."""

    async def run():
        try:
            workload = WORKLOADS[sys.argv[1]]
            subject = {postgres: Service, runs: Runner, snippet: snippets}.get(workload, Chat)
            print(json.dumps(await workload(model, subject)), flush=True)
        except Exception:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)

    asyncio.run(run())
