"""CPU time to load definitions, skills and templates, at a usual size and at ten times that."""

import json
import tempfile
from functools import partial
from pathlib import Path

from timing import answer, timed

import greenroom


def milliseconds(work, repeats=1):
    return timed(work, repeats).cpu * 1000


def fill(folder, count):
    for number in range(count):
        definition = {"id": f"a{number}", "name": "A", "description": "d" * 200, "goal": "g", "tools": ["answer"]}
        markdown = f"---\nname: s{number}\ndescription: {'word ' * 40}\n---\n{'Step $1. ' * 400}"
        files = {"agents/{}.json": json.dumps(definition), "skills/{}/SKILL.md": markdown, "prompts/t{}.md": markdown}
        for name, text in files.items():
            path = folder / name.format(number)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)


def measure(count):
    with tempfile.TemporaryDirectory() as name, greenroom.Runtime() as rt:
        folder = Path(name)
        fill(folder, count)
        times = {"definitions": milliseconds(lambda: rt.load(folder / "agents", tools=[answer]))}
        for option in ("skills", "prompts"):
            times[option] = milliseconds(partial(rt.spawn, option, llm=answer, **{option: folder / option}))
        rt.spawn("plain", llm=answer)
        for agent in ("plain", "prompts", "skills"):
            times[f"turn with {agent}"] = milliseconds(partial(rt.get(agent).chat, "hi", window=0), 300)
        return times


if __name__ == "__main__":
    measure(1)  # Imports are not timed.
    for size in (100, 1000):
        print(size, ", ".join(f"{label} {value:.2f} ms" for label, value in measure(size).items()))
