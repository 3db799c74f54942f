"""Which web pages may reach the gateway: its own, and those of `allowed_origins`."""

import pytest

from harness import HttpClient, fetch
from harness.browser import person
from harness.nginx import Nginx
from harness.peers import mock
from harness.process import ClosedPort

ROUTES = [
    ("POST", "/mcp"),
    ("POST", "/mcp/mock"),
    ("POST", "/mcp/_search"),
    ("OPTIONS", "/mcp"),
    ("GET", "/sse"),
    ("POST", "/message"),
    ("GET", "/api/status"),
    ("GET", "/metrics"),
    ("POST", "/login"),
    ("GET", "/oauth/callback"),
]


@pytest.fixture(scope="module")
def served(module_remora):
    return module_remora.serve({"servers": [mock()], "allowed_origins": ["http://localhost:6274"]})


def is_served(remora, headers):
    status = HttpClient(remora.url + "/mcp", headers=headers).start("tools/list").wait()
    return status.response.status != 403


@pytest.mark.parametrize(
    "origin",
    [
        "http://127.0.0.1:3000",
        "http://localhost:3000",
        "http://127.0.0.1",
        "http://localhost:{port}",
        "http://[::1]:{port}",
        "http://127.0.0.2:{port}",
        "https://127.0.0.1:{port}",
        "app://127.0.0.1:{port}",
        "https://localhost:6274",
        "null",
        "",
    ],
)
def test_another_origin_on_this_machine_is_refused_on_every_route(gateway, origin):
    headers = {"Origin": origin.format(port=gateway.daemon.port)}
    for method, path in ROUTES:
        response = fetch(gateway.url + path, method=method, headers=headers)
        assert response.status == 403 and "allowed_origins" in response.text, path


def test_its_own_origin_and_a_listed_one_are_served(gateway):
    for origin in (gateway.url, "http://localhost:6274"):
        assert gateway.http(headers={"Origin": origin}).names()


def test_a_page_on_another_port_runs_no_tool(remora, tab, journal, rest_url):
    remora.serve({"servers": [mock(journal=journal)]})
    page = tab(remora)
    page.goto(rest_url + "/echo")
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "mock__echo"}}
    post = (
        "([url, call]) => fetch(url, {method: 'POST', mode: 'no-cors', body: JSON.stringify(call)})"
    )
    page.evaluate(post, [remora.url + "/mcp", call])
    remora.http().ask("mock__inspect")
    assert journal.calls() == ["inspect"]


def test_a_foreign_fetch_with_no_origin_is_refused_but_a_link_is_followed(gateway):
    for site in ("same-site", "cross-site"):
        headers = {"Sec-Fetch-Site": site, "Sec-Fetch-Mode": "no-cors"}
        assert fetch(gateway.url + "/sse", headers=headers).status == 403
        link = headers | {"Sec-Fetch-Mode": "navigate"}
        assert fetch(gateway.url + "/login", headers=link).status == 200


def test_with_any_host_allowed_only_loopback_is_its_own_origin(remora):
    remora.serve({"servers": [], "allowed_hosts": ["*"]})
    assert is_served(remora, {"Origin": remora.url})
    assert not is_served(remora, {"Origin": "http://127.0.0.1:3000"})
    assert not is_served(remora, {"Host": "a.example.com", "Origin": "http://a.example.com"})


def test_behind_tls_the_same_name_over_plain_http_is_foreign(remora):
    remora.serve({"public_url": "https://a.example.com", "allowed_hosts": ["b.example.com"]})
    for host, told in [
        ("a.example.com", {}),
        ("b.example.com", {"X-Forwarded-Proto": "https"}),
    ]:
        assert is_served(remora, {"Host": host, "Origin": f"https://{host}", **told})
        assert not is_served(remora, {"Host": host, "Origin": f"http://{host}", **told})
    browser = {"Origin": "https://b.example.com", "Sec-Fetch-Site": "same-origin"}
    assert is_served(remora, {"Host": "b.example.com", **browser})


def test_the_console_works_behind_a_proxy_on_another_port(remora, tab):
    with ClosedPort() as reserved:
        public = reserved.url + "/tools"
        remora.serve({"public_url": public, "users": [person("ada", allow=["*"])]})
    locations = f"location /tools/ {{ proxy_pass {remora.url}/; }}"
    with Nginx(remora.folder, locations, port=reserved.port):
        page = tab(remora, "ada", public + "/catalog")
        assert page.url == public + "/catalog"
