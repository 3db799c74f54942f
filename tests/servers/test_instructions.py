"""`instructions` on a server, and who is given whose."""

import pytest

from harness import LEGACY, MODERN
from harness.peers import inspect, mock
from harness.users import key_of, user

TOKEN = "a-token-that-is-long-enough-0123456789"
PING = '{"openapi": "3.1.0", "paths": {"/ping": {"get": {"operationId": "ping"}}}}'
NOTHING = {"tools": [], "prompts": [], "resources": [], "templates": []}


@pytest.fixture(scope="module")
def served(module_remora):
    module_remora.write(PING, "api.json")
    api = {"name": "api", "type": "openapi", "spec": "api.json", "url": "http://127.0.0.1:9"}
    servers = [
        api | {"instructions": f"Ping with {TOKEN}.", "auth": {"type": "bearer", "token": TOKEN}},
        mock("bare", instructions="Of the bare one.", **NOTHING),
        mock("dropped") | {"instructions": ""},
        mock("emptied", **NOTHING | {"tools": ["echo"]}) | {"expose": []},
        mock("mail") | {"instructions": "Ann's mailbox.\n"},
        mock("off") | {"instructions": "Of one that is off.", "enabled": False},
        mock("own", instructions="Its own."),
    ]
    users = [
        user("root"),
        user("ann", allow=["mail/echo", "own/no_such_tool", "*/get_*"]),
        user("bob", allow=["*"], deny=["mail/*", "api/ping", "bare/*"]),
    ]
    module_remora.serve({"servers": servers, "users": users})
    for name in ("bare", "dropped", "emptied", "mail", "own"):
        module_remora.wait_for(name)
    return module_remora


def told(remora, name, path="/mcp", revision=MODERN):
    return remora.http(path, revision, key=key_of(name)).describe().get("instructions")


@pytest.mark.parametrize("revision", [MODERN, LEGACY[0], LEGACY[-1]])
def test_each_caller_is_told_of_the_servers_that_they_can_use(gateway, revision):
    assert told(gateway, "root", revision=revision) == (
        "# api\n\nPing with [hidden by Remora].\n\n# bare\n\nOf the bare one.\n\n"
        "# mail\n\nAnn's mailbox.\n\n# own\n\nIts own."
    )
    assert told(gateway, "ann", revision=revision) == "# mail\n\nAnn's mailbox."
    assert told(gateway, "bob", revision=revision) == "# own\n\nIts own."
    search = told(gateway, "ann", "/mcp/_search", revision)
    assert "search_tools" in search and search.endswith("\n\n# mail\n\nAnn's mailbox.")
    assert search.count("# ") == 1


@pytest.mark.parametrize("revision", [MODERN, LEGACY[-1]])
def test_a_servers_own_route_has_its_instructions_alone(gateway, revision):
    assert told(gateway, "ann", "/mcp/mail", revision) == "Ann's mailbox."
    assert told(gateway, "ann", "/mcp/own", revision) is None
    assert told(gateway, "root", "/mcp/dropped", revision) is None


def test_legacy_sse_tells_the_same(gateway):
    assert gateway.sse(key=key_of("bob")).describe()["instructions"] == "# own\n\nIts own."


def test_a_reference_is_not_expanded_and_says_so(remora):
    literal = mock("literal") | {"instructions": "Write $${HOME}."}
    remora.write({"servers": [mock() | {"instructions": "${file:notes.md}"}, literal]})
    assert remora.run("validate").stderr.count("not expanded in `instructions`") == 1
    assert remora.serve().http("/mcp/literal").describe()["instructions"] == "Write ${HOME}."


def test_they_replace_locked_ones_on_stdio_too(remora):
    servers = [mock() | {"instructions": "Reviewed here."}, mock("vault")]
    remora.write({"servers": servers, "users": [user("ann", allow=["mock/*"])]})
    remora.run("lock")
    client = remora.stdio("serve", "--user", "ann", revision=LEGACY[-1])
    assert client.describe()["instructions"] == "# mock\n\nReviewed here."


def test_a_change_restarts_nothing(remora):
    client = remora.serve({"servers": [mock()]}).http("/mcp/mock")
    pid = inspect(client)["pid"]
    remora.reload({"servers": [mock() | {"instructions": "New."}]})
    assert (client.describe()["instructions"], inspect(client)["pid"]) == ("New.", pid)


def test_their_size_is_bounded(remora):
    def servers(size):
        api = {"type": "openapi", "spec": "api.json", "url": "http://127.0.0.1:9"}
        return {"servers": [api | {"name": name, "instructions": "x" * size} for name in "abcde"]}

    remora.write(PING, "api.json")
    remora.write(servers(256 * 1024 + 1))
    assert "longer than 256 KiB" in remora.run("validate", expect=1).stderr
    remora.serve(servers(256 * 1024))
    assert remora.http().describe()["instructions"].count("x") == 1 << 20
    assert len(remora.http("/mcp/e").describe()["instructions"]) == 256 * 1024


@pytest.mark.parametrize("revision", [MODERN, LEGACY[-1]])
def test_a_narrow_key_a_missing_credential_and_no_key_each_count(remora, revision):
    personal = mock("bank") | {"instructions": "Of the bank.", "env": {"PIN": "${user:PIN}"}}
    ann = user("ann", allow=["*"], secrets={"PIN": TOKEN})
    ann["keys"].append({"name": "narrow", "key": key_of("narrow"), "allow": ["bank/*"]})
    remora.serve(
        {
            "anonymous": "guest",
            "servers": [personal, mock("wiki", instructions="Of the wiki.")],
            "roles": [{"name": "guest", "allow": ["*"], "deny": ["wiki/*"]}],
            "users": [ann, user("bob", allow=["*"])],
        }
    ).wait_for("wiki")
    bank, wiki = "# bank\n\nOf the bank.", "# wiki\n\nOf the wiki."
    assert told(remora, "ann", revision=revision) == f"{bank}\n\n{wiki}"
    assert told(remora, "narrow", revision=revision) == bank
    told_bob = told(remora, "bob", revision=revision)
    assert told_bob.startswith(wiki) and "Of the bank" not in told_bob
    assert "instructions" not in remora.http("/mcp", revision).describe()
