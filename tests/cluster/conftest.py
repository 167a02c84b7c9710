import pytest

import greenroom


@pytest.fixture(scope="package")
def local_ray():
    from support.clusters import small_ray

    with small_ray():
        yield


@pytest.fixture(scope="package")
def shared_cluster(local_ray, tmp_path_factory):
    with greenroom.Cluster(store=tmp_path_factory.mktemp("cluster") / "agents.db", shards=2) as cluster:
        yield cluster


@pytest.fixture
def rt(shared_cluster):
    """A shard takes a second to start, so the tests share two, and each leaves them empty."""
    yield shared_cluster
    for agent in shared_cluster.agents():
        agent.delete()


@pytest.fixture
def any_rt(rt):
    return rt


@pytest.fixture
def notes(tmp_path):
    from support.clusters import Notes

    return Notes(tmp_path / "notes")
