"""Figures lead to their requests, tables sort, and a server, a tool and a user each have a page."""

import re

import pytest
from playwright.sync_api import expect

from harness import eventually
from harness.admin_api import ROOT, api
from harness.browser import follow, person
from harness.peers import mock
from harness.users import key_of

CONFIG = {
    "servers": [mock(tools=["echo", "reply", "inspect"]), mock("vault", tools=["echo"])],
    "roles": [
        {"name": "staff", "allow": ["mock/*"], "deny": ["mock/inspect"], "ask": ["mock/reply"]}
    ],
    "users": [ROOT, person("bob", roles=["staff"]), person("cy", allow=["vault/*"])],
}


@pytest.fixture(scope="module")
def served(module_remora):
    remora = module_remora.serve(CONFIG)
    root, bob = (remora.http(key=key_of(name)) for name in ("root", "bob"))
    for text in ["a", "b", "c" * 5000]:
        bob.ask("mock__echo", text=text)
    bob.start_call("mock__inspect").wait()
    root.start_call("nothing").wait()
    root.call("mock__reply", {"result": {"isError": True, "content": []}})
    root.ask("mock__echo")
    root.ask("vault__echo")
    remora.close_clients()
    eventually(lambda: len(api(remora, "GET", "logs?method=tools/call")["entries"]) == 8)
    return remora


def tile(page, label):
    return page.locator(".tiles > div").filter(has=page.locator("dt", has_text=label))


def behind(gateway, link):
    """The requests that a figure leads to."""
    return api(gateway, "GET", "logs?" + link.get_attribute("href").split("?")[1])["entries"]


@pytest.mark.parametrize(
    ("path", "requests", "failed"),
    [("/servers/mock", 6, 2), ("/servers/mock/tool?name=echo", 4, 0), ("/servers/vault", 1, 0)],
)
def test_a_page_counts_its_own_requests_and_leads_to_them(gateway, tab, path, requests, failed):
    page = tab(gateway, "root", path)
    expect(page.locator(".source")).to_contain_text(re.compile(r"remora.yaml:\d+"))
    expect(tile(page, "Error rate")).to_contain_text(f"{failed} failed")
    expect(page.locator("#failures tbody tr")).to_have_count(failed)
    bars = page.get_by_role("group", name="Requests per").locator("a[href]").all()
    assert sum(len(behind(gateway, bar)) for bar in bars) == requests
    tile(page, "Requests").get_by_role("link", name=str(requests)).click()
    expect(page.locator("tbody tr")).to_have_count(requests)


@pytest.mark.parametrize("by", ["server", "name", "user"])
def test_every_row_of_the_analytics_agrees_with_the_log(gateway, tab, by):
    rows = tab(gateway, "root", f"/analytics?by={by}").locator("tbody tr")
    expect(rows.nth(1)).to_be_visible()
    for row in rows.all():
        requests, *_, p99 = row.locator(".figure").all()
        all_of_them = behind(gateway, requests)
        assert len(all_of_them) == int(requests.inner_text())
        assert max(all_of_them, key=lambda entry: entry["duration_ms"]) in behind(gateway, p99)


def test_the_largest_result_leads_to_its_call_and_the_filter_can_be_removed(gateway, tab):
    page = tab(gateway, "root", "/users/bob")
    tile(page, "Results sent").locator("small a").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="Result of at least").click()
    expect(page.locator("tbody tr").nth(3)).to_be_visible()


@pytest.mark.parametrize(
    "query",
    [
        "logs?until=1h",
        "logs?min_ms=nan",
        "logs?without=key",
        "stats?name=echo",
        "stats?server=mock&by=user",
    ],
)
def test_a_filter_that_makes_no_sense_is_refused(gateway, query):
    api(gateway, "GET", query, expect=400)


def test_who_may_use_what(gateway, tab):
    page = tab(gateway, "root", "/servers/mock")
    rows = page.locator("#who-may tbody tr")
    expect(rows.locator("td:first-child")).to_have_text(["staff role", "bob", "root"])
    expect(rows.nth(1)).to_contain_text("1 allowed 1 with approval 1 denied")
    follow(page, "inspect")
    expect(rows.nth(1)).to_contain_text(re.compile(r"deny mock/inspect.*role staff, remora.yaml:"))
    follow(page, "bob")
    expect(page.locator("#may-use")).to_contain_text("2 tools:")
    expect(page.locator("#may-use tbody td:first-child")).to_have_text(["mock"])
    expect(page.locator("#rules tbody tr")).to_have_count(3)


def test_a_table_sorts_both_ways_by_keyboard(gateway, tab):
    page = tab(gateway, "root")
    names = page.locator("#servers tbody .strong")
    heading = page.get_by_role("columnheader", name="Requests")
    heading.get_by_role("link").press("Enter")
    expect(heading).to_have_attribute("aria-sort", "descending")
    expect(names).to_have_text(["mock", "vault"])
    page.keyboard.press("Enter")
    expect(names).to_have_text(["vault", "mock"])
    page.reload()
    expect(heading).to_have_attribute("aria-sort", "ascending")


def test_a_chart_shows_its_values_to_the_pointer_and_to_the_keyboard(gateway, tab):
    page = tab(gateway, "root", "/servers/vault")
    page.get_by_role("group", name="Requests per minute").locator("a[href]").hover()
    expect(page.locator("#tip")).to_contain_text("Requests: 1 Errors: 0")
    latency = page.get_by_role("group", name="Latency")
    expect(latency.locator(".p50.dots")).to_have_attribute("d", re.compile("M"))
    latency.locator("[tabindex='0']").focus()
    expect(page.locator("#tip")).to_contain_text("p95:")
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Remove the filter: Before")).to_be_visible()


def test_charts_have_axes_before_the_first_request(gateway, tab):
    chart = tab(gateway, "root", "/users/cy").locator(".chart").first
    expect(chart).to_contain_text("No requests in this period")
    expect(chart.locator(".times time")).to_have_count(3)
