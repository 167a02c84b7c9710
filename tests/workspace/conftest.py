import pytest

import greenroom
from support.tool_sets import obedient


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def workspace(root):
    return greenroom.Workspace(root, approval=False)


@pytest.fixture
def agent(rt, workspace):
    return rt.spawn("a", llm=obedient, tools=[workspace])
