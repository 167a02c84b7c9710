import pytest

from support.cli import command_line, obedient_model


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    return command_line(monkeypatch, capsys, tmp_path)


@pytest.fixture
def model(monkeypatch):
    with obedient_model(monkeypatch) as options:
        yield options
