import pytest

from support.sandbox import workers_of


@pytest.fixture
def workers():
    """A function that gives the workers started since the test began."""
    earlier = workers_of()
    return lambda: workers_of() - earlier
