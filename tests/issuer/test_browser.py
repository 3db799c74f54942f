"""The consent page in real Chromium, which applies the page's security headers."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from harness.admin_api import is_accepted
from harness.browser import person, press
from harness.issuer import App, Tokens
from harness.oauth import fields, oidc_provider
from harness.peers import mock
from harness.users import key_of

PHONE = {"viewport": {"width": 360, "height": 740}}
CONFIG = {
    "oauth_server": True,
    "servers": [mock(name, tools=["echo"]) for name in ("mail", "notes")],
    "users": [person("ada")],
}


class ClientSite(BaseHTTPRequestHandler):
    """Its callback redirects on to another origin, as those of hosted clients may."""

    def do_GET(self):
        path, _, query = self.path.partition("?")
        self.send_response(302 if path == "/callback" else 200)
        self.send_header("Location", f"http://localhost:{self.server.server_port}/done?{query}")
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(self.server.page.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), ClientSite) as server:
        server.page, server.url = "Done", f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


def allow(page, app):
    press(page, "Allow")
    page.wait_for_url("**/done?*")
    return Tokens.of(app.redeem(fields(page.url)["code"])).access


def test_a_person_signs_in_narrows_allows_and_later_ends_the_grant(remora, tab, site):
    app = App(remora.serve(CONFIG), redirect=f"{site.url}/callback", client_name="W" * 200)
    page = tab(remora, "ada", app.authorize_url(), **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.get_by_label("notes").check()
    token = allow(page, app)
    assert remora.http(key=token).names() == ["notes__echo"]

    page.goto("/users/ada")
    page.get_by_role("button", name="End W").click()
    expect(page.locator("#grants")).to_contain_text("None yet")
    assert not is_accepted(remora, token)


def test_a_pasted_key_opens_no_console(remora, tab, site):
    app = App(remora.serve(CONFIG), redirect=f"{site.url}/callback")
    page = tab(remora, path=app.authorize_url())
    page.get_by_label("API keys").fill(key_of("ada"))
    press(page, "Continue with the key")
    assert is_accepted(remora, allow(page, app))
    page.goto("/")
    assert page.url.endswith("/login")


def test_the_way_through_the_provider_keeps_its_cookies(remora, tab, site):
    with oidc_provider() as issuer:
        remora.serve(CONFIG | {"oidc": {"issuer": issuer, "client_id": "a", "client_secret": "b"}})
        app = App(remora, redirect=f"{site.url}/callback")
        page = tab(remora, path=app.authorize_url())
        # The provider's page names a style sheet on the internet.
        page.route("https://**", lambda route: route.abort())
        page.get_by_role("link", name="Sign in with localhost").click()
        page.locator("input[name=sub]").fill("ada")
        page.keyboard.press("Enter")
        assert is_accepted(remora, allow(page, app))


def test_another_site_can_neither_frame_the_page_nor_post_its_form(remora, browser, tab, site):
    app = App(remora.serve(CONFIG), redirect=f"{site.url}/callback")
    signed_in = tab(remora, "ada", app.authorize_url())
    csrf = signed_in.locator("[name=csrf]").input_value()
    site.page = f"""<iframe src="{app.authorize_url()}"></iframe>
        <form method="post" action="{app.authorize_url()}">
        <input name="csrf" value="{csrf}">
        <button name="decision" value="allow">Win</button></form>"""
    page = signed_in.context.new_page()
    page.goto(site.url)
    assert page.frames[1].locator("[name=decision]").count() == 0
    with page.expect_navigation() as navigation:
        press(page, "Win")
    assert navigation.value.status == 403
