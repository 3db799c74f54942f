"""A user's own log and statistics do not tell a denied name from one that does not exist."""

import re

import pytest

from harness import LEGACY, eventually, fetch
from harness.browser import person
from harness.console import Console
from harness.peers import mock
from harness.users import key, key_of

URI = "mock://missing/secret"
DENIED = ["m/secret", "m/prompt:secret", f"m/resource:{URI}"]
PAGES = [
    "/log",
    "/log?status=denied",
    "/log?status=error",
    "/log?server=m",
    "/log?name=secret",
    "/analytics?by=name",
    "/analytics?by=server",
]


def ask_for_the_secret(remora, name):
    client = remora.http(revision=LEGACY[-1], key=key_of(name))
    argument = {"argument": {"name": "a", "value": ""}}
    for request in [
        ("tools/call", {"name": "m__secret"}),
        ("prompts/get", {"name": "m__secret"}),
        ("completion/complete", {"ref": {"type": "ref/prompt", "name": "m__secret"}} | argument),
        ("resources/read", {"uri": URI}),
    ]:
        assert client.start(*request).error()


def api(remora, path):
    return fetch(f"{remora.url}/api/{path}", key=key_of("root")).json()


@pytest.fixture(scope="module")
def served(module_remora):
    """Ann asks while the names are denied to her, and Bob while they do not exist."""

    def config(offer, deny):
        root = person("root", admin=True, allow=["*"], keys=[key("root", scopes=["admin"])])
        users = [root, person("ann", allow=["*"], deny=deny), person("bob", allow=["*"])]
        return {"servers": [mock("m", **offer)], "users": users}

    remora = module_remora.serve(config({}, []))
    ask_for_the_secret(remora, "bob")
    remora.reload(config({"tools": ["secret"], "prompts": ["secret"], "resources": [URI]}, DENIED))
    eventually(lambda: remora.server("m")["tools"] == 1)
    ask_for_the_secret(remora, "ann")
    eventually(lambda: len(api(remora, "logs?user=ann&status=denied")["entries"]) == 4)
    return remora


def rows(page):
    """The words of a page's table, without times and durations."""
    table = "".join(re.findall(r"<tbody>.*?</tbody>", page, re.DOTALL))
    table = re.sub(r"<time.*?</time>|<[^>]*>", " ", table)
    return re.sub(r"[\d.]+\s?(µs|ms|s)\b|ann|bob", "", table).split()


@pytest.mark.parametrize("path", PAGES)
def test_the_pages_of_both_read_the_same(gateway, path):
    ann, bob = (Console(gateway, name).page(path) for name in ("ann", "bob"))
    assert rows(ann) == rows(bob)
    assert rows(ann) or path.endswith(("denied", "server=m", "secret"))
    assert "access rules" not in ann


def test_a_servers_page_does_not_count_what_was_denied(gateway):
    def requests(name):
        page = Console(gateway, name).page("/servers/m")
        return re.search(r"<dt>Requests</dt><dd>(?:<a[^>]*>)?(\d+)", page)[1]

    assert requests("ann") == requests("bob") == "0"
    assert api(gateway, "stats?user=ann&server=m&name=secret")["errors"] == 3


def test_an_admin_sees_the_difference(gateway):
    assert api(gateway, "logs?user=bob&status=denied")["entries"] == []
    assert "denied" in rows(Console(gateway, "root").page("/log?user=ann"))
    stats = api(gateway, "stats?user=ann&by=name")
    counts = {(group["server"], group["name"]): group["errors"] for group in stats["groups"]}
    assert counts == {("m", "secret"): 3, ("m", URI): 1, (None, None): 0}
    assert stats["errors"] == 4


def test_a_cause_is_for_admins_alone(remora):
    root = person("root", admin=True, keys=[key("root", scopes=["admin"])])
    ann = person("ann", allow=[{"match": "m/echo", "when": "args.text == 'sesame'"}])
    servers = [mock("m"), mock("dark") | {"env": {"KEY": "${NOT_SET}"}}]
    client = remora.serve({"servers": servers, "users": [root, ann]}).http(key=key_of("ann"))
    assert client.start_call("m__echo", {"text": "no"}).is_denied()
    assert client.start_call("dark__echo", {"text": "because"}).error()
    eventually(lambda: "NOT_SET" in Console(remora, "root").page("/log"))
    assert "sesame" in Console(remora, "root").page("/log")
    own = Console(remora, "ann").page("/log")
    assert "These arguments are not allowed" in own and "Unknown tool: dark__echo" in own
    assert "sesame" not in own and "NOT_SET" not in own
