"""The log and the status give the real cause, and streams are no latencies."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from harness import eventually, text
from harness.observing import OPS, api, entries, metrics
from harness.peers import local, mock
from harness.users import key_of, user


def logged(remora, name):
    return eventually(lambda: entries(remora, name=name))[0]


def test_a_denial_is_logged_with_its_rule(remora):
    allow = [{"match": "mock/echo", "when": "args.text == 'yes'"}, "mock/inspect", "mock/count"]
    deny = ["mock/count", {"match": "mock/inspect", "when": "has(args.force)"}]
    remora.serve({"servers": [mock()], "users": [OPS, user("ann", allow=allow, deny=deny)]})
    ann = remora.http(key=key_of("ann"))

    refused = ann.call("mock__echo", {"text": "no"})
    assert refused["isError"] and "These arguments are not allowed" in text(refused)
    assert "remora.yaml" not in text(refused) and "yes" not in text(refused)
    assert ann.start_call("mock__inspect", {"force": 1}).is_denied()
    for name in ("mock__count", "mock__reply"):
        assert ann.start_call(name).error().message == f"Unknown tool: {name}"

    for name, cause in [
        ("echo", "they do not meet `allow mock/echo when args.text == 'yes'` in user ann, remora."),
        ("inspect", "of `deny mock/inspect when has(args.force)` in user ann, remora.yaml:"),
        ("count", "of `deny mock/count` in user ann, remora.yaml:"),
        ("reply", "no rule allows it"),
    ]:
        entry = logged(remora, name)
        assert entry["status"] == "denied" and f"; because {cause}" in entry["error"]


def test_an_unknown_tool_is_logged_with_why_it_is_missing(remora, remote_mock):
    remora.write({"servers": [mock(tools=["a"])]})
    remora.run("lock")
    backend = remote_mock()
    tools = [
        backend.tool("own", headers={"X-Who": "${user:name}"}),
        backend.tool("off", auth={"type": "bearer", "token": "${NOT_SET}"}),
    ]
    servers = [mock(tools=["a", "b"]), mock("dark") | {"env": {"KEY": "${NOT_SET}"}}]
    users = [OPS, user("ann"), user("bob", secrets={"name": "bob"})]
    remora.serve({"servers": servers, "tools": tools, "users": users})
    eventually(lambda: remora.server("mock")["withheld"])
    ann = remora.http(key=key_of("ann"))

    for name, cause in [
        ("mock__b", "withheld for not being as in remora.lock"),
        ("own", "lacks a secret of their own"),
        ("off", "NOT_SET"),
        ("dark__echo", "NOT_SET"),
    ]:
        assert ann.start_call(name).error().message == f"Unknown tool: {name}"
        entry = logged(remora, name)
        assert entry["status"] == "error" and cause in entry["error"]


def test_a_backends_reason_is_logged_without_the_callers_values(remora):
    with Backend(400, b"the date tomorrow-ish cannot be parsed") as backend:
        tool = {"name": "book", "backend": {"type": "rest", "url": backend.url}}
        remora.serve({"tools": [tool], "users": [OPS, user("ann")]})
        remora.http(key=key_of("ann")).call("book", {"date": "tomorrow-ish"})
    error = logged(remora, "book")["error"]
    assert "400" in error and "cannot be parsed" in error and "tomorrow-ish" not in error


def test_an_api_that_cannot_be_reached_is_failed_until_a_call_gets_through(remora):
    paths = {"/a": {"get": {"operationId": "a"}}}
    remora.write(json.dumps({"openapi": "3.0.0", "paths": paths}), "api.json")
    with Backend(200, b"fine") as backend:
        server = {"name": "api", "type": "openapi", "spec": "./api.json", "url": backend.url}
        rest = {"type": "rest", "url": backend.url}
        tools = [
            {"name": "one", "server": "group", "backend": rest},
            {"name": "two", "server": "group", "backend": rest},
            {"name": "off", "server": "dark", "backend": rest | {"headers": {"A": "${NOT_SET}"}}},
        ]
        client = remora.serve({"servers": [server], "tools": tools}).http()

    def states():
        status = remora.status()
        return {it["name"]: it["state"] for it in status["servers"] + status["tool_groups"]}

    assert client.call("api__a")["isError"] and client.call("one")["isError"]
    assert states() == {"api": "failed", "group": "failed", "dark": "disabled"}
    said = remora.run("status").stdout
    assert "api: could not connect" in said and "group: could not connect" in said
    assert "dark: `off` is disabled" in said

    with Backend(404, b"no such thing", backend.server_port):
        client.call("api__a")
        client.call("two")
    assert states() == {"api": "ready", "group": "ready", "dark": "disabled"}


def test_an_exit_is_shown_with_the_line_that_says_why_but_not_to_callers(remora):
    crash = r"printf 'Error: no module left-pad\n    at load (error: x)\nNode.js v22\n' >&2; exit 1"
    remora.serve({"servers": [local("node", ["sh", "-c", crash])]})
    error = remora.wait_for("node", "failed")["last_error"]
    assert "exited with status 1" in error and error.endswith("Error: no module left-pad")
    assert "left-pad" not in text(remora.http().call("node__any"))
    assert "left-pad" in remora.run("lock", expect=1).stdout


def test_a_stream_is_logged_and_counted_but_is_no_latency(remora):
    remora.serve({"servers": [mock()], "users": [OPS, user("ann")]})
    client = remora.http(key=key_of("ann"))
    client.listen().cancel()
    eventually(lambda: entries(remora, method="subscriptions/listen"))

    others = [it for it in entries(remora) if it["method"] != "subscriptions/listen"]
    assert api(remora, "stats")["total"] == len(others)
    of_streams = {key: it for key, it in metrics(remora).items() if "subscriptions/listen" in key}
    assert sum(it for key, it in of_streams.items() if "requests_total" in key) == 1
    assert not any(it for key, it in of_streams.items() if "duration" in key)


class Backend(HTTPServer):
    """An API that gives one answer to everything, while its block lasts."""

    def __init__(self, status, body, port=0):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
