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
        "// catch (e) {\ntry { await send() } catch (e) {}",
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


def test_columns_are_those_that_the_author_wrote(rt):
    places = [outcomes(rt, f"try {{}} {clause} {{}}; null.x") for clause in ("catch (e)", "catch    ", "finally  ")]
    assert places[0] == places[1] == places[2]
