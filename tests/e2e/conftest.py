import shutil

import pytest
from playwright.sync_api import sync_playwright

from tests.support import needs


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    needs(chromium, "Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a page, and afterwards checks that it raised no error and asked the network for nothing."""
    problems = []

    def open_page(path, fragment="", **options):
        page = browser.new_page(**options)
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("dialog", problems.append)
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "data:", "blob:")) or problems.append(request.url),
        )
        page.goto(path.as_uri() + fragment)
        return page

    yield open_page
    assert problems == []
