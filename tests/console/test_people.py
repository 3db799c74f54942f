"""The console in Chromium: users, keys, the access grid, the log, and large gateways."""

import re

import pytest
import yaml
from playwright.sync_api import expect

from harness import eventually, fetch
from harness.browser import PASSWORD, fill, follow, person, press
from harness.peers import mock
from harness.users import key_of

CONFIG = {
    "servers": [mock(tools=["echo", "inspect", "star*"]), mock("vault", tools=["echo"])],
    "roles": [
        {"name": "staff", "allow": ["mock/*"], "deny": ["mock/insp*"]},
        {"name": "careful", "allow": [{"match": "mock/echo", "when": "args.text == 'a'"}]},
    ],
    "users": [person("ada", admin=True, allow=["*"]), person("bob", roles=["staff"])],
}
PAGES = ["/", "/servers/mock", "/catalog", "/users", "/users/ada", "/access", "/log", "/analytics"]
TOOL_PAGE = "/servers/mock/tool?name=echo"


@pytest.fixture(scope="module")
def served(module_remora):
    module_remora.serve(CONFIG).wait_for("mock")
    module_remora.wait_for("vault")
    return module_remora


def add_user(page, name, *roles, **fields):
    page.goto("/new/users")
    fill(page, name=name, **fields)
    for role in roles:
        page.get_by_label(role).check()
    press(page, "Save")
    expect(page.get_by_role("heading", name=name, exact=True)).to_be_visible()


def generate_key(page, name="laptop"):
    page.get_by_label("Key name").fill(name)
    press(page, "Generate key")
    return page.locator("#new-key").inner_text()


def test_the_first_visit_is_by_a_link_from_the_terminal(remora, tab):
    remora.serve({})
    link = eventually(lambda: re.search(r"http://\S+/login\?token=\w+", remora.log))[0]
    page = tab(remora, path=link)
    expect(page.get_by_text("No servers yet")).to_be_visible()
    expect(tab(remora, path=link).get_by_role("alert")).to_contain_text("used up")
    follow(page, "Add an admin")
    fill(page, name="ada")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("needs a password")
    fill(page, password=PASSWORD)
    press(page, "Save")
    expect(page.locator(".who")).to_have_text("ada")
    press(page, "Sign out")
    expect(page.get_by_label("Password")).to_be_visible()
    unused = re.findall(r"http://\S+/login\?token=\w+", remora.log)[-1]
    assert unused != link and fetch(unused).status == 401


def test_a_new_user_starts_with_everything_unless_a_role_is_chosen(gateway, tab):
    page = tab(gateway, "ada", "/new/users")
    allow = page.get_by_label("Allow")
    expect(allow).to_have_value("*")
    page.get_by_label("staff").check()
    expect(allow).to_have_value("")
    page.get_by_label("staff").uncheck()
    allow.fill("vault/*")
    page.get_by_label("staff").check()
    expect(allow).to_have_value("vault/*")

    add_user(page, "dora")
    client = gateway.http(key=generate_key(page))
    assert {"mock__inspect", "vault__echo"} <= set(client.names())
    page.goto("/users/dora/edit")
    fill(page, allow="")
    press(page, "Save")
    expect(page.get_by_role("heading", name="dora", exact=True)).to_be_visible()
    assert client.names() == []


def test_a_user_makes_and_revokes_a_key_and_changes_their_password(gateway, tab):
    name = "Zoë <b>&?"
    admin = tab(gateway, "ada")
    add_user(admin, name, "staff", password="first password")
    page = tab(gateway, name, password="first password")
    secret = generate_key(page)
    assert gateway.http(key=secret).ask("mock__echo", text="hi") == "hi"
    gateway.close_clients()
    follow(page, "My page")
    assert secret not in page.content()
    expect(page.get_by_role("row", name="laptop").locator("time")).to_be_visible()
    press(page, "Revoke laptop")
    expect(page.get_by_text("No keys yet")).to_be_visible()
    assert fetch(gateway.url + "/mcp", {}, key=secret).status == 401

    fill(page, current="wrong", password="second password")
    press(page, "Set password")
    expect(page.get_by_role("alert")).to_contain_text("current password is wrong")
    fill(page, current="first password", password="second password")
    press(page, "Set password")
    expect(page.get_by_role("status")).to_contain_text("password is set")

    follow(admin, "Edit")
    fill(admin, deny="mock/echo")
    press(admin, "Save")
    assert page.goto("/catalog").url.endswith("/catalog"), "an edit keeps the password"
    expect(page.get_by_role("row", name="echo")).to_have_count(0)
    fill(admin, password="third password")
    press(admin, "Set password")
    expect(admin.get_by_role("status")).to_contain_text("password is set")
    # The page's own refresh leaves for the sign-in form, which would interrupt a navigation.
    page.wait_for_url("**/login?*")


