"""Headless Chromium for every browser test. conftest.py makes its fixtures available."""

import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]
PHONE, DESKTOP = {"width": 320, "height": 640}, {"width": 1280, "height": 800}
TOO_WIDE = "document.documentElement.scrollWidth > innerWidth"

needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


# Playwright's blocking API holds the thread's event loop, so it must end before any async test.
@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture(scope="module")
def page(browser):
    """Without the page's own content policy, so that the escaping alone has to hold."""
    return browser.new_page(bypass_csp=True)


@asynccontextmanager
async def chromium():
    async with async_playwright() as driver:
        launched = await driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield launched
        await launched.close()
