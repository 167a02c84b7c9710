import pytest

import greenroom


@pytest.fixture(scope="module")
def rt():
    """One for each file, because starting a worker costs more than most of these tests."""
    with greenroom.Runtime() as runtime:
        yield runtime