def test_a_refresh_does_not_interrupt_a_form_that_replaces_the_session(gateway, tab):
    add_user(tab(gateway, "ada"), "cy", "staff", password="first password")
    page = tab(gateway, "cy", "/users/cy", password="first password")
    held = []
    page.route("**/password", lambda route: held.append(route))
    fill(page, current="first password", password="second password")
    with page.expect_request("**/password"):
        page.get_by_role("button", name="Set password").click(no_wait_after=True)
    page.context.clear_cookies()
    # A second refresh shows that the first did not leave the page.
    for _ in range(2):
        with page.expect_request("**/login?*") as redirected:
            pass
        assert not redirected.value.is_navigation_request()
    held[0].fulfill(body="the form's answer")
    expect(page.get_by_text("the form's answer")).to_be_visible()


def test_others_see_only_their_own(gateway, tab):
    gateway.http(key=key_of("ada")).ask("vault__echo")
    gateway.http(key=key_of("bob")).ask("mock__echo")
    page = tab(gateway, "bob")
    for path in ["/", "/catalog", "/log", "/analytics", "/connect", "/servers/mock", TOOL_PAGE]:
        page.goto(path)
        expect(page.locator("main")).to_contain_text("mock")
        assert not re.search(
            r"vault|\bada\b|inspect|mock_server", page.locator("main").text_content()
        )
    for path in ["/users", "/users/ada", "/access", "/new/servers", "/servers/mock/edit"]:
        assert page.goto(path).status == 403, path
    for path in [
        "/servers/vault",
        "/servers/vault/tool?name=echo",
        "/servers/mock/tool?name=inspect",
    ]:
        assert page.goto(path).status == 404, path
    assert page.goto("/log?user=ada").status == 400


def test_the_grid_switches_one_thing_at_a_time(gateway, tab):
    page = tab(gateway, "ada")
    add_user(page, "cleo", "staff")
    client = gateway.http(key=generate_key(page))
    page.goto("/access?of=users&who=cleo")

    def switch(subject, before, after):
        cell = page.get_by_role("button", name=f"cleo: {subject}", exact=True)
        expect(cell).to_have_text(before)
        cell.click()
        expect(cell).to_have_text(after)

    switch("mock/echo", "allow mock/* role staff", "deny mock/echo")
    switch("vault/echo", "no rule", "allow vault/echo")
    switch("vault/prompt:hello", "no rule", "allow vault/prompt:hello")
    pages = "vault/resource:mock://pages/"
    switch(pages + "{number}", "no rule", f"allow {pages}*")
    assert "vault__echo" in client.names() and "mock__echo" not in client.names()
    assert "vault__hello" in client.names("prompts")
    switch("mock/echo", "deny mock/echo", "allow mock/* role staff")
    switch("vault/echo", "allow vault/echo", "no rule")
    assert "mock__echo" in client.names() and "vault__echo" not in client.names()

    press(page, "cleo: mock/inspect")
    expect(page.get_by_role("alert")).to_contain_text("deny mock/insp* of role staff")
    press(page, "cleo: mock/star*")
    expect(page.get_by_role("alert")).to_contain_text("No rule can name")


def test_the_grid_offers_yaml_for_a_hand_written_role(gateway, tab):
    page = tab(gateway, "ada", "/access")
    conditional = page.get_by_role("button", name="careful: mock/echo")
    expect(conditional).to_have_attribute("aria-pressed", "mixed")
    expect(conditional).to_contain_text("when args.text == 'a'")
    press(page, "staff: vault/echo")
    expect(page.get_by_role("alert")).to_contain_text("remora.yaml:")
    [role] = yaml.safe_load(page.get_by_role("alert").locator("pre").inner_text())["roles"]
    assert role == {**CONFIG["roles"][0], "allow": ["mock/*", "vault/echo"]}


