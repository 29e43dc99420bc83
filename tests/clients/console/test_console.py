"""The console, as an operator uses it."""

import json
import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from browser import InBrowser, append, post
from playwright.sync_api import expect

from cluster import Cluster, wait_for

MARKUP = '<img src=x onerror="document.title=1">'
ROOT_TOKEN = "a-root-token-for-tests"


class Failures(InBrowser):
    def test_a_killed_member_a_frozen_node_and_a_lost_quorum_are_never_shown_as_well(self) -> None:
        cluster = self.enterContext(Cluster(3))
        self.node, victim, last = cluster.nodes
        if cluster.leader() is not last:
            self.node.run("cluster", "transfer", last.name)
        rows, verdict = self.visit("overview"), self.page.locator(".verdict")
        expect(verdict).to_contain_text("Ready: 3 of 3 members are up")
        leaders = rows.filter(has=self.page.get_by_role("cell", name="leader", exact=True))
        expect(leaders).to_contain_text([last.name])
        expect(leaders).to_have_count(1)
        append(self.node, "busy", [{}] * 500)
        expect(self.page.locator(".card", has_text="Events a second")).not_to_contain_text("peak 0")
        expect(self.page.locator(".card", has_text="Write latency")).to_contain_text("≤")
        expect(self.page.locator(".card", has_text="Disk")).to_contain_text("iB free")
        self.look("overview")

        victim.kill()
        expect(verdict).to_contain_text("Degraded: 2 of 3 members are up")
        expect(rows.filter(has_text=victim.name)).to_contain_text("down")
        self.look("killed")
        self.click("Logs")
        self.page.locator("header").get_by_role("link", name=f"{victim.name} down").click()
        expect(verdict).to_contain_text("Degraded")

        self.node.pause()
        expect(verdict).to_contain_text(re.compile(r"Stale: n1 has not answered since \d\d:\d\d:\d\d"))
        expect(self.page.locator(".good")).to_have_count(0)
        self.look("frozen")
        self.click("Logs")
        expect(self.page.get_by_role("alert")).to_contain_text("Open the console of another member")
        self.click("Overview")
        self.node.resume()
        expect(verdict).to_contain_text("Degraded")

        last.kill()
        expect(verdict).to_contain_text("n1 cannot serve: no quorum")
        self.look("no-quorum")

    def test_a_token_for_some_logs_shows_those_and_a_wrong_one_leaves_the_form(self) -> None:
        self.node = self.enterContext(Cluster(1, ["--root-token", ROOT_TOKEN])).nodes[0]
        as_root = ("--token", ROOT_TOKEN)
        for log in ("acme", "acme-corp", "shop/orders"):
            self.node.run("timer", "create", log, "later", "--in", "1h", *as_root)
            self.node.run("group", "create", log, "billing", *as_root)
        token = self.node.run("token", "create", "ada", "--read", "acme", "--read", "shop/", *as_root)
        rows, secret = self.visit(""), self.page.get_by_label("Token")
        for wrong, problem in (("mistyped", "unknown"), ("pässwörd €", "ASCII")):
            secret.fill(wrong)
            secret.press("Enter")
            expect(self.page.get_by_role("alert")).to_contain_text(problem)
        self.look("sign-in")
        secret.fill(token)
        secret.press("Enter")
        expect(rows.locator("td:first-child")).to_have_text(["acme", "shop/orders"])
        self.look("restricted")
        self.click("Handlers")
        expect(self.page.get_by_label("Log", exact=True)).to_be_visible()
        for section in ("Groups", "Timers"):
            self.click(section)
            expect(self.page.locator("h2")).to_have_text(section)
            expect(rows).to_have_count(2)
            expect(self.page.get_by_role("alert")).to_have_count(0)
        expect(self.page.get_by_role("button", name="Cancel")).to_have_count(0)
        self.click("Sign out")
        self.page.reload()
        expect(secret).to_be_visible()
        expect(rows).to_have_count(0)


