"""The demo and the terminal chat on a real Ollama server. tests/providers/test_live.py says how to switch these on."""

import json
import os
import subprocess
import sys

import pytest

from support import ROOT

URL = os.environ.get("GREENROOM_LIVE_URL")
MODEL = "ollama:" + os.environ.get("GREENROOM_LIVE_MODEL", "smol")
pytestmark = [pytest.mark.skipif(not URL, reason="GREENROOM_LIVE_URL is not set"), pytest.mark.timeout(600)]

TOOLS = '''
import greenroom

@greenroom.tool(ends_turn=True, parameters={"properties": {"city": {"type": "string"}}})
def get_weather(**arguments) -> str:
    """Get the weather in a city"""
    return "Sunny"
'''


def run(folder, *words, typed=""):
    environment = os.environ | {"OLLAMA_HOST": URL, "GREENROOM_STORE": str(folder / "chat.db")}
    done = subprocess.run(
        [sys.executable, *words], cwd=folder, env=environment, input=typed, capture_output=True, text=True
    )
    print(done.stdout)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_demo(tmp_path):
    output = run(tmp_path, ROOT / "examples/demo.py", MODEL)
    assert output.partition("alice: ")[2].partition("bob: ")[2].strip()


def test_the_chat_shows_a_tool_round_and_stores_it(tmp_path):
    (tmp_path / "weather.py").write_text(TOOLS)
    chat = ("-m", "greenroom", "chat", "--model", MODEL, "--tools", "weather:get_weather")
    # Give a small model a temperature of 0 in its Modelfile, or it may not call the tool.
    question = "Use the tool to get the weather in Paris.\n"
    assert "<- get_weather: Sunny" in run(tmp_path, *chat, typed=question)
    history = json.loads(run(tmp_path, "-m", "greenroom", "history", "--json"))
    assert [message["role"] for message in history[:3]] == ["user", "assistant", "tool"]
