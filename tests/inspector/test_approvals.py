"""Only what a person looked at is decided, and the page says what became of it."""

import subprocess
import sys

import httpx
import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

import greenroom
from greenroom.server import Access, bearer, create_app
from greenroom.testing import Fault, ScriptedModel, call
from support import PATIENCE, wait_until
from support.inspector import TOKEN, say, served, tab_to

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.slow]


@greenroom.tool(approval=True)
def refund(euros: int):
    return f"refunded {euros}"


def waiting(rt, *amounts, name="a"):
    model = ScriptedModel([call("refund", euros=euros) for euros in amounts], "Done.")
    agent = rt.spawn(name, llm=model, tools=[refund])
    agent.chat("Refund")
    return agent


def card(page, euros):
    return page.locator("#inbox .card").filter(has_text=f'"euros": {euros}\n')


def aim_at(page, button):
    """Rest the pointer on a button, and give a click that lands there whatever has happened since."""
    expect(button).to_be_enabled()
    button.hover()
    return lambda: (page.mouse.down(), page.mouse.up())


def decided(agent):
    return [(question.payload["arguments"]["euros"], decision.verdict) for question, decision in agent.decisions()]


@pytest.mark.parametrize("milliseconds", [150, 300, 900])
@pytest.mark.parametrize(("button", "verdict"), [("Approve", "approved"), ("Deny", "denied")])
def test_a_double_click_decides_one_call(rt, page, visit, button, verdict, milliseconds):
    agent = waiting(rt, 1, 2, 3)
    first = agent.pending()[0].payload["arguments"]["euros"]
    visit("a")
    click = aim_at(page, card(page, first).get_by_role("button", name=button))
    click()
    page.wait_for_timeout(milliseconds)
    click()
    expect(card(page, first).get_by_role("status")).to_have_text(verdict)
    page.wait_for_timeout(300)
    assert decided(agent) == [(first, verdict)]


def test_a_card_stays_under_the_pointer_when_the_one_above_is_settled(rt, page, visit):
    agents = [waiting(rt, euros, name=f"a{euros}") for euros in (1, 2, 3)]
    visit("a1")
    click = aim_at(page, card(page, 2).get_by_role("button", name="Approve"))
    agents[0].deny(agents[0].pending()[0].id, by="ann")
    expect(card(page, 1)).to_contain_text("Already denied by ann")
    page.wait_for_timeout(5500)  # By now it would have gone, but for the pointer.
    click()
    expect(card(page, 2).get_by_role("status")).to_have_text("approved")
    assert [decided(agent) for agent in agents] == [[(1, "denied")], [(2, "approved")], []]


def test_a_card_that_has_just_moved_takes_no_click(rt, page, visit):
    agents = [waiting(rt, euros, name=f"a{euros}") for euros in (1, 2, 3)]
    visit("a1")
    place = card(page, 2).get_by_role("button", name="Approve").bounding_box()
    agents[0].deny(agents[0].pending()[0].id)
    page.wait_for_function("() => document.querySelectorAll('#inbox .card').length === 2")
    page.mouse.click(place["x"] + 10, place["y"] + 10)
    assert card(page, 3).get_by_role("button", name="Approve").bounding_box() == place
    page.wait_for_timeout(500)
    assert decided(agents[1]) == decided(agents[2]) == []


@pytest.mark.parametrize("by_keyboard", [False, True])
def test_a_double_click_cancels_one_turn(rt, page, visit, by_keyboard):
    agent = rt.spawn("a", llm=ScriptedModel(["First", Fault()], ["Second", Fault()]))
    agent.send("one")
    agent.send("two")
    visit("a")
    button = page.get_by_role("button", name="Cancel turn")
    press = aim_at(page, button)
    if by_keyboard:
        tab_to(page, button)
        press = lambda: page.keyboard.press("Enter")  # noqa: E731
    press()
    page.wait_for_timeout(300)
    press()
    expect(page.locator(".assistant").last).to_have_text("Second")
    page.wait_for_timeout(300)
    assert [turn.status for turn in agent.timeline()] == ["cancelled", "running"]


def test_the_chat_shows_edited_arguments_and_who_decided(rt, page):
    waiting(rt, 500)
    with served(create_app(rt, authorize=lambda request: Access(everything=True, user="ann"))) as port:
        page.goto(f"http://127.0.0.1:{port}/#agent=a")
        page.get_by_role("button", name="Edit").click()
        page.get_by_label("Arguments").fill('{"euros": 25}')
        page.get_by_role("button", name="Approve").click()
        for _ in range(2):
            expect(page.locator("#entries > *")).to_contain_text(["Refund", "refunded 25", "approved by ann", "Done."])
            expect(page.locator(".decision code")).to_have_text(['{"euros":25}', 'in place of {"euros":500}'])
            expect(page.locator(".call .brief")).to_have_text('{"euros":25}')
            page.reload()


def test_a_denial_that_comes_second_says_so_until_it_is_dismissed(rt, page, visit):
    agent = waiting(rt, 500)

    def approve_first(route):
        agent.approve(agent.pending()[0].id, arguments={"euros": 25}, by="ann")
        route.continue_()

    page.route("**/api/deny*", approve_first)
    visit("a")
    page.get_by_role("button", name="Deny").click()
    page.mouse.move(0, 0)
    page.wait_for_timeout(5500)
    expect(card(page, 25)).to_contain_text("Already approved by ann, with edited arguments. Your answer was not used.")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator("#no-questions")).to_be_visible()


