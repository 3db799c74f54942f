"""The console in Chromium: the dashboard, the server form and trying a tool."""

import json
import re

import pytest
import yaml
from playwright.sync_api import expect

from harness import eventually, fetch
from harness.browser import fill, follow, person, press
from harness.peers import inspect, mock
from harness.users import key_of

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
FORM = {
    "name": "form",
    "description": MARKUP,
    "inputSchema": {
        "type": "object",
        "required": ["title"],
        "$defs": {"Colour": {"enum": ["red", 7]}},
        "properties": {
            "title": {"type": "string", "description": MARKUP},
            "count": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            "colour": {"$ref": "#/$defs/Colour"},
            "urgent": {"type": "boolean"},
            "labels": {"type": "array"},
            "note": {"type": "string"},
        },
    },
}
ADA = person("ada", admin=True, allow=["*"], deny=["mock/crash"])
CONFIG = {"servers": [mock(tools=["shout", "reply", "crash", FORM])], "users": [ADA]}


@pytest.fixture(scope="module")
def served(module_remora):
    module_remora.serve(CONFIG).wait_for("mock")
    return module_remora


def offered(page):
    return yaml.safe_load(page.get_by_role("alert").locator("pre").inner_text())


def test_the_dashboard_follows_the_gateway(remora, tab):
    page = tab(remora.serve(CONFIG), "ada")
    row = page.get_by_role("row", name="mock")
    expect(row).to_contain_text("ready")
    press(page, "Stop mock")
    expect(row).to_contain_text("stopped")
    expect(page.get_by_role("button", name="Start mock")).to_be_focused()
    page.keyboard.press("Enter")
    expect(row).to_contain_text("ready")
    expect(page.locator("#generation")).to_contain_text("Generation 3")

    remora.write("servers:\n  - name: a\n    tipe: stdio\n")
    expect(page.locator(".notice pre")).to_contain_text("remora.yaml:3")
    expect(page.locator(".notice pre")).to_contain_text("did you mean `type`?")
    remora.daemon.stop()
    expect(page.get_by_text("The gateway does not answer")).to_be_visible()


def test_stop_asks_first_and_restart_replaces_the_process(remora, tab):
    page = tab(remora.serve(CONFIG), "ada", "/servers/mock")
    client = remora.http("/mcp/mock", key=key_of("ada"))
    before = inspect(client, "form", title="a")["pid"]
    page.evaluate("void (window.confirm = (question) => { window.asked = question; return false })")
    press(page, "Stop mock")
    assert "Stop mock?" in page.evaluate("window.asked")
    assert inspect(client, "form", title="a")["pid"] == before
    press(page, "Restart mock")
    eventually(lambda: inspect(client, "form", title="a")["pid"] != before)


def test_drift_from_the_lockfile_is_shown(remora, tab, remote_mock):
    upstream = remote_mock(tools=[{**FORM, "description": "Files a report."}])
    remora.write({"servers": [upstream.entry()], "users": [ADA]})
    remora.run("lock")
    remora.write({"servers": [remote_mock(tools=[FORM]).entry()], "users": [ADA]})
    page = tab(remora.serve(), "ada")
    expect(page.get_by_role("row", name="mock")).to_contain_text("differs from the lockfile")
    follow(page, "mock")
    expect(page.locator(".drift")).to_contain_text(MARKUP)


