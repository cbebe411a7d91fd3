"""Chromium, signed in to a console."""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.cluster import PATIENCE_SECONDS, need
from tests.support.console import CHROMIUM_ARGUMENTS, Console

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture(scope="session")
def playwright():
    need("chromium")
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture
def browser(playwright):
    """One for each test. Closing a context can hang in Chromium, but a browser that will not close is killed."""
    browser = playwright.chromium.launch(executable_path=need("chromium"), args=CHROMIUM_ARGUMENTS)
    yield browser
    browser.close()


@pytest.fixture
def sign_in(browser):
    """Opens a console's link, by default a new one, in a browser of its own. `page.goto` then takes a path.

    The test fails if a script on the page fails, or if the page asks any other server for anything.
    """
    faults = []

    def open_page(console, link=None, **options):
        page = browser.new_context(base_url=console.url, **options).new_page()
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url.startswith(console.url) or faults.append(request.url))
        page.goto(link or console.link())
        return page

    yield open_page
    assert not faults


@pytest.fixture
def page(cluster, sign_in):
    """A console of the shared cluster, signed in as the user who runs the tests."""
    console = Console(cluster)
    return sign_in(console, console.first_link)
