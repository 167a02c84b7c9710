"""What the chat shows, and what it sends."""

import base64

import pytest
from playwright.sync_api import expect
from starlette.responses import Response

import greenroom
from greenroom import END, START, Graph
from greenroom.server import Access, create_app
from greenroom.testing import Fault, ScriptedModel, call
from support import wait_until
from support.inspector import say, served

pytestmark = [pytest.mark.xdist_group("browser"), pytest.mark.slow]

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def select(page, name):
    page.get_by_role("treeitem").filter(has=page.get_by_text(name, exact=True)).click()
    expect(page.locator("#agent-name")).to_have_text(name)


def long_history(count):
    return [{"role": ("user", "assistant")[number % 2], "content": f"Message {number}."} for number in range(count)]


def test_a_draft_stays_with_its_conversation_and_back_returns_to_it(rt, page, visit):
    rt.spawn("a"), rt.spawn("b")
    visit("a")
    box = page.get_by_label("Message", exact=True)
    box.fill("For a")
    select(page, "b")
    expect(box).to_have_value("")
    page.go_back()
    expect(page.locator("#agent-name")).to_have_text("a")
    expect(box).to_have_value("For a")
    page.reload()
    expect(box).to_have_value("For a")
    page.go_forward()
    expect(page.locator("#agent-name")).to_have_text("b")


def test_a_message_whose_response_is_lost_runs_once_and_the_same_words_can_follow(rt, page, visit):
    agent = rt.spawn("a", llm=lambda prompt: "ok")
    visit("a")
    page.route("**/api/send*", lambda route: (route.fetch(), route.abort()), times=1)
    say(page, "Pay")
    expect(page.locator("#problem")).to_contain_text("may not have arrived")
    page.reload()
    with page.expect_response("**/api/send*"):
        page.get_by_role("button", name="Send").click()
    agent.chat("Between")
    say(page, "Pay")
    expect(page.locator(".user")).to_have_text(["Pay", "Between", "Pay"])


def test_turns_that_did_not_end_well_and_messages_that_wait_are_marked_after_a_reload(rt, page, visit):
    cut = {"content": "Transfer 10", "stop": "length"}
    agent = rt.spawn("a", llm=ScriptedModel(greenroom.ModelError("down"), cut, ["Half", Fault()]))
    visit("a")
    with pytest.raises(greenroom.ModelError):
        agent.chat("one")
    agent.chat("two")
    agent.send("three")
    expect(page.locator(".assistant").last).to_have_text("Half")
    agent.cancel()

    def refuse(prompt):
        raise greenroom.InvalidRequest("bad")

    agent.configure(llm=refuse)
    with pytest.raises(greenroom.ModelError):
        agent.chat("four")
    agent.configure(llm=ScriptedModel(["Busy", Fault()]))
    say(page, "five")
    expect(page.locator(".assistant").last).to_have_text("Busy")
    say(page, "six")
    expected = [
        *("one", "The turn failed. ModelError: down", "two", "Transfer 10This reply is cut short"),
        *("three", "HalfThis reply was stopped", "The turn was cancelled.", "fourExcluded", "InvalidRequest"),
        *("five", "Busy", "sixWaiting"),
    ]
    for _ in range(2):
        expect(page.locator(".message")).to_contain_text(expected)
        expect(page.locator(".message")).to_have_count(len(expected))
        page.reload()


def test_a_graphs_result_that_is_no_message_is_shown(rt, page, visit):
    graph = Graph().add_node("count", lambda state: {"total": 3}).add_edge(START, "count").add_edge("count", END)
    rt.spawn("g", graph=graph).invoke({"given": 1})
    visit("g")
    say(page, "go")
    for _ in range(2):
        expect(page.locator(".message")).to_contain_text(['"given": 1', "go", '"total": 3'])
        page.reload()


def test_one_of_5000_conversations_is_found_by_any_part_of_its_name(rt, page, visit):
    for name in [*(f"support/ticket-{number}" for number in range(5000)), "support/acme:Zoë"]:
        rt.spawn(name)
    visit("support/ticket-0")
    for part, label in [("4321", "ticket-4321"), ("zoe", "acme:Zoë")]:
        page.get_by_label("Filter agents by name").fill(part)
        expect(page.get_by_role("treeitem", level=2).locator(".name")).to_have_text([label])


