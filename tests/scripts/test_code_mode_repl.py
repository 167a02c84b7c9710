"""Code mode behaves like a REPL, or says where it cannot."""

import pytest

from support.scripts import coder, recorder, say

NOTHING = "(no output)"


def test_a_last_if_try_or_switch_has_a_value(rt):
    cases = {
        "try { await tools.write({item: 'a'}) } catch (e) { e.message }": "wrote a",
        "try { await tools.write({}) } catch (e) { e instanceof ToolError }": "true",
        "try { 1 } finally { 2 }": "1",
        "try {\r\n  const a = 2;\r\n  // twice\r\n  a * 2;\r\n}\r\ncatch {}\r\nfinally {\r\n  3;\r\n} // end": "4",
        "const r = 1; if (r > 1) { 'a' } else if (r) { 'b' } else { 'c' }": "b",
        "if (0) 'a'; else 'b';": "b",
        "if (1)\n  'a'\nelse\n  'b'": "a",
        "try { 5; if (0) 6 } catch {}": NOTHING,
        "if (1) { 'x; y { z' }": "x; y { z",
        "if (1) { `a\nb` }": "a\nb",
        "if (1) { const f = (n) => n + 1\nf\n(1) }": "2",
        "if (1) { 1\n+ 2 }": "3",
        "if (1) { ({a: 1,\nb: [2]}) }": '{"a":1,"b":[2]}',
        "if (1) { 7; const list = [1].map((n) => { n + 1; }); }": "7",
        "if (1) { let\nm = 3; m }": "3",
        "'use strict'; switch (2) { case 1: 'a'; break; case 2: 'b'; break; default: 'c' }": "b",
        "8 // so; if (1) 9": "8",
        "#!/usr/bin/env node\n1 + 1": "2",
        "({mean: 0 / 0, errors: [new Error('x')]})": '{"mean":"NaN","errors":["Error: x"]}',
    }
    assert dict(zip(cases, say(coder(rt, [recorder([])]), *cases), strict=True)) == cases


def test_a_very_long_last_statement_still_runs(rt):
    report, count = say(coder(rt), "let n = 0; try {" + "n += 1;\n" * 5000 + "} catch {}", "n")
    assert "too long for its value to be shown" in report and count == "5000"


@pytest.mark.parametrize(
    "calls",
    [
        ["let rate = 1; let f = x => x * rate; function mk(rate) { return x => x * rate }; f = mk(7); 0"],
        ["function mk(rate) { const f = x => x * rate; return f }; const f = mk(7)"],
        ["function mk(rate) { function f(x) { return x * rate }; return {f} }; const {f} = mk(7)"],
        ["{ const rate = 7; var f = x => x * rate }"],
        ["function mk(rate) { let f = x => x * rate; return f }", "let f = x => x * rate; f = mk(7); 0"],
        ["class f { static items = [] }"],
        ["let made = 0; class f { static { made++ } }"],
        ["function f() {}; f.prototype.hi = function () {}; 0"],
        ["class f { hi() {} }", "f.prototype.hi = () => 1; 0"],
        ["const f = () => 1; f.memo = 3"],
        ["const f = {get now() { return 1 }}"],
        ["const f = [...'a'.repeat(20000).matchAll(/a/g)]"],
    ],
)
def test_a_value_that_would_come_back_different_is_reported(rt, calls):
    *_, report, kind = say(coder(rt), *calls, "typeof f")
    assert "The variable f was not kept" in report and kind == "undefined"


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("const a = {n: 1}, b = a", "a, b"),
        ("const a = [{n: 1}], b = a.filter(x => x.n), c = [{n: 1}]", "a, b"),
        ("const a = Array(2).fill([])", "a"),
        ("const row = {}, lost = [row, Symbol()], a = [row]", "a, row"),
        ("const a = {}, lost = [a, Symbol()]", None),
        ("const a = {n: 1}, b = {...a}", None),
    ],
)
def test_the_model_is_told_once_of_shared_objects_that_become_copies(rt, code, names):
    report, later = say(coder(rt), code, "typeof a")
    assert f"objects shared in {names} are separate copies" in report if names else "shared" not in report
    assert later == "object"


def test_functions_of_the_top_level_are_kept(rt):
    declare = """let same = x => x; let twin = x => x; const doubled = [1].map(x => x * 2)
        function* count() { yield 1 }
        class A { static make() { return new this() } get size() { return 2 } }
        class B extends A {}
        const named = function inner() { return 3 }; var later = async () => 4;"""
    read = "[same(0), twin(0), ...count(), B.make().size, named(), await later()].join('')"
    assert say(coder(rt), declare, read, read, declare) == [NOTHING, "001234", "001234", NOTHING]


def test_a_kept_function_sees_a_variable_that_is_declared_again(rt):
    assert say(coder(rt), "const rate = 1; const price = x => x * rate", "const rate = 7; price(10)")[1] == "70"


def test_extra_properties_and_holes_are_kept(rt):
    declare = """const list = [1, , 3, ,], match = "ab".match(/(?<x>b)/), table = new Map(), finder = /a/g;
        list.total = 5; table.label = "t"; finder.test("aa")"""
    read = "[list.total, 1 in list, list.length, match.index, match.groups.x, table.label, finder.lastIndex].join()"
    assert say(coder(rt), declare, read) == ["true", "5,false,4,1,b,t,1"]


def test_a_var_that_is_declared_again_starts_with_its_value(rt):
    assert say(coder(rt), "var total = 5", "var total = total + 1; total", "var total; total")[1:] == ["6", "6"]


def test_a_misspelt_tool_lists_the_tools(rt):
    assert "no tool named wirte. The tools are: write" in coder(rt, [recorder([])]).chat("tools.wirte({})").content


@pytest.mark.parametrize("code", ["1 + missing", "1;\nlet a; 1 + missing", "if (1) { 1; 1 + missing }"])
def test_columns_are_those_of_the_code_as_written(rt, code):
    rewritten, plain = say(coder(rt), code, f"{code}\nfunction last() {{}}")
    assert "code.js:" in plain and rewritten == plain
