"""What the console's tests share. Set CONSOLE_SCREENSHOTS to a folder to keep pictures of its pages."""

import json
import os
import shutil
import unittest
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, Locator, expect, sync_playwright

from cluster import PATIENCE_SECONDS, Node

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
DESK, PHONE = (1280, 800), (390, 800)


def post(node: Node, path: str, body: Any) -> Any:
    connection = HTTPConnection(node.address, timeout=PATIENCE_SECONDS)
    connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
    response = connection.getresponse()
    answer = json.load(response)
    connection.close()
    assert response.status == 200, answer
    return answer


def append(node: Node, log: str, events: list[dict[str, Any]]) -> None:
    post(node, f"/api/v1/logs/{log}/events", {"events": events})


class InBrowser(unittest.TestCase):
    browser: Browser
    node: Node

    @classmethod
    def setUpClass(cls) -> None:
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        assert chromium, "this suite needs chromium on PATH"
        playwright = cls.enterClassContext(sync_playwright())
        cls.browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        expect.set_options(timeout=PATIENCE_SECONDS * 1000)

    def setUp(self) -> None:
        self.page = self.browser.new_page(viewport={"width": DESK[0], "height": DESK[1]})
        self.page.set_default_timeout(PATIENCE_SECONDS * 1000)
        self.addCleanup(self.page.close)
        errors: list[str] = []
        self.page.on("pageerror", lambda error: errors.append(str(error)))
        self.addCleanup(lambda: self.assertEqual(errors, []))

    def visit(self, fragment: str) -> Locator:
        """Opens a page, and gives the rows of its tables."""
        self.page.goto(f"http://{self.node.address}/#{fragment}")
        return self.page.locator("tbody tr")

    def click(self, label: str) -> None:
        self.page.locator("#console").get_by_text(label, exact=True).first.click()

    def search(self, label: str, text: str) -> None:
        self.page.get_by_label(label, exact=True).fill(text)
        self.click("Search")

    def answer(self, label: str) -> None:
        self.page.get_by_role("dialog").get_by_role("button", name=label).click()

    def look(self, name: str) -> None:
        """Checks that the page fits a phone and a desk, and keeps its pictures if that is asked for."""
        folder = os.environ.get("CONSOLE_SCREENSHOTS")
        for width, height in (PHONE, DESK):
            self.page.set_viewport_size({"width": width, "height": height})
            for scheme in ("dark", "light") if folder else ():
                self.page.emulate_media(color_scheme="dark" if scheme == "dark" else "light")
                self.page.screenshot(path=Path(str(folder)) / f"{name}-{width}-{scheme}.png")
            self.assertLessEqual(self.page.evaluate("document.documentElement.scrollWidth"), width, name)
