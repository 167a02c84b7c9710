"""The other subjects' own tests, with a cluster as their runtime.

`borrowed.txt` lists tests that look at an agent only through its handle. One that reads a list which its tool
fills cannot be listed, because the shard fills a copy.
"""

from importlib import import_module
from pathlib import Path

import pytest

from support import ROOT

pytestmark = [pytest.mark.xdist_group("ray"), pytest.mark.slow]

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT)  # Shards import the same modules, by the same names.
    for line in Path(__file__).with_name("borrowed.txt").read_text().split():
        file, name = line.split("::")
        module = import_module("tests." + file.removesuffix(".py").replace("/", "."))
        globals()[f"test_{file.partition('/')[0]}_{name.removeprefix('test_')}"] = getattr(module, name)
