"""Looking into a conversation from the page, and managing it."""

import asyncio

import pytest
from playwright.sync_api import expect

import greenroom
from greenroom.server import Access, create_app
from greenroom.testing import ScriptedModel, call
from support.inspector import served, tab_to

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.slow]


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def press(page, locator):
    expect(locator).to_be_enabled()
    tab_to(page, locator)
    page.keyboard.press("Enter")


def test_the_conversation_that_had_a_turn_last_comes_first(rt, page, visit):
    a, b, _ = (rt.spawn(name) for name in "abc")
    b.chat("Hello")
    visit("c")
    expect(page.locator("#tree .name")).to_have_text(["b", "a", "c"])
    a.chat("Hello")
    expect(page.locator("#tree .name")).to_have_text(["a", "b", "c"])


def test_a_search_leads_to_a_message_on_a_page_that_was_not_loaded(rt, page, visit):
    texts = ["A red kettle." if number == 10 else f"Message {number}." for number in range(1000)]
    rt.spawn("a").set_history([{"role": "user", "content": text} for text in texts])
    with page.expect_response("**/api/history?*") as loaded:
        visit("a")
    assert len(loaded.value.json()["messages"]) == 400
    tab_to(page, page.get_by_label("Search this conversation"))
    page.keyboard.type("kettle\n")
    press(page, page.get_by_role("dialog").get_by_role("button", name="A red kettle."))
    found = page.locator("#entries article", has_text="A red kettle.")
    expect(found).to_be_focused()
    expect(found).to_be_in_viewport()


def test_earlier_pages_are_fetched_as_they_are_asked_for(rt, page, visit):
    rt.spawn("a").set_history([{"role": "user", "content": f"Message {number}."} for number in range(500)])
    visit("a")
    for first in (100, 0):
        button(page, "Show earlier messages").click()
        expect(page.locator("#entries article").first).to_have_text(f"Message {first}.")
    expect(button(page, "Show earlier messages")).to_be_hidden()


def test_a_model_call_shows_what_it_was_sent_and_answered_as_text(rt, page, visit):
    model = ScriptedModel(call("weather"), "Rain.")
    rt.spawn("a", llm=model, system="<b>Be brief.</b>", tools={"weather": lambda: "wet"}).chat("Coat?")
    visit("a")
    page.locator("#timeline").get_by_role("button").last.click()
    sent = page.get_by_role("region", name="Sent").locator("pre:visible")
    expect(sent).to_have_text(["<b>Be brief.</b>", "Coat?", "weather({})", "wet"])
    expect(page.get_by_role("region", name="Answered").locator("pre")).to_have_text("Rain.")


def test_regenerating_and_changing_branch_by_keyboard_alone(rt, page, visit):
    rt.spawn("a", llm=ScriptedModel("First.", "Second.")).chat("Hello")
    visit("a")
    press(page, button(page, "Regenerate"))
    expect(page.locator("#entries article")).to_have_text(["Hello", "Second."])
    press(page, button(page, "Branches"))
    press(page, page.get_by_role("dialog").get_by_role("button", name="First."))
    expect(page.locator("#entries article")).to_have_text(["Hello", "First."])


def test_a_downloaded_recording_replays(rt, page, visit):
    rt.define("desk", llm=ScriptedModel("Hi."))("1").chat("Hello")
    visit("desk/1")
    with page.expect_download() as download:
        button(page, "Recording").click()
    assert download.value.suggested_filename == "desk_1.jsonl"
    assert greenroom.replay(download.value.path()).same


def test_a_background_task_shows_its_progress_and_is_cancelled(rt, page, visit):
    @greenroom.tool(background=True)
    async def crawl(call: greenroom.ToolContext):
        while True:
            call.update("3 pages")
            await asyncio.sleep(0.1)

    agent = rt.spawn("a", llm=ScriptedModel(call("crawl"), "Begun."), tools=[crawl])
    agent.chat("Go")
    visit("a")
    task = page.get_by_role("article", name="task crawl")
    expect(task).to_contain_text("3 pages")
    button(task, "Cancel task").click()
    expect(task).to_be_hidden()
    assert agent.tasks() == []


def test_clearing_and_deleting_ask_first_and_ignore_a_click_that_comes_at_once(rt, page, visit):
    desk = rt.define("desk")
    desk("1").chat("Hello"), desk("2").chat("Other")
    visit("desk/1")
    button(page, "Clear").click()
    button(page, "Clear conversation").click()
    expect(page.locator("#no-messages")).to_be_visible()
    button(page, "Delete").click()
    confirm = button(page, "Delete conversation")
    confirm.evaluate("button => button.dispatchEvent(new MouseEvent('click', {detail: 1, bubbles: true}))")
    expect(confirm).to_be_visible()
    confirm.click()
    expect(page.locator("#agent-name")).to_have_text("desk/2")
    assert [each.name for each in rt.summaries()] == ["desk/2"]


@pytest.mark.parametrize(
    ("can", "offered", "calls"),
    [([], [], 0), (["inspect"], ["Recording"], 1), (["manage"], ["Regenerate", "Branches", "Clear", "Delete"], 0)],
)
def test_a_tenant_is_offered_what_its_grants_allow(rt, page, can, offered, calls):
    rt.define("desk", llm=ScriptedModel("Hi."))("acme:1").chat("Hello")
    with served(create_app(rt, authorize=lambda request: Access(tenant="acme", kinds="all", can=can))) as port:
        page.goto(f"http://127.0.0.1:{port}/")
        expect(page.locator("#entries article")).to_have_count(2)
        expect(page.locator("#timeline tbody tr")).to_have_count(1)
        expect(page.locator("#toolbar").get_by_role("button")).to_have_text(offered)
        expect(page.locator("#timeline").get_by_role("button")).to_have_count(calls)