class Pages(InBrowser):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.node = cls.enterClassContext(Cluster(1)).nodes[0]

    def test_a_fast_tail_accounts_for_every_event_and_keeps_what_is_being_read(self) -> None:
        append(self.node, "fast", [{"payload": "the first"}])
        rows, tally = self.visit("events?log=fast"), self.page.locator(".tally")
        expect(self.page.locator(".badge")).to_have_text("Live")

        def flood() -> None:
            """2,000 events a second, for three seconds."""
            started = time.monotonic()
            for tenth in range(30):
                time.sleep(max(0, started + tenth / 10 - time.monotonic()))
                append(self.node, "fast", [{"type": "Tick", "payload": "x"}] * 200)

        with ThreadPoolExecutor() as pool:
            flooding = pool.submit(flood)
            expect(tally).to_contain_text("left out")
            flooding.result()
        expect(rows.first.locator(".position")).to_have_text("6000")
        expect(tally).to_contain_text("6,000 new")
        expected = 6000
        for text in rows.locator("td:first-child").all_inner_texts():
            if gap := re.match(r"([\d,]+) events? left out", text):
                expected -= int(gap[1].replace(",", ""))
            else:
                self.assertEqual(int(text), expected)
                expected -= 1
        self.assertLess(expected, 5600)
        self.look("tail")

        self.click("Pause")
        append(self.node, "fast", [{"payload": "while paused"}])
        expect(tally).to_contain_text("1 waiting")
        self.page.get_by_label("Type").press_sequentially("half typed")
        append(self.node, "fast", [{"payload": "while typing"}])
        expect(tally).to_contain_text("2 waiting")
        expect(self.page.get_by_label("Type")).to_be_focused()
        expect(self.page.get_by_label("Type")).to_have_value("half typed")
        self.click("Resume")
        expect(rows.first).to_contain_text("while typing")
        rows.first.locator("code").select_text()
        self.page.evaluate("scrollTo(0, 900)")
        append(self.node, "fast", [{}] * 500)
        expect(tally).to_contain_text("500 waiting")
        self.assertEqual(self.page.evaluate("[`${getSelection()}`, scrollY]"), ["while typing", 900])

    def test_a_tail_in_a_hidden_tab_gives_up_its_connection_and_misses_nothing(self) -> None:
        def hide(is_hidden: bool) -> None:
            self.page.evaluate(
                """value => {
                    Object.defineProperty(document, "hidden", { value, configurable: true });
                    document.dispatchEvent(new Event("visibilitychange"));
                }""",
                is_hidden,
            )

        append(self.node, "hidden", [{}])
        rows = self.visit("events?log=hidden")
        expect(self.page.locator(".badge")).to_have_text("Live")
        append(self.node, "hidden", [{}])
        expect(rows).to_have_count(2)
        with self.page.expect_event("requestfailed", lambda request: request.url.endswith("/Subscribe")):
            hide(True)
        append(self.node, "hidden", [{}])
        hide(False)
        expect(rows.locator(".position")).to_have_text(["2", "1", "0"])

    def test_an_event_of_4_mb_opens_whole_and_downloads(self) -> None:
        payload = '{"id":12345678901234567890,"a":[],"text":"' + "x" * 4_000_000 + 'the end"}'
        tags = [f"{key}={'long value ' * 9}" for key in "abcdef"]
        event = {"type": "Large" * 30, "tags": tags, "metadata": {"trace": "t-1"}, "payload": payload}
        append(self.node, "large", [event])
        rows = self.visit("events?log=large")
        rows.first.get_by_role("button").click()
        expect(self.page.locator("dd dd")).to_have_text("t-1")
        text = self.page.locator("pre")
        self.assertTrue(text.inner_text().startswith('{\n  "id": 12345678901234567890,\n  "a": [],\n'))
        heights = rows.first.locator(".tag").evaluate_all("tags => tags.map(tag => tag.offsetHeight)")
        self.assertLess(max(heights), 25, "a tag has wrapped")
        self.look("event")
        for label, wanted in (("payload", payload), ("event", self.node.run("export", "large"))):
            with self.page.expect_download() as download:
                self.click(f"Download {label}")
            self.assertTrue(download.value.path().read_text() == wanted, label)
        self.click("Show all")
        self.assertEqual(text.evaluate("pre => pre.textContent.slice(-10)"), 'the end"\n}')

    def test_200_000_events_are_searched_paged_and_gone_through_by_position_and_time(self) -> None:
        for start in range(0, 200_000, 20_000):
            records: list[dict[str, object]] = [
                {"at": 1_900_000_000 + n} for n in range(start, start + 20_000)
            ]
            for record in records[7::2000]:
                record["city"] = "Paris, Texas"
            post(self.node, "/api/v1/logs/many/events?tag_from=city&time_from=at", records)
        positions = self.visit("events?log=many").locator(".position")

        def expect_positions(wanted: range) -> None:
            expect(positions).to_have_text([str(position) for position in wanted])

        self.search("Tag", "city=Paris, Texas")
        expect_positions(range(198_007, 100_000, -2000))
        self.look("search")
        self.click("Older")
        expect_positions(range(98_007, 0, -2000))
        self.click("Newer")
        expect_positions(range(198_007, 100_000, -2000))
        self.search("Payload contains", '"at": 1900004007')
        expect_positions(range(4007, 4008))
        self.visit("events?log=many")
        self.search("Go to", "1234")
        expect_positions(range(1234, 1184, -1))
        self.search("Go to", "2030-03-17 17:47")
        expect_positions(range(69, 19, -1))
        self.search("Filter", "payloadData =")
        expect(self.page.get_by_role("alert")).to_contain_text("bad filter at column 14")
        self.look("bad-filter")

    def test_what_users_wrote_stays_text_and_hides_nothing(self) -> None:
        self.node.run("append", MARKUP, f"{MARKUP}\u202e\x1b", "--type", MARKUP, "--tag", f"k={MARKUP}")
        rows = self.visit("logs")
        expect(self.page.get_by_role("link", name=MARKUP)).to_be_visible()
        self.look("logs")
        self.click(MARKUP)
        expect(rows.locator(".payload")).to_have_text(MARKUP + r"\u{202e}\u{1b}")
        rows.get_by_role("button").click()
        expect(self.page.locator("pre")).to_have_text(MARKUP + r"\u{202e}\u{1b}")
        expect(self.page.locator("img")).to_have_count(0)
        expect(self.page).to_have_title("quorlog")

    def test_parked_events_are_all_shown_and_replayed_after_a_confirmation(self) -> None:
        append(self.node, "jobs", [{"payload": f"job {number}"} for number in range(105)])
        self.node.run("group", "create", "jobs", "mail", "--shared", "--max-deliveries", "1")
        name = {"log": "jobs", "group": "mail"}

        def parked() -> int:
            return int(post(self.node, "/quorlog.v1.Groups/GetGroup", name)["parked"])

        consume = ["consume", "jobs", "--group", "mail", "--exec", "exit 1", "--server", self.node.address]
        with subprocess.Popen(
            [os.environ["QUORLOG_TEST_BINARY"], *consume], stderr=subprocess.DEVNULL
        ) as worker:
            try:
                wait_for("all jobs to be parked", lambda: parked() == 105)
                rows = self.visit("overview")
                expect(rows.filter(has_text="mail")).to_contain_text("105 parked")
                self.click("mail")
                expect(rows.filter(has_text="connected")).to_have_count(1)
                self.look("group-parked")
            finally:
                worker.terminate()
        self.click("Later")
        expect(rows).to_have_count(5)
        self.click("Replay")
        self.answer("Go back")
        self.click("Replay")
        self.look("confirm")
        self.assertEqual(parked(), 105)
        self.answer("Replay")
        expect(self.page.get_by_role("status")).to_have_text("Replayed 1 event. Still parked: 104.")
        self.click("Replay all")
        self.answer("Replay")
        expect(self.page.get_by_role("status")).to_contain_text("Replayed 104 events")
        self.assertEqual(parked(), 0)

    def test_groups_sort_across_logs_and_one_that_a_trim_has_stopped_is_reset(self) -> None:
        for log, events in (("sorted/a", 30), ("sorted/b", 200), ("sorted/c", 1)):
            append(self.node, log, [{}] * events)
            self.node.run("group", "create", log, f"on {log[-1]}", "--lanes", "3")
        self.node.run("log", "trim", "sorted/a", "--below", "10", "--yes")
        names = self.visit("groups?prefix=sorted").locator("td:first-child")
        expect(names.first).to_have_text("on a")
        self.look("groups")
        for order in ("bac", "cab"):
            self.click("Lag")
            expect(names).to_have_text([f"on {letter}" for letter in order])
        self.click("on a")
        expect(self.page.locator("dl")).to_contain_text("Positions 0 to 9 were trimmed")
        self.look("group-trimmed")
        self.click("Reset…")
        self.page.go_back()
        expect(self.page.get_by_role("dialog")).to_be_hidden()
        self.click("on a")
        self.click("Reset…")
        for to in ("", "31", "12"):
            self.page.get_by_role("dialog").get_by_label("To").fill(to)
            self.answer("Reset")
        expect(self.page.get_by_role("status")).to_have_text("The group is now at position 12.")
        expect(self.page.locator("tbody td.number")).to_have_text(["12"] * 3)

    def test_timers_of_all_logs_are_listed_and_cancelled(self) -> None:
        for log, delay in (("reminders", "2h"), ("expiries", "1h")):
            self.node.run("timer", "create", log, f"in {delay}", "--in", delay, "--unless-type", "Paid")
        rows = self.visit("timers")
        expect(rows.locator("code")).to_have_text(["in 1h", "in 2h"])
        rows.last.locator(".opener").click()
        expect(self.page.locator("pre")).to_have_text("in 2h")
        expect(self.page.locator("dl")).to_contain_text("has the type Paid")
        self.look("timers")
        self.click("Cancel…")
        self.answer("Cancel the timer")
        expect(rows.locator("td > code")).to_have_text(["in 2h"])
        self.assertEqual(post(self.node, "/quorlog.v1.Timers/ListTimers", {"log": "expiries"})["timers"], [])

    def test_schemas_handlers_and_edges_have_pages(self) -> None:
        for kind in ("integer", "number"):
            schema = {"subject": "price", "type": "json_schema", "definition": json.dumps({"type": kind})}
            post(self.node, "/quorlog.v1.Schemas/AddSchema", schema)
        expect(self.visit("schemas")).to_contain_text(["price"])
        self.look("schemas")
        self.click("price")
        expect(self.page.locator("pre")).to_contain_text("number")
        self.look("schema")
        self.click("Earlier")
        expect(self.page.locator("pre")).to_contain_text("integer")
        for section, nothing in (("Edges", "No Danube edge"), ("Handlers", "No handler")):
            self.click(section)
            expect(self.page.locator(".empty")).to_contain_text(nothing)
            self.look(section.lower())
