import re
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect
from starlette.responses import Response

import greenroom
from greenroom import END, START, Graph
from greenroom.server import Access, bearer, create_app
from greenroom.testing import Fault, ScriptedModel, call
from support import wait_until
from support.inspector import TOKEN, priced, say, served, tab_to

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.slow]  # So that one Chromium serves them all.

MARKUP = "<img src=x><b>bold</b>"


def test_the_files_need_no_token_and_come_with_a_strict_policy(address):
    response = httpx.get(f"{address}/")
    assert "default-src 'none'" in response.headers["content-security-policy"]
    assert "unsafe" not in response.headers["content-security-policy"]
    assert httpx.get(f"{address}/inspector/main.js").headers["content-type"].startswith("text/javascript")
    assert httpx.get(f"{address}/inspector/__init__.py").status_code == 404


def test_the_token_is_asked_for_leaves_the_address_and_lasts_a_reload(rt, page, address):
    rt.spawn("a")
    page.goto(f"{address}/#token=wrong")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_have_text("The server refused that token.")
    page.get_by_label("Token", exact=True).fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#agent-name")).to_have_text("a")
    assert page.url == f"{address}/#agent=a"
    page.reload()
    expect(page.locator("#connection")).to_have_text("live")


@pytest.mark.slow
def test_a_turn_streams_its_thinking_calls_and_text_and_gets_a_timeline(rt, page, visit, gate):
    def look(city: str):
        return f"rain in {city}"

    def llm(prompt):
        if len(prompt["messages"]) == 1:
            yield from ({"thinking": "Ask the tool."}, call("look", city="Oslo"), priced(1000, 10))
        else:
            yield "Take"
            gate.wait()
            yield " a coat."

    rt.spawn("a", llm=llm, tools=[look])
    visit("a")
    say(page, "Weather?")
    for _ in range(2):  # A reload in mid-turn shows the same.
        expect(page.locator("#entries > *")).to_contain_text(["Weather?", "Ask the tool.", "rain in Oslo", "Take"])
        expect(page.locator("#entries > *")).to_have_count(4)
        expect(page.get_by_role("treeitem")).to_contain_text("thinking")
        expect(page.locator(".turn tbody tr").last).to_have_attribute("data-status", "running")
        page.reload()
    gate.set()
    expect(page.locator(".assistant[aria-busy=false]")).to_have_text("Take a coat.")
    expect(page.get_by_role("treeitem")).to_contain_text("idle")
    expect(page.locator(".turn tbody tr")).to_contain_text(["1K → 10$0.00", "look", "model"])


@pytest.mark.slow
def test_markup_from_models_tools_and_names_stays_text(rt, page, visit):
    def ask(text: str):
        return greenroom.interrupt(text) + MARKUP

    steps = [{"thinking": MARKUP}, MARKUP, call("ask", text=MARKUP)], greenroom.ModelError(MARKUP)
    rt.spawn(MARKUP, llm=ScriptedModel(*steps), tools=[ask])
    visit(MARKUP)
    say(page, MARKUP)
    expect(page.locator(".question p").first).to_have_text(MARKUP)
    assert page.locator("img").count() == 0
    page.get_by_label("Answer", exact=True).fill("yes")
    page.get_by_role("button", name="Answer").click()
    expect(page.locator("#entries > *")).to_contain_text([MARKUP, MARKUP, MARKUP, f"yes{MARKUP}", "ModelError"])
    expect(page.locator(".turn .error")).to_have_text(MARKUP)
    assert page.locator("img").count() == 0


@pytest.mark.slow
def test_calls_are_approved_edited_and_denied_by_keyboard_alone(rt, page, visit):
    paid, account = [], 2**63 + 1

    @greenroom.tool(approval=True)
    def pay(account: int, amount: int, note: str = ""):
        paid.append((account, amount))

    rt.spawn("a")
    calls = [call("pay", account=account, amount=amount, note="\u202e") for amount in (1, 2, 3)]
    agent = rt.spawn("b", llm=ScriptedModel(calls, "Finished."), tools=[pay])
    visit("a")
    keys = page.keyboard
    tab_to(page, page.get_by_role("treeitem").first)
    keys.press("ArrowDown")
    keys.press("Enter")
    tab_to(page, page.get_by_label("Message", exact=True))
    keys.type("Pay\n")

    def card(amount):
        return page.locator(".question").filter(has_text=f'"amount": {amount}')

    expect(card(1)).to_contain_text(f'"account": {account}')
    expect(card(1)).to_contain_text("\\u202e")
    tab_to(page, card(1).get_by_role("button", name="Approve"))
    keys.press("Enter")
    expect(card(1)).to_have_count(0)

    tab_to(page, card(2).get_by_role("button", name="Edit"))
    keys.press("Enter")
    for text in ("[]", f'{{"account": {account}, "amount": 20}}'):
        tab_to(page, card(2).get_by_label("Arguments"))
        keys.press("ControlOrMeta+a")
        keys.insert_text(text)
        keys.press("Tab")
        keys.press("Enter")
        if text == "[]":
            expect(card(2).get_by_role("alert")).to_contain_text("JSON object")
    expect(card(2)).to_have_count(0)

    tab_to(page, card(3).get_by_label("Reason"))
    keys.type("too much\n")
    expect(page.locator(".assistant")).to_have_text("Finished.")
    assert paid == [(account, 1), (account, 20)]
    assert "too much" in agent.history()[-2]["content"]