def test_an_answer_arrives_as_it_was_typed(rt, page, visit):
    expected = {"1.10": "1.10", "12e4": "12e4", "1.5": 1.5, "2.0": 2.0, "[1.0]": [1.0], str(2**63 + 1): 2**63 + 1}
    ask = greenroom.tool(lambda text: greenroom.interrupt(text), name="ask")
    agent = rt.spawn("a", llm=ScriptedModel([call("ask", text=text) for text in expected], "Done."), tools=[ask])
    agent.chat("Ask")
    visit("a")
    for text in expected:
        question = page.locator(".question").filter(has=page.get_by_text(text, exact=True))
        question.get_by_label("Answer", exact=True).fill(text)
        question.get_by_role("button", name="Answer").press("Enter")
    expect(page.locator(".assistant")).to_have_text("Done.")
    given = {question.payload: repr(decision.value) for question, decision in agent.decisions()}
    assert given == {text: repr(value) for text, value in expected.items()}


@pytest.mark.parametrize("is_durable", [False, True])
def test_sub_agents_that_wait_are_listed_as_paused_and_told_apart(page, tmp_path, is_durable):
    with (
        greenroom.Runtime(tmp_path / "a.db" if is_durable else None) as rt,
        served(create_app(rt, authorize=bearer(TOKEN))) as port,
    ):
        clerk = rt.spawn("clerk", llm=ScriptedModel(call("refund", euros=1), by_prompt=True), tools=[refund])
        model = ScriptedModel([call("clerk", task="Order 7"), call("clerk", task="Order 8")])
        rt.spawn("a", llm=model, tools=[clerk.as_tool()]).chat("Refund both")
        page.goto(f"http://127.0.0.1:{port}/#token={TOKEN}")
        rows = page.get_by_role("treeitem", level=2)
        expect(rows.locator(".state")).to_have_text(["paused", "paused"])
        assert len(set(rows.locator(".name").all_inner_texts())) == 2
        for task in ("Order 7", "Order 8") if is_durable else ():
            expect(rows.filter(has_text=task)).to_be_visible()
        assert len(set(page.locator(".question .link").all_inner_texts())) == 2


def test_a_tenants_page_under_a_prefix_shows_and_decides_only_its_own(rt, page):
    model = ScriptedModel(call("refund", euros=5), greenroom.ModelError("secret"), by_prompt=True)
    support = rt.define("support", llm=model, tools=[refund])
    support("rival:zoe").chat("Refund")
    access = Access(tenant="acme", kinds=["support"], can=["approve"], user="ann")
    with served(Starlette(routes=[Mount("/t/acme", create_app(rt, authorize=lambda request: access))])) as port:
        address = f"http://127.0.0.1:{port}/t/acme/"
        page.goto(address)
        page.get_by_label("Key").fill("acme:zoe")
        page.keyboard.press("Enter")
        say(page, "Refund")
        page.get_by_role("button", name="Approve").click()
        expect(page.locator(".failure")).to_contain_text("only the server's operator can see why")
        page.reload()
        page.get_by_label("Filter agents by name").fill("zoe")
        expect(page.locator(".failure")).to_be_visible()
        expect(page.get_by_role("treeitem", level=2).locator(".name")).to_have_text(["acme:zoe"])
        expect(page.locator("#problem")).to_be_empty()
        assert "secret" not in page.content() and "rival" not in page.content()
        assert httpx.get(f"{address}api/decisions?agent=support/acme:zoe").status_code == 403
    assert [decision.by for _, decision in support("acme:zoe").decisions()] == ["ann"]
    assert support("rival:zoe").pending()


CLERK = """
import greenroom
from greenroom.testing import ScriptedModel, call

@greenroom.tool(approval=True)
def refund(euros: int):
    return f"refunded {euros}"

def clerk(rt):
    model = ScriptedModel([call("refund", euros=1), call("refund", euros=2)], "Done.", by_prompt=True)
    return rt.define("clerk", llm=model, tools=[refund])("7")
"""


def test_the_page_follows_another_process_on_its_store(page, tmp_path):
    store, names = str(tmp_path / "a.db"), {}
    exec(CLERK, names)

    def elsewhere(code):
        program = f"{CLERK}\nwith greenroom.Runtime({store!r}) as rt:\n    agent = clerk(rt)\n    {code}"
        subprocess.run([sys.executable, "-c", program], check=True, timeout=3 * PATIENCE, cwd=tmp_path)

    with greenroom.Runtime(store) as rt, served(create_app(rt, authorize=bearer(TOKEN))) as port:
        agent = names["clerk"](rt)
        page.goto(f"http://127.0.0.1:{port}/#token={TOKEN}&agent=clerk/7")
        elsewhere("agent.chat('Refund')")
        card(page, 1).get_by_role("button", name="Approve").click()
        wait_until(lambda: len(agent.pending()) == 1 and agent.status().state == "paused")
        elsewhere("agent.deny(agent.pending()[0].id, 'no', by='bob')")
        expect(card(page, 2)).to_contain_text("Already denied by bob: no")
        expect(page.locator(".assistant")).to_have_text("Done.")
        expect(page.locator(".decision")).to_have_count(2)
        expect(page.locator(".call .state")).to_have_text(["done", "failed"])
