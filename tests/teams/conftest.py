import pytest

import greenroom


@pytest.fixture
def path(tmp_path):
    return tmp_path / "agents.db"


@pytest.fixture(params=["memory", "sqlite"])
def any_rt(request, path):
    with greenroom.Runtime(path if request.param == "sqlite" else None) as runtime:
        yield runtime
