import pytest

from support.serving import populate, server_process, serving


@pytest.fixture
def model(rt):
    return populate(rt)


@pytest.fixture
def client(rt, model):
    with serving(rt) as connected:
        yield connected


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    """A real server process, with an SQLite store. Tests share it, so each uses keys of its own."""
    folder = tmp_path_factory.mktemp("served")
    with server_process(folder, TEST_STORE=str(folder / "store.db"), TEST_GO="1") as (_, url):
        yield url
