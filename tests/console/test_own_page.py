"""The page on which somebody who is not an admin lands."""

from playwright.sync_api import expect

from harness import eventually
from harness.admin_api import ROOT
from harness.approvals import BRIEF
from harness.browser import fill, follow, person, press
from harness.console import Console
from harness.peers import mock, remote
from harness.users import key_of


def test_it_says_what_each_server_needs_and_what_waits(remora, tab, closed_port):
    servers = [
        mock(),
        mock("diary") | {"env": {"TOKEN": "${user:diary_token}"}},
        mock("off") | {"enabled": False},
        mock("vault") | {"env": {"TOKEN": "${user:vault_token}"}},
        remote("down", closed_port.url),
    ]
    bob = person("bob", allow=["mock/*", "diary/*", "off/*", "down/*"], ask=["mock/echo"])
    remora.serve({"servers": servers, "users": [ROOT, bob], "approvals": BRIEF})
    remora.wait_for("down", "failed")
    remora.http("/mcp/mock", key=key_of("bob")).start_call("echo").wait()
    page = tab(remora, "bob")
    needs = ["Needs your diary_token", "an admin can see why", "turn it on", "ready"]
    expect(page.locator("#servers tbody tr")).to_contain_text(needs)
    assert "vault" not in page.content()
    expect(page.get_by_role("link", name="bob wants to call mock/echo")).to_be_visible()
    expect(page.locator("#keys tbody tr")).to_have_count(1)
    follow(page, "Codex")
    expect(page.locator("#setup")).to_contain_text(f'url = "{remora.url}/mcp"')

    follow(page, "Connect diary")
    fill(page, diary_token="token-of-bob")
    press(page, "Save")
    follow(page, "To the console")
    expect(page.get_by_role("row", name="diary")).not_to_contain_text("Needs")


def test_only_an_admin_reads_a_servers_address(remora, closed_port, provider):
    backend = {"type": "rest", "url": f"{closed_port.url}/invoice"}
    tool = {"name": "invoice", "server": "billing", "description": "One", "backend": backend}
    servers = [
        remote("down", closed_port.url),
        provider.entry(per_user=True) | {"url": closed_port.url},
    ]
    remora.serve({"servers": servers, "tools": [tool], "users": [ROOT, person("bob")]})
    remora.wait_for("down", "failed")
    bob, address = Console(remora, "bob"), closed_port.url.removeprefix("http://")
    pages = [bob.submit("/servers/billing/try?tool=invoice").text]
    pages.append(eventually(lambda: "could not connect" in (log := bob.page("/log")) and log))
    pages += [bob.page(f"/servers/billing{path}") for path in ("", "/tool?name=invoice")]
    assert all("could not connect to [address]" in page for page in pages)
    refused = bob.submit("/servers/notes/login")
    assert refused.status == 502
    pages += [refused.text, *map(bob.page, ["/", "/servers/down", "/catalog", "/analytics"])]
    assert not any(address in page for page in pages)
    assert address in Console(remora, "root").page("/log")