@pytest.mark.parametrize(("label", "kind"), [("Remote", "remote"), ("External HTTP", "http")])
def test_a_server_is_added_edited_and_deleted(gateway, tab, sdk_urls, label, kind):
    page = tab(gateway, "ada", "/new/servers")
    page.get_by_label(label, exact=True).check()
    expect(page.locator("#field-image")).to_be_hidden()
    fill(page, name="Not valid", url=sdk_urls["sdk2"] + "/mcp")
    press(page, "Save and connect")
    expect(page.get_by_role("alert")).to_contain_text("name")
    fill(page, name="notes")
    press(page, "Save and connect")
    expect(page.get_by_role("status")).to_contain_text(re.compile("it works.* 9 tools"))
    expect(page.get_by_role("row", name="notes://today")).to_be_visible()
    assert f"type: {kind}" in (gateway.state / "managed.yaml").read_text()

    follow(page, "Edit")
    page.get_by_text("More settings").click()
    fill(page, display_name="My notes", rest="expose: [add]")
    press(page, "Save and connect")
    expect(page.get_by_role("status")).to_contain_text("1 tool ")
    follow(page, "Edit")
    press(page, "Delete")
    expect(page.get_by_role("heading", name="Dashboard")).to_be_visible()
    assert "notes" not in [server["name"] for server in gateway.status()["servers"]]


def test_a_failure_is_shown_and_a_secret_outlives_an_edit(gateway, tab, remote_mock):
    upstream = remote_mock()
    url = upstream.url
    page = tab(gateway, "ada", "/new/servers")
    fill(page, name="wiki", url=url + "/wrong", auth__type="bearer", auth__token="a-secret-token")
    page.get_by_text("More settings").click()
    fill(page, headers="X-Team: platform", rest="protocol_version: '2026-07-28'")
    press(page, "Save and connect")
    expect(page.get_by_role("status")).to_contain_text("does not work yet")
    follow(page, "Dashboard")
    expect(page.locator(".remark")).to_be_visible()
    follow(page, "wiki")
    follow(page, "Edit")
    expect(page.locator("#field-headers")).to_have_value("X-Team: ***")
    assert "a-secret-token" not in page.content()
    fill(page, url=url, rest="")
    press(page, "Save and connect")
    expect(page.get_by_role("status")).to_contain_text("it works")
    inspect(gateway.http("/mcp/wiki", key=key_of("ada")))
    sent = upstream.seen.events("tools/call")[-1]["headers"]
    assert {"Bearer a-secret-token", "platform"} <= set(sent.values())


def test_the_container_kinds_write_their_entries(gateway, tab):
    page = tab(gateway, "ada", "/new/servers")
    page.get_by_label("HTTP in Docker").check()
    page.get_by_text("More settings").click()
    fill(page, name="box", image="example/box:1", port="8000", health_check="/health")
    fill(page, command="serve\n--title\nTwo words", env="MODE=a=b", rest="enabled: false")
    press(page, "Save and connect")
    expected = {"name": "box", "type": "http", "image": "example/box:1", "enabled": False}
    expected |= {"command": ["serve", "--title", "Two words"], "env": {"MODE": "***"}}

    def stored():
        return yaml.safe_load(page.locator(".snippet pre").inner_text())["servers"][0]

    assert stored() == {**expected, "port": 8000, "health_check": "/health"}
    follow(page, "Edit")
    page.get_by_label("stdio in Docker").check()
    press(page, "Save and connect")
    assert stored() == {**expected, "type": "stdio"}


def test_what_belongs_in_a_file_comes_back_as_yaml(gateway, tab):
    page = tab(gateway, "ada", "/servers/mock/edit")
    fill(page, env="API_TOKEN=typed-in-secret\nLEVEL=debug")
    press(page, "Show the YAML")
    expect(page.get_by_role("alert")).to_contain_text("remora.yaml:")
    env = {"API_TOKEN": "${API_TOKEN}", "LEVEL": "debug"}
    # The mock's options are settings in JSON, any of which may be a secret.
    [written] = CONFIG["servers"]
    command = [*written["command"][:-1], "${MOCK_TOKEN}"]
    assert offered(page) == {"servers": [{**written, "command": command, "env": env}]}

    page.goto("/new/servers")
    page.get_by_label("Local process").check()
    fill(page, name="local", command="some-server --fast")
    press(page, "Save and connect")
    expect(page.get_by_role("alert")).to_contain_text("belongs in a hand-written file")
    assert offered(page)["servers"][0]["command"] == "some-server --fast"


