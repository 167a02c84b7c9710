import pytest
from playwright.sync_api import expect

from support import PATIENCE
from support.inspector import chromium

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
