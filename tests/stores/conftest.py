import pytest

from support.proxy import Proxy


@pytest.fixture(params=["postgres", "redis"])
def server(request):
    return request.getfixturevalue(f"{request.param}_server")


@pytest.fixture
def proxy(server):
    with Proxy(server.new_store()) as proxy:
        yield proxy
