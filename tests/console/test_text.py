"""Every character shows in the console, and an edit changes no value that it did not touch."""

import json
from urllib.parse import quote

import pytest
import yaml
from playwright.sync_api import expect

from harness import eventually
from harness.admin_api import ROOT, api
from harness.browser import fill, press
from harness.peers import inspect, mock
from harness.users import key_of, user

HIDDEN = "\x1b\x07\x9b\u202e\u2066\u200b\u200f\u2028\u3164\ufeff\U000e0041"
TEXT = f"a{HIDDEN}z"
SPELLED = "a" + "".join(f"\\u{{{ord(character):x}}}" for character in HIDDEN) + "z"
NAME = "eve\u202e\u200b"
PLAIN = "Zoë שלום हिन्दी 日本\u3000語 10\u202fAM"
FORM = {
    "name": "form",
    "description": f"{TEXT}\r\n{PLAIN}",
    "inputSchema": {
        "type": "object",
        "properties": {
            TEXT: {"type": "string", "description": TEXT, "default": TEXT},
            "choice": {"enum": [TEXT, "other"]},
        },
    },
}
CONFIG = {
    "log": {"arguments": True},
    "servers": [mock(tools=["shout", "reply", FORM, NAME]) | {"display_name": TEXT}],
    "roles": [{"name": NAME, "allow": ["mock/reply"]}],
    "users": [ROOT, user(NAME, allow=["*"], roles=[NAME], keys=[])],
}


@pytest.fixture(scope="module")
def served(module_remora):
    module_remora.serve(CONFIG).wait_for("mock")
    return module_remora


def test_invisible_characters_are_spelled_out_on_every_page(gateway, tab):
    client = gateway.http(key=key_of("root"))
    client.call("mock__shout", {"stderr": TEXT})
    client.call(
        "mock__reply", {"result": {"isError": True, "content": [{"type": "text", "text": TEXT}]}}
    )
    client.start_call(TEXT, {}).wait()
    eventually(lambda: len(api(gateway, "GET", "logs?method=tools/call")["entries"]) == 3)
    eventually(lambda: api(gateway, "GET", "servers/mock/stderr")["entries"])
    page = tab(gateway, "root")
    for path in [
        "/",
        "/catalog",
        "/servers/mock",
        "/servers/mock/try?tool=form",
        "/servers/mock/tool?name=form",
        f"/servers/{quote(TEXT)}",
        "/servers/mock/edit",
        "/log",
        "/users",
        f"/users/{quote(NAME)}",
        "/access",
        "/access?of=users",
    ]:
        page.goto(path)
        html = page.content()
        assert "\\u{202e}" in html or "\\u202e" in html, path
        assert not set(html) & set(HIDDEN), path
    page.goto("/servers/mock")
    expect(page.get_by_role("heading", level=1)).to_have_text(SPELLED)
    expect(page.locator("#stderr")).to_contain_text("\\u{202e}")
    expect(page.locator("#catalog")).to_contain_text(f"{SPELLED} {PLAIN}")


def test_a_tool_gets_its_arguments_unchanged_and_its_result_is_spelled_out(gateway, tab):
    page = tab(gateway, "root", "/servers/mock/try?tool=form")
    page.get_by_label(SPELLED).fill(NAME)
    page.get_by_label("choice").select_option(label=SPELLED)
    press(page, "Call")
    seen = json.loads(page.locator("#result .snippet pre").inner_text())
    assert seen["arguments"] == {TEXT: NAME, "choice": TEXT}

    page.goto("/servers/mock/try?tool=reply")
    page.get_by_text("More arguments").click()
    fill(page, more=json.dumps({"result": {"content": [{"type": "text", "text": TEXT}]}}))
    press(page, "Call")
    expect(page.locator("#result .snippet pre")).to_have_text(SPELLED)


