import pytest

from support.cli import Scripted, command_line, model_server, obedient_model


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    return command_line(monkeypatch, capsys, tmp_path)


@pytest.fixture
def model(monkeypatch):
    with obedient_model(monkeypatch) as options:
        yield options


@pytest.fixture
def server(monkeypatch):
    with model_server(monkeypatch, Scripted) as server:
        yield server


@pytest.fixture
def terminal(cli, monkeypatch):
    from support.terminal import Terminal

    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.delenv("NO_COLOR", raising=False)
    terminal = Terminal()
    yield terminal
    terminal.close()
