import threading
from urllib.parse import quote

import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from greenroom.server import bearer, create_app
from support import PATIENCE
from support.inspector import TOKEN, chromium, served

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    """Playwright leaves an event loop running on this thread, so it must not outlast the module."""
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A page that must throw nothing, break none of its policy, and ask no other host for anything."""
    with browser.new_context(reduced_motion="reduce") as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(sent.url))
        yield page
        assert not faults


@pytest.fixture
def address(rt):
    """Mounted under a prefix, which is the harder case."""
    with served(Starlette(routes=[Mount("/ops/agents", create_app(rt, authorize=bearer(TOKEN)))])) as port:
        yield f"http://127.0.0.1:{port}/ops/agents"


@pytest.fixture
def visit(page, address):
    def visit(agent, tab=page):
        tab.goto(f"{address}#token={TOKEN}&agent={quote(agent, safe='')}")
        expect(tab.locator("#agent-state")).not_to_be_empty()

    return visit


@pytest.fixture
def gate():
    event = threading.Event()
    yield event
    event.set()