def test_forms_send_such_text_back_unchanged(gateway, tab):
    entry = {"name": "odd", "type": "stdio", "image": "a", "enabled": False, "display_name": TEXT}
    entry |= {"command": ["serve", TEXT], "overrides": {"a": {"description": f"{TEXT}\r\0"}}}
    api(gateway, "POST", "servers", entry, expect=201)
    page = tab(gateway, "root", "/servers/odd/edit")
    press(page, "Save and connect")
    assert yaml.safe_load(page.locator(".snippet pre").inner_text()) == {"servers": [entry]}

    page.goto("/new/users")
    page.get_by_role("checkbox", name="eve").check()
    fill(page, name=f"{NAME}2", allow="mock/shout", password="short")
    press(page, "Save")
    fill(page, password="")
    press(page, "Save")
    assert api(gateway, "GET", f"users/{quote(NAME)}2")["roles"] == [NAME]

    page.goto(f"/access?of=users&who={quote(NAME)}2&q=eve")
    page.locator("button.cell").click()
    expect(page.locator("button.cell")).to_have_attribute("aria-pressed", "true")
    assert f"mock/{NAME}" in api(gateway, "GET", f"users/{quote(NAME)}2")["allow"]


SCALARS = ["1.10", "1.0", "1e3", "010", "+1", "0x1F", "-0", "True", "no", "12345678901234567890123"]
HEADERS = {f"X-{index}": text for index, text in enumerate(SCALARS)}
AS_YAML = "{" + ", ".join(f"{name}: {text}" for name, text in HEADERS.items()) + "}"


def sent_headers(remora, server, mock):
    # A result would have the long one hidden.
    inspect(remora.http(f"/mcp/{server}", key=key_of("root")))
    sent = mock.seen.events("tools/call")[-1]["headers"]
    sent = {name.upper(): value for name, value in sent.items()}
    return {name: sent.get(name) for name in HEADERS}


def test_more_settings_are_read_as_a_file_is(gateway, tab, remote_mock):
    page = tab(gateway, "root", "/new/servers")
    page.get_by_text("More settings").click()
    fixed = "overrides: {inspect: {fixed_args: {number: 1.10, text: '1.10', huge: 1e21}}}"
    mock = remote_mock()
    fill(page, name="typed", url=mock.url)
    fill(page, rest=f"display_name: 1.10\nheaders: {AS_YAML}\n{fixed}")
    press(page, "Save and connect")
    page.goto("/servers/typed/edit")
    press(page, "Save and connect")
    expect(page.get_by_role("heading", level=1)).to_have_text("1.10")
    assert sent_headers(gateway, "typed", mock) == HEADERS
    arguments = inspect(gateway.http("/mcp/typed", key=key_of("root")))["arguments"]
    assert arguments == {"number": 1.1, "text": "1.10", "huge": 1e21}


def test_a_number_in_json_keeps_its_spelling(gateway, remote_mock):
    mock = remote_mock()
    entry = {"name": "sent", "type": "remote", "url": mock.url, "headers": HEADERS}
    body = json.dumps(entry)
    for number in ("1.10", "1.0", "1e3", "-0", SCALARS[-1]):
        body = body.replace(f'"{number}"', number)
    api(gateway, "PUT", "servers/sent", api(gateway, "POST", "servers", body, expect=201))
    assert sent_headers(gateway, "sent", mock) == HEADERS


def test_an_edit_keeps_the_unquoted_text_of_the_file(remora):
    box = f"{{name: box, type: stdio, image: a, enabled: false, command: [{', '.join(SCALARS)}]}}"
    remora.write(f"version: 1\nservers: [{box}]", "state/managed.yaml")
    remora.serve({"users": [ROOT]})
    shown = api(remora, "GET", "servers/box")
    api(remora, "PUT", "servers/box", shown | {"display_name": "Box"})
    command = api(remora, "GET", "servers/box")["command"]
    assert [word if isinstance(word, str) else json.dumps(word) for word in command] == SCALARS
