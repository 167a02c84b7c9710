"""A failed call fails its run unless something catches it, whoever holds the promise."""

import pytest

import greenroom
from support.scripts import coder, run, say


def send():
    raise greenroom.ToolError("server down")


def outcomes(rt, code):
    """Of the code as a script's function, and as a model's."""
    try:
        scripted = run(rt, f'const send = () => host.tool("send"); {code}; return "sent"', tools=[send])
    except greenroom.ScriptError as error:
        scripted = str(error)
    return [
        scripted,
        *say(
            coder(rt, [send], code_mode=greenroom.CodeMode([send], variables_kb=0)),
            f'const {{ send }} = tools; {code};\n"sent"',
        ),
    ]


@pytest.mark.parametrize(
    "code",
    [
        "[1].map(async () => { await send() })",
        "(async () => send())()",
        "({ async go() { await Promise.all([send(), send()]) } }).go()",
        "try { await send() } catch {}; (async () => { await send() })()",
        "(async () => { try { await send() } catch (error) { throw error } })()",
        "(async () => { try { await send() } catch (e) { throw new Error(e.message) } })()",
        "(async () => { await send().finally(() => {}) })()",
        "(async () => { throw new Error('server down') })()",
        "[1].map(async x => { await x; throw 'server down' })",
        "[1].map(async x => x ? undefined['server down'] : 2, 0)",
        "const f = async (a = `${'}'}`) =>\n  a\n    .length.x['server down'] // a comment\nf()",
        "const f = async () => async () => null['server down']; (await f())()",
        "new (class { #n = 1; static async x() {}; async ['go']() { 'use strict'; this.#n.x['server down'] } })().go()",
        "({ async 'a b'() { throw Error('server down') } })['a b']()",
        "{ async function inner() { throw Error('server down') }; inner() }",
        "const text = 'catch (e) {', half = 4 / 2, re = /[/'}]/; (async () => { await send() })()",
        "(async () => { try { await send() } finally { if (0) return } })()",
        "(async () => Promise.reject(Error('server down')))()",
    ],
)
def test_a_failure_that_nothing_catches_is_reported(rt, code):
    assert ["server down" in text for text in outcomes(rt, code)] == [True, True]


@pytest.mark.parametrize(
    "code",
    [
        "[1].map(async () => { try { await send() } catch {} })",
        "try { await (async () => send())() } catch ({ message }) {}",
        "try { try { await send() } catch (e) { throw new Error('a') } } catch (e) {}",
        "try { await Promise.all([1, 2].map(async () => { await send() })) } catch (e) {}",
        "await Promise.allSettled([send(), (async () => { await send() })()])",
        "await Promise.any([send(), 1]); await Promise.race([1, send()])",
        "await new Promise((resolve, reject) => { resolve(); send().then(resolve, reject) })",
        "(async () => { await send() })().catch(() => {})",
        "await (async () => { try { await send() } finally { return 1 } })()",
        "try { await send() } catch /* ignored */ {}",
        "try { await send() } catch ({ message = String() }) {}",
        "const p = (async () => { throw 1 })(); await 0; await 0; try { await p } catch {}",
        "const f = async () => { throw Error() }, g = async () => f(); try { await g() } catch {}",
        "try { for await (const _ of [(async () => { throw 1 })()]); } catch {}",
        "try { await Array.fromAsync([1], async () => { throw 1 }) } catch {}",
        "async function* g() { yield (async () => { throw 1 })() }; try { for await (const _ of g()); } catch {}",
        "try { await class extends Promise {}.reject(1) } catch {}",
        "try { await { then: (_, no) => (async () => { throw 1 })().then(null, no) } } catch {}",
        "try { await Promise.resolve().then(async () => { throw 1 }).finally(async () => {}) } catch {}",
        "await Promise.race([1, (async () => { await 0; throw 1 })()])",
        "// catch (e) {\ntry { await send() } catch (e) {}",
        *(
            f"if ({text}.length !== 12) throw 1; await (async () => 1)()"
            for text in ("'async x => x'", "`async x => x`", "`${''}async x => x`", "/async x => x/.source")
        ),
        *(
            f"if ({text}.length !== 11) throw 1; try {{ await send() }} catch {{}}"
            for text in ("'catch (e) {'", '"catch (e) {"', "`catch (e) {`", "/catch (e) {/.source")
        ),
    ],
)
def test_a_failure_that_is_caught_is_not(rt, code):
    assert outcomes(rt, code) == ["sent", "sent"]


def test_a_kept_function_still_catches(rt):
    agent = coder(rt, [send])
    assert say(agent, "async function f() { try { await tools.send() } catch { return 1 } }", "await f()", "await f()")[
        1:
    ] == ["1", "1"]


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("const f = async (a, b) => a\n+ b\nreturn [f.name, f.length, await f(1, 2)]", ["f", 2, 3]),
        ("const f = true ? async () => null?.x ?? 1 : 0; return f()", 1),
        ("const f = async () => 'a'\nin { a: 1 }\nreturn f()", True),
        ("return ({ async() { return 1 } }).async()", 1),
        ("return (async function () { 'use strict'; return this === undefined })()", True),
        ("return (async () => { var f = 1; function f() {} return f })()", 1),
    ],
)
def test_async_functions_mean_what_their_author_wrote(rt, code, value):
    assert run(rt, code) == value


def test_columns_are_those_that_the_author_wrote(rt):
    places = [outcomes(rt, f"{function}; null.x") for function in ("async x => 1 ", "async x => {}", "      x => 1 ")]
    assert places[0] == places[1] == places[2]
