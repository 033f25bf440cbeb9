import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

PAGE_TIMEOUT_MS = 300_000  # Includes JIT compilation with an empty kernel cache.
PHONE_OPTIONS = {"viewport": {"width": 390, "height": 720}, "has_touch": True, "is_mobile": True}

expect.set_options(timeout=PAGE_TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    if not (executable_path := shutil.which("chromium")):
        pytest.skip("requires Chromium, which .ci/run installs")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=["--disable-background-networking"])


@pytest.fixture
def open_page(browser, tmp_path):
    """A factory of pages. Each leaves a screenshot, and fails its test on any script or console error."""
    errors = []
    pages = []

    def record_console_error(message):
        if message.type == "error" and "net::ERR_" not in message.text:  # Tests stop the server on purpose.
            errors.append(message.text)

    def create_page(**options):
        page = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options).new_page()
        page.set_default_timeout(PAGE_TIMEOUT_MS)
        page.on("console", record_console_error)
        page.on("pageerror", lambda error: errors.append(error))
        pages.append(page)
        return page

    yield create_page
    for index, page in enumerate(pages):
        page.screenshot(path=tmp_path / f"page-{index}.png")
        page.context.close()
    assert errors == []


@pytest.fixture
def page(open_page):
    return open_page()


@pytest.fixture
def phone_page(open_page):
    return open_page(**PHONE_OPTIONS)
