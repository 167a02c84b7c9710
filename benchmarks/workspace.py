"""A whole turn that searches a workspace, beside ripgrep alone. Times are elapsed, and the best of five.

python benchmarks/workspace.py [FILES]      50,000 by default, and at least 1,100 for every search to find something
"""

import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import greenroom
from greenroom.handlers.features.workspace.search import find_ripgrep
from greenroom.testing import ScriptedModel, call

CASES = [
    (call("search_files", pattern=r"needle_\d+"), ["--line-number", r"needle_\d+"]),
    (call("search_files", pattern="needle", glob="p1*/*.py"), ["--line-number", "--glob=p1*/*.py", "needle"]),
    (call("find_files", pattern="m7_1*.py"), ["--files", "--glob=m7_1*.py"]),
]


def make_tree(root, files):
    body = "".join(f"def function_{number}(value):\n    return value + {number}\n" for number in range(40))
    for number in range(files):
        folder = root / f"p{number // 100}"
        folder.mkdir(exist_ok=True)
        extra = "" if number % 1000 else f"needle_{number} = 1\n"
        (folder / f"m{number % 100}_{number // 100}.py").write_text(body + extra)


def best_ms(function):
    return min(timeit.repeat(function, number=1, repeat=5)) * 1000


def main(files):
    with tempfile.TemporaryDirectory() as folder, greenroom.Runtime() as rt:
        make_tree(Path(folder), files)
        for number, (request, options) in enumerate(CASES):
            llm = ScriptedModel(*[request, "Done."] * 5)
            agent = rt.spawn(f"a{number}", llm=llm, tools=[greenroom.Workspace(folder)])
            command = [find_ripgrep(), *options, "."]
            alone = best_ms(partial(subprocess.run, command, cwd=folder, capture_output=True, check=True))
            ours = best_ms(partial(agent.chat, "Go."))
            lines = len(agent.history()[-2]["content"].splitlines())
            print(f"{' '.join(options):45} ripgrep {alone:5.0f} ms   Greenroom {ours:5.0f} ms   {lines} lines")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50_000)