def test_a_tool_is_tried_from_its_schema(gateway, tab):
    page = tab(gateway, "ada", "/servers/mock")
    expect(page.get_by_role("link", name="Try crash")).to_have_count(0)
    follow(page, "Try form")
    fill(page, arg__title="007", arg__count="3", arg__colour="7", arg__urgent="false")
    fill(page, arg__labels="[a")
    press(page, "Call")
    expect(page.get_by_role("alert")).to_contain_text("labels should be a JSON array")
    fill(page, arg__labels='["a", 12345678901234567890123]')
    press(page, "Call")
    seen = json.loads(page.locator("#result .snippet pre").inner_text())
    labels = ["a", 12345678901234567890123]
    sent = {"title": "007", "count": 3, "colour": 7, "urgent": False, "labels": labels}
    assert seen["arguments"] == sent
    assert page.goto("/servers/mock/try?tool=crash").status == 404, "an admin has no more rights"
    page.goto("/log?name=form")
    expect(page.locator("tbody tr")).to_contain_text("ada")


def test_text_from_upstreams_and_callers_stays_text(gateway, tab):
    client = gateway.http(key=key_of("ada"))
    client.call("mock__shout", {"stderr": MARKUP})
    failure = {"isError": True, "content": [{"type": "text", "text": MARKUP}]}
    # The mock's error is one of its arguments, which the log would otherwise mask.
    gateway.reload(CONFIG | {"log": {"arguments": True}})
    client.call("mock__reply", {"result": failure})
    page = tab(gateway, "ada")
    for path in ["/", "/catalog", "/servers/mock/try?tool=form", "/log", "/servers/mock"]:
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main img, main b")).to_have_count(0)
    expect(page.locator("#stderr")).to_contain_text(MARKUP)


def test_signing_in_to_an_oauth_server(remora, tab, provider):
    remora.serve({"servers": [provider.entry()], "users": [person("ada", admin=True)]})
    remora.wait_for("notes", "needs_login")
    page = tab(remora, "ada")
    press(page, "Sign in to notes")
    with page.expect_popup() as popup:
        follow(page, "Open the provider's page")
    expect(popup.value.locator("body")).to_contain_text("signed in to notes")
    expect(page.get_by_role("status")).to_contain_text("Signed in.")
    follow(page, "Back to notes")
    expect(page.locator(".head .state")).to_have_text("ready")
    press(page, "Sign out of notes")
    expect(page.locator(".head .state")).to_have_text("needs sign-in")


def test_a_sign_in_that_cannot_be_renewed_says_so(remora, tab, provider):
    provider.refreshes = False
    remora.serve({"servers": [provider.entry()], "users": [person("ada", admin=True)]})
    remora.wait_for("notes", "needs_login")
    page = tab(remora, "ada")
    press(page, "Sign in to notes")
    follow(page, "Open the provider's page")
    expect(page.get_by_role("alert")).to_contain_text("cannot be renewed")


def test_a_user_signs_in_for_themselves_by_pasting(remora, tab, provider):
    servers = [provider.entry(per_user=True), provider.entry("shared")]
    remora.serve({"servers": servers, "users": [person("bob")]}).wait_for("shared", "needs_login")
    page = tab(remora, "bob")
    expect(page.get_by_role("button", name="Sign in to")).to_have_count(1)
    press(page, "Sign in to notes")
    consent = fetch(page.get_by_role("link", name="provider's page").get_attribute("href"))
    fill(page, redirect=consent.headers["Location"])
    press(page, "Finish the sign-in")
    expect(page.get_by_role("status")).to_contain_text("Signed in.")
    client = remora.http("/mcp/notes", key=key_of("bob"))
    eventually(lambda: client.names())
    assert client.ask("whoami") == provider.person
    follow(page, "My page")
    press(page, "Sign out of notes")
    expect(page.get_by_role("row", name="notes")).to_contain_text("Needs you to sign in")
