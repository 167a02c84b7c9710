import pytest

from support.tasks import Gate


@pytest.fixture
def gate():
    yield (made := Gate())
    made.set()
