"""Headless Chromium that can reach nothing but this machine."""

import re
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

HOST = "127.0.0.1"
PATIENCE_SECONDS = 180
_ELSEWHERE = re.compile(rf"^(?!\w+://{re.escape(HOST)}[:/])")
OVERFLOWING = """() => [...document.body.querySelectorAll("*")]
    .filter(element => !element.closest(".description table"))
    .filter(element => element.getBoundingClientRect().right > innerWidth)
    .map(element => element.outerHTML.slice(0, 200))"""
"""What reaches past the screen. A user's own table scrolls within its box."""
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
]


@contextmanager
def open_browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "These tests need `chromium` on PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_FLAGS)
        context = browser.new_context(
            viewport={"width": 1600, "height": 1000}, service_workers="block"
        )
        context.route(_ELSEWHERE, lambda route: route.abort())
        context.set_default_timeout(PATIENCE_SECONDS * 1000)
        try:
            yield context
        finally:
            browser.close()
