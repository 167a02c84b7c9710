"""Memory on SQLite: `python benchmarks/memory.py [entries]`. Words follow Zipf's law, as in real text."""

import random
import sys
from itertools import accumulate

from timing import Timer, temporary_store

import greenroom

ENTRIES = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
WORDS = [f"w{rank}" for rank in range(1, 30_001)]
WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))
generator = random.Random(1)


def sentence(length):
    return " ".join(generator.choices(WORDS, cum_weights=WEIGHTS, k=length))


def report(label, function, arguments):
    timer = Timer()
    for argument in arguments:
        with timer:
            function(argument)
    print(f"{label:32} median {timer.cpu * 1000:9.2f}  worst {max(timer.cpu_samples) * 1000:9.2f}  ms of CPU")


with temporary_store() as store, greenroom.Runtime(store) as rt:
    memory = rt.memory("bench")
    entries = [{"key": str(number), "text": sentence(15)} for number in range(ENTRIES)]
    report(f"put_many of {ENTRIES}", memory.put_many, [entries])
    del entries
    report("first search, which indexes", memory.search, ["w500"])
    report("search, a rare word", memory.search, WORDS[5000:5050])
    report("search, the commonest words", memory.search, [*WORDS[:10], "w1 w2 w3"])
    report("search, 3 words", memory.search, [sentence(3) for _ in range(100)])
    report("search, 10 words", memory.search, [sentence(10) for _ in range(100)])
    report("recent", memory.recent, [10] * 50)
    report("get", memory.get, map(str, range(50)))
    report("put, then search", lambda text: memory.search(memory.put(text)), [sentence(15) for _ in range(50)])
    with greenroom.Runtime(store) as other:
        writer = other.memory("bench")
        report("put elsewhere, then search", lambda text: (writer.put(text), memory.search(text)), WORDS[500:550])