def test_a_large_grid_is_one_page_of_servers_that_open(remora, tab):
    tools = [f"tool_{number}" for number in range(60)]
    nothing_else = {"prompts": [], "resources": [], "templates": []}
    servers = [mock(name, tools=tools, **nothing_else) for name in ("mock", "vault")]
    users = [{"name": f"user{number:02}", "allow": ["vault/tool_1*"]} for number in range(40)]
    remora.serve(CONFIG | {"servers": servers, "users": CONFIG["users"] + users})
    for server in servers:
        remora.wait_for(server["name"])
    page = tab(remora, "ada", "/access?of=users")
    expect(page.locator(".tally")).to_have_count(2 * 42)
    expect(page.locator(".cell, .pager")).to_have_count(0)
    page.get_by_role("link", name="user07: vault").hover()
    expect(page.locator("#tip")).to_contain_text("11 allowed, 49 denied")

    follow(page, "vault")
    expect(page.locator(".cell")).to_have_count(60 * 42)
    for key in ["ArrowDown"] * 2 + ["ArrowRight"] * 3:
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="user00: vault/tool_1", exact=True)).to_be_focused()
    expect(page.locator("#tip")).to_contain_text("allow vault/tool_1*")
    expect(page.locator(".grid [tabindex='0']")).to_have_count(1)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("vault/tool_1")


def test_the_log_and_the_analytics(remora, tab):
    remora.serve(CONFIG)
    ada, bob = (remora.http(key=key_of(name)) for name in ["ada", "bob"])
    for _ in range(55):
        ada.ask("vault__echo")
    bob.ask("mock__echo")
    page = tab(remora, "ada", "/log?method=tools/call")
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(50)
    follow(page, "Older")
    expect(rows).to_have_count(6)
    fill(page, server="mock")
    expect(rows).to_have_count(1)
    rows.locator("summary").click()
    expect(rows.locator("dl")).to_contain_text("bob")

    follow(page, "Analytics")
    follow(page, "By name")
    expect(rows.first.get_by_role("cell").nth(2)).to_have_text("55")
    line = page.get_by_role("group", name="Latency").locator(".p95").first
    expect(line).to_have_attribute("d", re.compile("M"))
    rows.first.get_by_role("link", name="55", exact=True).click()
    expect(rows).to_have_count(50)


def test_connect_shows_each_client(gateway, tab):
    page = tab(gateway, "bob", "/connect")
    fill(page, server="mock")
    expect(page.locator("#setup")).to_contain_text(f"{gateway.url}/mcp/mock")
    for client, words in [
        ("Claude Desktop", "bridge"),
        ("Cursor", "${env:"),
        ("VS Code", "inputs"),
        ("Codex", "[mcp_servers.mock]"),
    ]:
        follow(page, client)
        expect(page.locator("#setup")).to_contain_text(words)
    page.get_by_role("button", name="Copy").first.click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()


def test_a_phone_in_the_dark(gateway, tab):
    page = tab(gateway, "ada", viewport={"width": 375, "height": 700}, color_scheme="dark")
    for path in [*PAGES, TOOL_PAGE, "/connect", "/new/servers", "/"]:
        page.goto(path)
        assert page.locator("html").evaluate("it => it.scrollWidth") <= 375, path
    servers, tiles = (page.locator(part).bounding_box() for part in ("#servers", ".tiles"))
    assert servers["y"] < tiles["y"]
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 23)")
    press(page, "Theme")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")


def test_ten_thousand_tools_and_a_thousand_users(remora, tab, remote_mock):
    upstream = remote_mock(tools=[f"tool_{number}" for number in range(10_000)])
    users = [{"name": f"user{number}", "roles": ["staff"]} for number in range(1000)]
    remora.serve({**CONFIG, "servers": [upstream.entry()], "users": CONFIG["users"] + users})
    remora.wait_for("mock")
    page = tab(remora, "ada")
    for path in PAGES:
        assert len(page.goto(path).body()) < 200_000, path
    page.goto("/catalog?kind=tool")
    follow(page, "Next")
    expect(page.locator(".pager")).to_contain_text("51–100 of 10,000")
    page.goto("/access?of=users")
    fill(page, q="tool_9999", who="user999")
    press(page, "Filter")
    expect(page.locator(".cell")).to_have_text(["allow mock/* role staff"])
