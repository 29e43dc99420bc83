"""The console, as a person uses it. Set CONSOLE_SCREENSHOTS to a folder to keep pictures of its pages."""

import os
import shutil
import subprocess
import unittest
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

from playwright.sync_api import Browser, Locator, expect, sync_playwright

from cluster import PATIENCE_SECONDS, Cluster, Node

MARKUP = '<img src=x onerror="document.title=1">'
ROOT_TOKEN = "a-root-token-for-tests"
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


class Console(unittest.TestCase):
    browser: Browser
    node: Node

    @classmethod
    def setUpClass(cls) -> None:
        stack = ExitStack()
        cls.addClassCleanup(stack.close)
        chromium = shutil.which("chromium") or shutil.which("chromium-browser")
        assert chromium, "this suite needs chromium on PATH"
        playwright = stack.enter_context(sync_playwright())
        cls.browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        cls.node = stack.enter_context(Cluster(3)).leader()
        expect.set_options(timeout=PATIENCE_SECONDS * 1000)

    def setUp(self) -> None:
        self.page = self.browser.new_page(viewport={"width": 1100, "height": 680})
        self.addCleanup(self.page.close)
        errors: list[str] = []
        self.page.on("pageerror", lambda error: errors.append(str(error)))
        self.addCleanup(lambda: self.assertEqual(errors, []))

    def visit(self, fragment: str) -> Locator:
        self.page.goto(f"http://{self.node.address}/#{fragment}")
        return self.page.locator("tbody tr")

    def keep_picture(self, name: str) -> None:
        if folder := os.environ.get("CONSOLE_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder) / f"{name}.png")

    def test_the_cluster_page_shows_health_members_and_throughput(self) -> None:
        rows = self.visit("cluster")
        expect(rows).to_have_count(3)
        expect(rows.filter(has_text="leader")).to_have_count(1)
        expect(self.page.locator(".good")).to_have_text("ready")
        for burst in range(1, 30):
            self.node.run("append", "busy", stdin="line\n" * (500 + burst % 7 * 300))
            self.page.wait_for_timeout(150)
        expect(self.page.locator(".card", has_text="Events a second")).not_to_contain_text("peak 0 ")
        self.keep_picture("cluster")

    def test_events_are_searched_by_tag_and_followed_live(self) -> None:
        for course in ("c1", "c2"):
            self.node.run("append", "courses", f"about {course}", "--tag", f"course={course}")
        rows = self.visit("logs")
        self.page.get_by_role("link", name="courses").click()
        expect(rows).to_contain_text(["about c2", "about c1"])
        self.page.get_by_label("Tags").fill("course=c1")
        self.page.get_by_role("button", name="Show").click()
        expect(rows).to_have_count(1)
        self.node.run("append", "courses", "later", "--tag", "course=c1", "--type", "Enrolled")
        expect(rows).to_contain_text(["later", "about c1"])
        self.keep_picture("events")

    def test_what_users_wrote_stays_text(self) -> None:
        self.node.run("append", MARKUP, MARKUP, "--type", MARKUP, "--tag", f"k={MARKUP}")
        rows = self.visit("logs")
        self.page.get_by_role("link", name=MARKUP).click()
        expect(rows.locator("td").last).to_have_text(MARKUP)
        expect(self.page.locator("img")).to_have_count(0)
        expect(self.page).to_have_title("quorlog")

    def test_groups_show_their_lag_and_parked_events(self) -> None:
        self.node.run("append", "jobs", "poison")
        self.node.run("group", "create", "jobs", "workers", "--shared", "--max-deliveries", "1")
        consume = ["consume", "jobs", "--group", "workers", "--server", self.node.address]
        with Path("/dev/full").open("w") as full:
            command = [os.environ["QUORLOG_TEST_BINARY"], *consume]
            subprocess.run(command, stdout=full, stderr=full, timeout=PATIENCE_SECONDS, check=False)
        rows = self.visit("groups?log=jobs")
        expect(rows).to_have_count(2)
        self.node.run("append", "jobs", stdin="a\nb\nc\n")
        expect(rows.first.locator("td")).to_contain_text(["workers", "shared", "0", "3", "s", "1"])
        self.keep_picture("groups")

    def test_timers_and_edges_are_listed(self) -> None:
        self.node.run("timer", "create", "reminders", "wake up", "--in", "1h")
        expect(self.visit("timers?log=reminders")).to_contain_text(["wake up"])
        self.page.get_by_role("link", name="Edges").click()
        expect(self.page.locator(".empty")).to_be_visible()

    def test_it_asks_for_a_token_where_one_is_needed(self) -> None:
        with Cluster(1, ["--root-token", ROOT_TOKEN]) as guarded:
            self.page.goto(f"http://{guarded.addresses[0]}/")
            expect(self.page.get_by_role("alert")).to_contain_text("needs a token")
            self.page.get_by_label("Token").fill(ROOT_TOKEN)
            self.page.get_by_role("button", name="Sign in").click()
            expect(self.page.locator(".good")).to_have_text("ready")

    def test_it_answers_only_under_its_own_host_and_origin(self) -> None:
        cases = [
            ({}, 200),
            ({"Host": "localhost:1"}, 200),
            ({"Origin": f"http://{self.node.address}"}, 200),
            ({"Host": "elsewhere.example"}, 403),
            ({"Origin": "http://elsewhere.example"}, 403),
            ({"Origin": "null"}, 403),
        ]
        for headers, code in cases:
            for path in ("/", "/console/api/logs"):
                connection = HTTPConnection(self.node.address, timeout=PATIENCE_SECONDS)
                connection.request("GET", path, headers=headers)
                self.assertEqual(connection.getresponse().status, code, (path, headers))
                connection.close()
