"""Losing a whole node."""

import json
import subprocess
import sys
import textwrap

import pytest

from support import ROOT


@pytest.mark.slow
def test_killing_a_node_under_load_loses_no_turn_and_repeats_no_effect(postgres_server, tmp_path):
    program = """
        import json, pathlib, sys
        from support import lost_node
        pathlib.Path(sys.argv[3]).write_text(json.dumps(lost_node.run(sys.argv[1], sys.argv[2])))
    """
    arguments = postgres_server.new_store(), tmp_path / "effects", tmp_path / "seen"
    subprocess.run([sys.executable, "-c", textwrap.dedent(program), *arguments], cwd=ROOT / "tests", check=True)
    seen = json.loads((tmp_path / "seen").read_text())
    acknowledged, effects = seen["acknowledged"], seen["effects"]
    print(f"{seen['hit']} of {seen['agents']} agents recovered in {seen['seconds']:.1f} s; {len(acknowledged)} turns")
    assert 0 < seen["hit"] < seen["agents"]
    assert seen["stored"] == acknowledged
    assert len(effects) == len(set(effects))
    # An effect may be missing only where the model was told that its outcome is unknown.
    assert len(set(acknowledged) - set(effects)) <= seen["unknown"]
