import re

from hypothesis import given, settings
from hypothesis import strategies as st

from greenroom.cli.screen.markdown import MarkdownStream
from greenroom.cli.screen.painter import Painter

MARKS = [
    "\n",
    "\n\n",
    "\r\n",
    "\r",
    "# ",
    "- ",
    "1. ",
    "> ",
    "    ",
    "\t",
    "```",
    "**",
    "`",
    "|",
    "|-|",
    "---",
    "=",
    "<b>",
    "[a](b)",
    "!",
]
OTHERS = ["word", "雨", "\x1b[2J", "&#x202e;", "&#10;", "&#13;", "\x9b", "[x]: y", "> " * 15]


def shown(pieces, width=40):
    stream, lines = MarkdownStream(Painter(lambda: width)), []
    for piece in pieces:
        stream.add(piece)
        lines += stream.finished()
        stream.preview()
    return [re.sub(r"\x1b\[[\d;]*m", "", line) for line in lines + stream.close()]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(MARKS + OTHERS), max_size=20))
def test_text_looks_the_same_however_it_is_cut_and_holds_only_colours(pieces):
    lines = shown(pieces)
    assert lines == shown(["".join(pieces)])
    assert all(line.isprintable() for line in lines)


def test_no_text_is_dropped():
    text = "<details>\nhidden\n</details>\n\n[name]: http://a\n\n![alt](http://b)\n\n|h|\n|-|\n|" + "z" * 90 + "|"
    flat = "".join(shown([f"{text}\n\n{'> ' * 30}deep"]))
    assert all(part in flat for part in ("<details>", "hidden", "http://a", "http://b", "deep"))
    assert flat.count("z") == 90