def test_the_view_stays_when_earlier_or_later_messages_come_and_a_turn_fetches_only_itself(rt, page, visit):
    agent = rt.spawn("a", llm=lambda prompt: "ok")
    agent.set_history(long_history(3000))
    visit("a")
    first, earlier = page.get_by_text("Message 2800."), page.get_by_role("button", name="Show earlier messages")
    earlier.scroll_into_view_if_needed()
    top = first.bounding_box()["y"]
    earlier.click()
    expect(page.locator(".message")).to_have_count(400)
    assert first.bounding_box()["y"] == pytest.approx(top, abs=1)
    sizes = []
    page.on("response", lambda got: "api/history" in got.url and sizes.append(int(got.headers["content-length"])))
    say(page, "More")
    expect(page.locator(".message")).to_have_count(402)
    assert first.bounding_box()["y"] == pytest.approx(top, abs=1)
    assert 0 < max(sizes) < 1000


def test_eight_tabs_all_send_and_follow(rt, page, visit):
    agent = rt.spawn("a", llm=lambda prompt: "ok")
    tabs = [page, *(page.context.new_page() for _ in range(7))]
    for tab in tabs:
        visit("a", tab)
    for number, tab in enumerate(tabs, 1):
        say(tab, str(number))
        wait_until(lambda count=2 * number: len(agent.history()) == count)
    for tab in tabs:
        expect(tab.locator(".assistant")).to_have_count(8)
        expect(tab.locator("#connection")).to_have_text("live")


def test_markdown_and_code_are_rendered_as_they_stream(rt, page, visit, gate):
    def llm(prompt):
        yield "# Plan &amp; cost\n\n3. **Bold** `<i>`\n\n| a |\n|--:|\n| 1 |\n\n```python\nreturn '<b>'"
        gate.wait()
        yield "\n```\n\nSee [the docs][1].\n\n[1]: https://docs.example/a"

    rt.spawn("a", llm=llm)
    visit("a")
    say(page, "**Plain**")
    reply = page.locator(".assistant")
    expect(reply.locator("pre [data-token]")).to_have_text(["return", "'<b>'"])
    gate.set()
    expect(reply.get_by_role("link")).to_have_attribute("href", "https://docs.example/a")
    expect(reply.locator("h1, ol[start='3'] strong, li code")).to_have_text(["Plan & cost", "Bold", "<i>"])
    expect(reply.locator("td")).to_have_css("text-align", "right")
    expect(page.locator(".user")).to_have_text("**Plain**")


def test_images_in_a_conversation_are_shown_and_no_address_is_fetched_or_run(rt, page, visit):
    asked = []

    async def other_site(scope, receive, send):
        asked.append(scope["path"])
        await Response()(scope, receive, send)

    with served(other_site) as port:
        url, pixel = f"http://127.0.0.1:{port}/a.png", greenroom.Image(base64.b64decode(PIXEL))
        text = f"![far]({url}) ![near](data:image/png;base64,{PIXEL}) <img src='{url}'> [x](javascript:a()) [y](api/a)"
        model = ScriptedModel(call("look"), f"{text}\n\n```constructor\nx\n```\n\n```extend\nx\n```")
        rt.spawn("a", llm=model, tools={"look": lambda: pixel}).chat([pixel, greenroom.Image(url)])
        visit("a")
        expect(page.locator("#entries img")).to_have_count(3)
        for image in page.locator("#entries img").all():
            expect(image).to_have_js_property("naturalWidth", 1)
        expect(page.get_by_role("link", name="[image: far]")).to_be_visible()
        assert {link.get_attribute("href") for link in page.locator("#entries a").all()} == {url}
    assert asked == []


def test_a_tools_name_is_not_broken_to_make_room(rt, page, visit):
    name = "issue_refund_to_customer"
    tool = greenroom.tool(lambda: "", name=name, approval=True)
    rt.spawn("long-name-" * 12, llm=ScriptedModel(call(name)), tools=[tool]).chat("Go")
    visit("long-name-" * 12)
    assert page.locator(".question b").bounding_box()["height"] < 24


def test_a_caller_who_cannot_inspect_sees_a_chats_result_and_not_that_of_an_invoke(rt, page):
    graph = Graph().add_node("count", lambda state: {"total": 3}).add_edge(START, "count").add_edge("count", END)
    agent = rt.spawn("g", graph=graph)
    agent.invoke({"secret": 1})
    agent.chat("go")
    with served(create_app(rt, authorize=lambda request: Access(agents=["g"]))) as port:
        page.goto(f"http://127.0.0.1:{port}/#agent=g")
        expect(page.locator(".result")).to_contain_text(['"total": 3'])
        assert "secret" not in page.content()