@pytest.mark.slow
def test_a_graph_shows_its_active_node(rt, page, visit, gate):
    inner = Graph().add_node("ask", lambda state: {"ok": greenroom.interrupt("Sure?")}).add_edge(START, "ask")
    graph = Graph().add_node("work", lambda state: {"ran": gate.wait()}).add_node("review", inner)
    graph.add_edge(START, "work").add_edge("work", "review")
    graph.add_conditional_edges("review", lambda state: state["ok"], {True: END, False: "work", None: "review"})
    rt.spawn("g", graph=graph)
    visit("g")
    say(page, "go")
    active = page.locator("[aria-current=step] text")
    expect(active).to_have_text(["work"])
    gate.set()
    expect(active).to_have_text(["review", "ask ⋯"])
    page.get_by_label("Answer", exact=True).fill("true")
    page.get_by_role("button", name="Answer").click()
    expect(page.locator(".node[data-state=done]")).to_have_count(3)


@pytest.mark.slow
def test_a_kinds_new_conversation_has_its_sub_agent_under_it_and_can_be_steered_and_cancelled(rt, page, visit):
    helper = rt.spawn("helper", llm=ScriptedModel(["Looking", Fault()]))
    support = rt.define("support", llm=ScriptedModel(call("helper", task="look")), tools=[helper.as_tool()])
    visit("helper")
    page.get_by_label("Key").fill("a/b")
    page.keyboard.press("Enter")
    say(page, "Help")
    expect(page.get_by_role("treeitem", level=2)).to_have_text("a/bthinking")
    expect(page.get_by_role("treeitem", level=3)).to_have_text(re.compile(r"helper #\w{4}thinkinglook"))
    expect(page.locator(".call .outcome")).to_have_text("Looking")
    page.get_by_label("Message", exact=True).fill("Hurry")
    page.get_by_role("button", name="Steer").click()
    expect(page.locator(".user")).to_have_text(["Help", "HurryWaiting for its turn."])
    page.get_by_role("button", name="Cancel turn").click()
    expect(page.get_by_role("treeitem", level=3)).to_have_count(0)
    expect(page.locator(".turn .state")).to_have_text("cancelled")
    wait_until(lambda: support("a/b").history()[-1]["content"] == "Hurry")


@pytest.mark.slow
def test_the_page_catches_up_after_a_restart_and_keeps_a_message_that_was_not_sent(page, tmp_path):
    apps = [Response(status_code=503)]

    @contextmanager
    def running(message):
        with greenroom.Runtime(tmp_path / "a.db") as runtime:
            runtime.spawn("a").chat(message)
            apps.append(create_app(runtime, authorize=bearer(TOKEN)))
            yield
            apps.pop()

    async def proxy(scope, receive, send):
        await apps[-1](scope, receive, send)

    with served(proxy) as port:
        with running("Before"):
            page.goto(f"http://127.0.0.1:{port}/#token={TOKEN}")
            expect(page.locator(".user")).to_have_count(1)
        expect(page.locator("#connection")).to_have_text("offline")
        say(page, "Keep this")
        expect(page.locator("#problem")).not_to_be_empty()
        expect(page.get_by_label("Message", exact=True)).to_have_value("Keep this")
        with running("After"):
            expect(page.locator(".user")).to_have_text(["Before", "After"])
            expect(page.locator(".turn")).to_have_count(2)
            expect(page.locator("#problem")).to_be_empty()


@pytest.mark.slow
def test_a_hidden_tab_drops_its_streams_and_catches_up_when_shown(rt, page, visit):
    def set_hidden(hidden):
        page.evaluate(
            """hidden => {
              Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
              document.dispatchEvent(new Event("visibilitychange", { bubbles: true }));
            }""",
            hidden,
        )

    agent = rt.spawn("a", llm=ScriptedModel(["Meanwhile", Fault()]))
    visit("a")
    with page.expect_event("requestfailed", lambda request: "api/events?agent=a" in request.url):
        set_hidden(True)
    agent.send("go")
    set_hidden(False)
    expect(page.locator(".message")).to_have_text(["go", "Meanwhile"])


def test_any_graph_is_laid_out_with_no_nodes_on_top_of_each_other(page, address):
    page.goto(f"{address}/")
    faults = page.evaluate("""async () => {
      const { layout, START, END } = await import("./inspector/core/layout.js");
      let seed = 1;
      const below = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
      const faults = [];
      for (let round = 0; round < 300; round++) {
        const names = ["__proto__", ...Array.from({ length: below(12) }, (_, index) => `n${index}`)];
        const pick = (...others) => [...others, ...names][below(names.length + others.length)];
        const edges = Array.from({ length: below(25) }, () => ({ source: pick(START), target: pick(END, null) }));
        const { boxes, width } = layout({ nodes: names.map((name) => ({ name })), edges }, (name) => name.length * 20);
        const all = [...boxes.values()];
        const clash = (a, b) => a !== b && a.y === b.y && Math.abs(a.x - b.x) < (a.width + b.width) / 2;
        if (!all.every((a) => a.y > 0 && a.x > 0 && a.x < width && !all.some((b) => clash(a, b)))) faults.push(edges);
      }
      return faults;
    }""")
    assert faults == []


@pytest.mark.parametrize(("can", "buttons"), [([], []), (["approve"], ["Approve", "Deny"])])
def test_the_inbox_offers_only_what_the_caller_can_do(rt, page, can, buttons):
    pay = greenroom.tool(lambda: "paid", name="pay", approval=True)
    rt.spawn("clerk", llm=ScriptedModel(call("pay")), tools=[pay]).chat("Pay.")
    with served(create_app(rt, authorize=lambda request: Access(agents=["clerk"], can=can))) as port:
        page.goto(f"http://127.0.0.1:{port}/#agent=clerk")
        expect(page.locator("#inbox button")).to_have_text(["clerk", *buttons])
        expect(page.locator("#timeline .turn")).to_have_count(1)
        expect(page.locator("#problem")).to_be_empty()
