"""Damaged versions of good input. GREENROOM_FUZZ_EXAMPLES sets how many each test tries."""

import copy
import json
import os
from contextlib import contextmanager

from hypothesis import event, settings
from hypothesis import strategies as st

import greenroom

briefly = settings(max_examples=int(os.environ.get("GREENROOM_FUZZ_EXAMPLES", 12)))

_ODD_VALUES = [
    *(None, True, False, 0, -1, 1, 0.5, 2**31, 2**63, 2**64, -(10**30), 10**400, 1e308, float("nan"), float("inf")),
    *("", " ", "\0", "\ud800", "é\u2028😀", "{", "{{", "[]", "(", "#", "..", "/", "__proto__", "x" * 5000),
    *([], {}, [[]], [{}], [None], [""], {"": None}, json.loads("[" * 230 + "]" * 230)),
]
_ODD_BYTES = [
    *(b"\0", b"\xff", b"\xed\xa0\x80", b"\xef\xbb\xbf", b"\xff\xfe", b"\\ud800", b"\\U99999999", b"\\", b"\r", b"\n"),
    *(b"\n\n", b'"', b"'", b"{", b"}", b": ", b"&a ", b"*a", b"!!", b"? ", b"%", b"---\n", b"$", b"/*", b"1e999"),
    *(b"9" * 5000, b"[" * 1100, b'{"a":' * 1100, b"\x91" * 1100),
]


@contextmanager
def result_or_error():
    """Let Greenroom's errors pass, except those that stand for a hang or a crash."""
    try:
        yield
    except (greenroom.Timeout, greenroom.AgentCrashed, greenroom.AgentStopped):
        raise
    except greenroom.Error as error:
        event(type(error).__name__)


@st.composite
def mangled(draw, good):
    """The bytes with a few spans removed, replaced or repeated, or now and then any bytes at all."""
    if draw(st.integers(0, 19)) == 19:
        return draw(st.binary())
    chance = draw(st.randoms(use_true_random=True))  # Hypothesis's own choices would crowd at the start.
    for _ in range(draw(st.integers(1, 3))):
        start = chance.randint(0, len(good))
        end = start + chance.choice([0, 0, 1, 1, 4, 20, len(good)])
        new = chance.choice([b"", good[start:end] * 2, chance.randbytes(1), *chance.choices(_ODD_BYTES, k=3)])
        good = good[:start] + new + good[end:]
    return good


@st.composite
def reshaped(draw, good):
    """The data with a few parts removed, or replaced by an odd value or by another of its parts."""
    data, chance = copy.deepcopy(good), draw(st.randoms(use_true_random=True))
    for _ in range(draw(st.integers(1, 3))):
        if places := list(_places(data, 8)):
            (holder, key), (other, other_key) = chance.choices(places, k=2)
            holder[key] = copy.deepcopy(other[other_key] if chance.random() < 0.25 else chance.choice(_ODD_VALUES))
            if chance.random() < 0.15:
                del holder[key]
    return data


def _places(data, depth):
    if depth and isinstance(data, dict | list):
        for key in data if isinstance(data, dict) else range(len(data)):
            yield data, key
            yield from _places(data[key], depth - 1)


def damaged(good, write=lambda data: json.dumps(data).encode()):
    """Data as `write` gives it, damaged in its shape or in its bytes."""
    return reshaped(good).map(write) | mangled(write(good))
