"""`greenroom check`: before a deploy, the stored work that the new code could not continue."""

from __future__ import annotations

import argparse
import json

from greenroom.cli.target import add_target_arguments, read_target
from greenroom.cli.terminal import as_line, standard_streams


def add_arguments(parser: argparse.ArgumentParser, command: str) -> None:
    add_target_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON value")


def run(arguments: argparse.Namespace) -> int:
    with read_target(arguments) as runtime:
        found = runtime.check()
    with standard_streams():
        if arguments.json:
            print(json.dumps([each.to_dict() for each in found]))
        else:
            print("\n".join(as_line(f"{each.agent}: {each.reason}") for each in found) or "All open work can go on.")
    return 1 if found else 0
