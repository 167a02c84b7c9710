"""Greenroom beside the best peer of each row, in one run. Linux only.

Each framework is installed into an environment of its own (needs uv).
The ratio is the peer's figure over ours, so higher is better. Exits 1 if a row misses its goal.
"""

import argparse
import json
import math
import os
import platform
import sys
from pathlib import Path

import chart
import measure

# title, workload, figure, the peers' cases to take the best of, the ratio to reach
ROWS = [
    ("Cold start to first reply", "cold", "wall_s", ["agno cold"], 4),
    ("A new agent's first turn", "spawn", "exchange_cpu_us", ["agno spawn"], 3),
    ("Turn at 10 messages", "chat", "turn10_cpu_us", ["autogen chat actor", "agno chat"], 3),
    ("Turn at 1,000 messages", "chat", "turn1000_cpu_us", ["autogen chat actor"], 3.5),
    ("Tool round", "loop", "round_cpu_us", ["agno loop"], 2.5),
    ("Streamed chunk", "loop", "chunk_cpu_us", ["autogen loop", "agno loop"], 6),
    (
        "A run with a tool and typed output",
        "runs",
        "run_cpu_us",
        ["agno runs", "openai_agents runs", "pydantic_ai runs"],
        2,
    ),
    ("A snippet with one tool call", "snippet", "snippet_wall_us", ["monty snippet"], 1),
    ("Memory for each agent", "spawn", "agent_kb", ["openai_agents spawn"], 1.2),
    ("HTTP turn at 10 messages", "http", "turn10_cpu_us", ["autogen http aiohttp", "agno http aiohttp"], 3.5),
    ("HTTP turn at 200 messages", "http", "turn200_cpu_us", ["autogen http aiohttp", "agno http aiohttp"], 16),
    ("HTTP tool round", "http", "round_cpu_us", ["agno http aiohttp"], 4.5),
    ("HTTP chunk", "http", "chunk_cpu_us", ["agno http aiohttp"], 15),
    ("500 streams at once", "fanout", "cpu_s", ["agno fanout aiohttp"], 3),
    ("SQLite turn at 10 messages", "durable", "turn10_wall_us", ["agno durable", "langgraph durable"], 4),
    ("SQLite turn at 400 messages", "durable", "turn400_wall_us", ["agno durable", "langgraph durable"], 8),
    ("SQLite file for 80 KB of text", "durable", "db_kb", ["openai_agents durable"], 1.2),
    *(
        (
            f"Postgres {ms} ms away, {state} conversations",
            f"postgres {ms}",
            f"{state}_wall_us",
            [f"{peer} postgres {ms}" for peer in ("langgraph", "agno", "dbos")],
            goal,
        )
        for ms, goal in ((0, 2), (2, 2), (20, 5))
        for state in ("new", "stored", "warm")
    ),
]
WORKLOADS = list(dict.fromkeys(row[1].split()[0] for row in ROWS))
PEERS = {
    "agno": "Agno",
    "autogen": "AutoGen",
    "dbos": "DBOS",
    "langgraph": "LangGraph",
    "monty": "Monty",
    "openai_agents": "OpenAI Agents",
    "pydantic_ai": "Pydantic AI",
}
UNITS = {"s": "s", "us": "µs", "kb": "KB"}


def measured_rows(args):
    for title, workload, figure, cases, goal in ROWS:
        cases = [case for case in cases if args.peer in (None, case.split()[0])]
        is_chosen = workload.split()[0] in (args.workloads or WORKLOADS) and args.row.lower() in title.lower()
        if not (is_chosen and cases):
            continue
        ours = measure.medians(f"greenroom {workload}", args.venvs, args.runs)[figure]
        theirs, case = min((measure.medians(case, args.venvs, args.runs)[figure], case) for case in cases)
        ratio = math.floor(100 * theirs / ours) / 100  # Rounded down, so that a miss never reads as the goal.
        yield {
            "title": title,
            "workload": workload,
            "figure": figure,
            "unit": UNITS[figure.rpartition("_")[2]],
            "ours": ours,
            "peer": PEERS[case.split()[0]],
            "case": case,
            "theirs": theirs,
            "ratio": ratio,
            "goal": goal,
            "met": ratio >= goal,
        }


def arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--row", default="", metavar="TEXT", help="only the rows whose titles have this text")
    parser.add_argument("--peer", choices=PEERS, help="only this peer, and only its rows")
    parser.add_argument("--runs", type=int, default=3, help="fresh processes for each case (default: 3)")
    parser.add_argument("--venvs", type=Path, default=measure.VENVS, metavar="FOLDER", help="where the peers go")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures; chart.py draws them")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw each ratio against its goal")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"no workload is called {', '.join(sorted(unknown))}; choose from {', '.join(WORKLOADS)}")
    return args


def main():
    args, rows = arguments(), []
    print("| Row | Greenroom | Best peer | Its figure | Ratio | Goal |\n|---|--:|---|--:|--:|--:|")
    for row in measured_rows(args):
        rows.append(row)
        line = "| {title} | {ours:,g} {unit} | {peer} | {theirs:,g} {unit} | {ratio:.2f}x | {goal}x".format(**row)
        print(line + (" |" if row["met"] else ", missed |"), flush=True)
    if args.json:
        machine = {"python": platform.python_version(), "machine": platform.machine(), "cores": os.cpu_count()}
        args.json.write_text(json.dumps(machine | {"runs": args.runs, "rows": rows}, indent=2) + "\n")
    if args.chart:
        args.chart.write_text(chart.draw(rows), encoding="utf-8")
    missed = [row["title"] for row in rows if not row["met"]]
    print(f"\nMissed: {'; '.join(missed)}." if missed else "\nEvery row meets its goal.")
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
