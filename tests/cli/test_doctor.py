from importlib import metadata

import pytest

import greenroom
from greenroom.cli import main
from support import run_python


@pytest.fixture
def doctor(capsys, monkeypatch, tmp_path):
    for name in ("GREENROOM_STORE", "GREENROOM_KEY"):
        monkeypatch.delenv(name, raising=False)
    for name in ("HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))

    def run(*arguments):
        status = main(["doctor", *map(str, arguments)])
        return status, " ".join(capsys.readouterr().out.split())

    return run


def test_a_fresh_installation_has_nothing_to_mend_and_nothing_is_made(doctor, tmp_path):
    status, report = doctor()
    assert status == 0
    for finding in ("ok engine", "ok workers", "absent store", "set OPENAI_API_KEY", "ok extras mcp"):
        assert finding in report
    assert not list(tmp_path.iterdir())


def test_keys_are_checked_and_never_printed(doctor, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hidden")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-hidden\nmore")
    monkeypatch.setenv("GEMINI_API_KEY", '"hidden"')
    status, report = doctor()
    assert status == 1 and "hidden" not in report
    for finding in ("ok keys openai", "FAILED keys anthropic: ANTHROPIC_API_KEY", "warning keys gemini"):
        assert finding in report


@pytest.mark.slow
def test_no_connection_is_made(doctor, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-hidden")
    source = """
        import sys
        from greenroom.cli import main

        def forbid(event, arguments):
            if event in ("socket.connect", "socket.getaddrinfo"):
                print("network")
                raise OSError

        sys.addaudithook(forbid)
        sys.exit(main(["doctor"]))
    """
    assert "network" not in run_python(source)


def test_a_store_that_is_missing_damaged_or_locked_fails_alone(doctor, tmp_path, monkeypatch):
    store = tmp_path / "store.db"
    assert doctor("--store", store)[0] == 1 and not store.exists()
    (tmp_path / "notes").write_text("notes")
    status, report = doctor("--store", tmp_path / "notes")
    assert status == 1 and "is not a Greenroom store" in report and "extras" in report
    key = "a-long-and-hidden-key-for-the-store-of-this-test"
    with greenroom.Runtime(store, key=key) as rt:
        rt.spawn("a").chat("hi")
    status, report = doctor("--store", store)
    assert status == 1 and "encrypted" in report
    monkeypatch.setenv("GREENROOM_KEY", key)
    status, report = doctor("--store", store)
    assert status == 0 and "ok store" in report and "hidden" not in report


def test_a_worker_that_cannot_start_and_a_missing_extra_are_told(doctor, monkeypatch, tmp_path):
    monkeypatch.setattr("sys.executable", str(tmp_path / "absent"))
    monkeypatch.setattr(metadata, "requires", lambda name: ['not-installed>=1; extra == "redis"'])
    status, report = doctor()
    assert status == 1 and "FAILED workers" in report and "pip install '.[redis]'" in report
