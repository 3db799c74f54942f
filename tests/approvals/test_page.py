"""The page on which a person decides, in real Chromium."""

from playwright.sync_api import expect

from harness import text
from harness.admin_api import ROOT
from harness.approvals import PATIENT, error, next_pending
from harness.browser import person, press
from harness.peers import mock
from harness.users import key_of

PHONE = {"viewport": {"width": 360, "height": 740}}
CONFIG = {"approvals": PATIENT, "servers": [mock()], "users": [ROOT, person("ann", ask=["*"])]}


def test_the_link_leads_through_signing_in_to_all_of_the_arguments_as_text(remora, tab):
    arguments = {
        "<b>to</b>": "bob\u202e\U000e0041<script>alert(1)</script>",
        "body": "\n" + "w" * 3000 + "\n" * 200 + "the hidden end",
        "more": {"deep": [{"id": 2**64 + 1, "tag": "\u200b"}]},
    }
    call = remora.serve(CONFIG).http(key=key_of("ann")).start_call("mock__inspect", arguments)
    page = tab(remora, "ann", f"/approvals/{next_pending(remora)['id']}", **PHONE)
    shown = page.locator(".arguments")
    for part in ("<b>to</b>", "bob\\u{202e}\\u{e0041}<script>", str(2**64 + 1), "\\u{200b}"):
        expect(shown).to_contain_text(part)
    assert shown.locator("pre").nth(1).text_content() == arguments["body"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    is_whole = "it => it.scrollHeight <= it.clientHeight && it.scrollWidth <= it.clientWidth"
    assert all(block.evaluate(is_whole) for block in shown.locator("pre").all())

    press(page, "Approve")
    assert "the hidden end" in text(call.result())
    expect(page.get_by_role("status").filter(has_text="Approved by ann")).to_be_visible()


def test_a_person_finds_a_call_in_the_list_and_refuses_it_with_a_note(remora, tab):
    client = remora.serve(CONFIG).http(key=key_of("ann"))
    page = tab(remora, "root", "/approvals")
    call = client.start_call("mock__echo")
    page.get_by_role("link", name="ann wants to call mock/echo").click()
    page.get_by_label("A note").fill("Ask me tomorrow")
    press(page, "Refuse")
    assert "root refused" in error(call.result()) and "Ask me tomorrow" in error(call.result())
