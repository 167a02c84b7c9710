"""`greenroom chat` on a pseudo-terminal, with an emulator that shows what a person would see."""

import codecs
import io
import os
import re
import select
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from itertools import groupby
from pathlib import Path

import pytest

from greenroom.cli import main
from support import PATIENCE

pyte = pytest.importorskip("pyte")
termios = pytest.importorskip("termios")


class Terminal:
    """It is tall, so that nothing scrolls out of sight."""

    def __init__(self, rows=150, columns=100):
        self._keys, self._device = os.openpty()
        termios.tcsetwinsize(self._device, (rows, columns))
        self.screen = pyte.Screen(columns, rows)
        self._emulator = pyte.Stream(self.screen)
        self._decode = codecs.getincrementaldecoder("utf-8")().decode
        self._status = self.process = None
        self.raw = ""

    def start_process(self, *words, **options):
        command = [sys.executable, "-m", "greenroom", "chat", *map(str, words)]
        device = self._device
        self.process = subprocess.Popen(command, stdin=device, stdout=device, stderr=device, **options)
        self.expect(" out")

    def start(self, monkeypatch, *words):
        """On a thread of this process, which is ten times quicker."""
        from prompt_toolkit.application import create_app_session

        def run():
            with create_app_session():
                self._status.set_result(main(["chat", *map(str, words)]))

        monkeypatch.setattr("sys.stdin", os.fdopen(self._device, encoding="utf-8", closefd=False))
        monkeypatch.setattr("sys.stdout", os.fdopen(self._device, "w", encoding="utf-8", closefd=False))
        self._status = Future()
        threading.Thread(target=run, daemon=True).start()
        self.expect("/help lists")

    @property
    def text(self):
        rows = (row for _, row in sorted(self.screen.buffer.items()))
        lines = ("".join(row[x].data for x in range(max(row, default=-1) + 1)).rstrip() for row in rows)
        return "\n".join(lines).rstrip()

    def snapshot(self):
        """The screen's cells, row by row."""
        rows = range(self.text.count("\n") + 1)
        return [[self.screen.buffer[y][x] for x in range(self.screen.columns)] for y in rows]

    def draw(self, path, snapshots):
        """Save snapshots, each under its title, as one SVG picture."""
        from rich.console import Console
        from rich.style import Style
        from rich.terminal_theme import MONOKAI
        from rich.text import Text

        console = Console(record=True, width=self.screen.columns, file=io.StringIO())
        for title, rows in snapshots:
            console.print(Text(title.ljust(console.width), "reverse"))
            for row in rows:
                line = Text()
                for (colour, bold), cells in groupby(row, lambda cell: (cell.fg, cell.bold)):
                    style = Style(color=colour.replace("brown", "yellow"), bold=bold)
                    line.append("".join(cell.data for cell in cells), style)
                console.print(line)
            console.print()
        picture = console.export_svg(title="greenroom chat", theme=MONOKAI, unique_id="chat")
        # Rich's picture would fetch a font from the web.
        Path(path).write_text(re.sub(r"@font-face {.*?}", "", picture, flags=re.DOTALL), "utf-8")

    def type(self, keys):
        os.write(self._keys, keys.encode())

    def say(self, line, until):
        self.type(f"{line}\r")
        self.expect(until)

    def expect(self, text, times=1):
        self.wait(lambda: self.text.count(text) >= times)

    def wait(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, self.text
            while select.select([self._keys], [], [], 0.01)[0]:
                data = self._decode(os.read(self._keys, 65536))
                self.raw += data
                self._emulator.feed(data)

    def wait_until_idle(self):
        self.wait(lambda: "Working" not in self.text)

    def exit_status(self):
        self.wait(self._status.done if self._status else lambda: self.process.poll() is not None)
        return self._status.result() if self._status else self.process.returncode

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        elif self._status and not self._status.done():
            self.type("\x05\x15\x04")
            self.exit_status()
        os.close(self._keys)
        os.close(self._device)
