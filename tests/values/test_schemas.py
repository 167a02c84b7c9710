"""JSON Schemas: JavaScript's patterns, and bounded work."""

import pytest
import regress
from hypothesis import given, settings
from hypothesis import strategies as st

import greenroom
from greenroom.handlers.schema.patterns import to_matcher
from support.values import result_of


def check(rt, schema, value, **root):
    function = greenroom.tool(lambda x: "ok", parameters={"properties": {"x": schema}, **root})
    return result_of(rt, function, {"x": value})[0]


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\p{L}+$", "Åsa", "a1"),
        (r"^\d+$", "12", "١٢"),
        (r"^a$", "a", "a\n"),
        (r"^[\w-.]+$", "a-.", "é"),
        (r"^(?!admin)(?<c>.)\k<c>$", "aa", "ab"),
        (r"^(?=\_)\_$", "_", "a"),
        (r"^(?=.)(a)?b\1$", "b", "ab"),
        (r"^(?=.)\u{1F600}\uD83D\uDE00\cJ$", "😀😀\n", "😀😀\n\n"),
        (r"(?<=\A)[a||b]$", "A|", "a"),
        (r"(?i)^yes$", "YES", "no"),
        (r"^(a+)+$", "aa", "a" * 60 + "!"),
    ],
)
def test_patterns_are_javascripts(rt, pattern, good, bad):
    draft = {"$schema": "http://json-schema.org/draft-07/schema#"}
    assert check(rt, {"pattern": pattern, **draft}, good, **draft) == "ok"
    assert "does not match" in check(rt, {"pattern": pattern}, bad)
    keyed = {"patternProperties": {pattern: {"type": "integer"}}, "additionalProperties": False}
    unevaluated = {"allOf": [{"patternProperties": keyed["patternProperties"]}], "unevaluatedProperties": False}
    for each in (keyed, unevaluated):
        assert [check(rt, each, value) == "ok" for value in ({good: 1}, {good: "1"}, {bad: 1})] == [True, False, False]


ATOMS = [*"aé1 .-&~_", r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", r"\b", r"\B", r"\.", r"\p{L}", r"\u00e9", r"\]", r"\/"]
CLASSES = st.lists(st.sampled_from([*ATOMS, "[", "^", "a-z"]), max_size=4).map(lambda atoms: f"[{''.join(atoms)}]")
PIECES = st.tuples(st.sampled_from(ATOMS) | CLASSES, st.sampled_from(["", "", "*", "{1,2}", "|", "$"])).map("".join)


@settings(max_examples=300)
@given(
    st.lists(PIECES, max_size=3).map("".join),
    st.lists(st.text("aZé1٣ .-&~_[^\n\r\b\x85\ufeff", max_size=3), min_size=5),
)
def test_both_engines_agree_with_a_javascript_engine(pattern, texts):
    try:
        reference = regress.Regex(f"^{pattern}", "u")
    except regress.RegressError:
        return
    for matches in (to_matcher(f"^{pattern}", False), to_matcher(f"(?=)^{pattern}", True)):
        assert [bool(matches(text)) for text in texts] == [reference.find(text) is not None for text in texts]


@pytest.mark.parametrize("value", [["a" * 60 + "!"], ["a" * 24 + "!"] * 1000])
def test_a_pattern_that_backtracks_has_a_time_limit(rt, value):
    assert "takes over 1 s to match" in check(rt, {"items": {"not": {"pattern": "^(?=a)(a|aa)+$"}}}, value)


DOUBLING = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)} | {"d40": {}}


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"$defs": DOUBLING}, "more than 10,000 subschemas"),
        ({"description": "x" * 2**20}, "limit of 1 MB"),
        ({"pattern": "(?=a)((a{1000}){1000}){1000}"}, "repeats require over"),
        ({"pattern": "(?=a)" + "(" * 40 + "a" + ")+" * 40}, "repeats require over"),
        ({"pattern": "("}, "not a JavaScript regular expression"),
    ],
)
def test_a_schema_that_cannot_be_checked_is_refused(rt, schema, words):
    with pytest.raises(greenroom.UsageError, match=words):
        rt.spawn("a", output=schema)


@pytest.mark.slow
def test_a_fan_out_that_grows_with_the_data_runs_out_of_steps(rt):
    nested = []
    for _ in range(40):
        nested = [nested]
    assert "too many steps" in check(rt, {"allOf": [{"items": {"$ref": "#/properties/x"}}] * 2}, nested)


def test_unique_items_compares_as_json_does(rt):
    assert check(rt, {"uniqueItems": True}, [1, True, [0], [False], *({"n": n} for n in range(5000))]) == "ok"
    assert "non-unique" in check(rt, {"uniqueItems": True}, [{"a": 1, "b": 2}, {"b": 2.0, "a": 1}])
