"""Remora as a server on Streamable HTTP and legacy SSE: headers, statuses, routes and bad input."""

import base64
import json
import signal
import socket

import pytest

from harness import (
    ERAS,
    LEGACY,
    META,
    MODERN,
    REVISIONS,
    HttpClient,
    SseClient,
    eventually,
    fetch,
    free_port,
    text,
)
from harness.peers import mock

REGION = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
TOOLS = ["echo", "count", "wait", "café", {"name": "locate", "inputSchema": REGION}]


@pytest.fixture(scope="module")
def served(module_remora):
    module_remora.serve(
        {
            "allowed_hosts": ["gateway"],
            "allowed_origins": ["https://chat.example.com"],
            "limits": {"request_size": "1MiB"},
            "servers": [mock(tools=TOOLS)],
        }
    ).wait_for("mock")
    return module_remora


@pytest.fixture
def client(gateway):
    return gateway.http("/mcp/mock")


def outcome(call):
    """The HTTP status and error code of a refusal, which must carry the request's id."""
    error = call.error()
    assert call.reply["id"] == call.id
    return call.status, error.code


def test_discovery_names_the_server_and_its_revisions(client):
    about = client.describe()
    assert MODERN in about["supportedVersions"]
    assert about["_meta"][META + "serverInfo"]["version"]
    assert client.session is None


@pytest.mark.parametrize("missing", ["_meta", "protocolVersion", "clientCapabilities"])
def test_a_modern_request_needs_its_metadata(client, missing):
    message = client.envelope("server/discover")
    message["params"]["_meta"].pop(META + missing, None)
    message["params"].pop(missing, None)
    assert outcome(client.submit(message)) == (400, -32602)


def test_a_modern_client_need_not_name_itself(client):
    message = client.envelope("server/discover")
    del message["params"]["_meta"][META + "clientInfo"]
    assert client.submit(message).result()["supportedVersions"]


@pytest.mark.parametrize("version", ["v999.0.0", "2099-01-01"])
def test_an_unknown_revision_is_refused_with_those_that_would_work(client, version):
    params = {"_meta": {META + "protocolVersion": version}}
    call = client.start("server/discover", params, headers={"MCP-Protocol-Version": version})
    assert outcome(call) == (400, -32022)
    assert call.error().data["requested"] == version
    assert MODERN in call.error().data["supported"]
    assert set(call.error().data["supported"]) <= set(client.describe()["supportedVersions"])
    assert outcome(client.start("server/discover", params)) == (400, -32020)


@pytest.mark.parametrize(
    "headers",
    [
        {"MCP-Protocol-Version": None},
        {"MCP-Protocol-Version": LEGACY[-1]},
        {"Mcp-Method": None},
        {"Mcp-Method": "tools/list"},
        {"Mcp-Method": "TOOLS/CALL"},
        {"Mcp-Name": None},
        {"Mcp-Name": "count"},
        {"Mcp-Name": "=?base64?not base64?="},
    ],
    ids=str,
)
def test_headers_must_agree_with_the_body(client, headers):
    assert outcome(client.start_call("echo", headers=headers)) == (400, -32020)


def test_an_encoded_name_is_decoded_before_it_is_compared(client):
    encoded = f"=?base64?{base64.b64encode(b'echo').decode()}?="
    call = client.start_call("echo", {"text": "hi"}, headers={"Mcp-Name": encoded})
    assert text(call.result()) == "hi"
    assert json.loads(client.ask("café"))["name"] == "café"


@pytest.mark.parametrize("header", [None, "south"])
def test_a_mirrored_argument_must_agree_with_its_header(client, header):
    def locate(value):
        return client.start_call("locate", {"region": "north"}, headers={"Mcp-Param-Region": value})

    assert outcome(locate(header)) == (400, -32020)
    assert "north" in text(locate("north").result())


@pytest.mark.parametrize(
    "method",
    ["initialize", "ping", "logging/setLevel", "resources/subscribe", "resources/unsubscribe"]
    + ["tasks/list", "no/such"],
)
def test_a_method_that_the_modern_revision_lacks_is_not_found(client, method):
    assert outcome(client.start(method)) == (404, -32601)


@pytest.mark.parametrize("revision", REVISIONS)
def test_unknown_names_are_invalid_params(gateway, revision):
    client = gateway.http("/mcp", revision)
    assert client.start_call("nothing").error().code == -32602
    assert client.start("prompts/get", {"name": "nothing"}).error().code == -32602
    missing = client.start("resources/read", {"uri": "nowhere://x"}).error()
    assert missing.code == (-32602 if client.modern else -32002)
    assert missing.data["uri"] == "nowhere://x"


@pytest.mark.parametrize("id", [0, -1, 2**53 + 1, "", "7", 'a "quoted" ид'])
@pytest.mark.parametrize("revision", ERAS)
def test_the_id_comes_back_as_it_was_sent(gateway, revision, id):
    call = gateway.http("/mcp/mock", revision).start_call("echo", id=id)
    assert call.wait().reply["id"] == id
    assert call.result()["content"]


@pytest.mark.parametrize("revision", LEGACY)
def test_a_legacy_client_gets_empty_answers_to_housekeeping(gateway, revision):
    client = gateway.http("/mcp/mock", revision)
    assert client.request("ping") == {}
    assert client.request("logging/setLevel", {"level": "info"}) == {}
    assert client.start("no/such").error().code == -32601
    response = client.send({"jsonrpc": "2.0", "method": "notifications/roots/list_changed"})
    assert (response.status, response.text) == (202, "")


def test_an_unknown_legacy_revision_gets_a_counter_offer(gateway):
    client = HttpClient(gateway.url + "/mcp", LEGACY[-1])
    params = {"capabilities": {}, "clientInfo": {"name": "old", "version": "1"}}
    for wish in ("2023-01-01", MODERN):
        greeting = client.request("initialize", params | {"protocolVersion": wish})
        assert greeting["protocolVersion"] == LEGACY[-1]
        client.session = None


def test_a_legacy_request_with_an_unknown_version_header_is_refused(gateway):
    client = gateway.http("/mcp", LEGACY[-1])
    assert client.start("ping", headers={"MCP-Protocol-Version": "1999-01-01"}).status == 400


def test_a_batch_is_answered_only_in_the_revision_that_has_them(gateway):
    def post_batch(revision):
        client = gateway.http("/mcp/mock", revision)
        batch = [
            client.envelope("tools/call", {"name": "echo", "arguments": {"text": "hi"}}, id="a"),
            {"jsonrpc": "2.0", "method": "notifications/roots/list_changed"},
            client.envelope("ping", id="b"),
        ]
        return fetch(client.url, batch, headers=client.headers(batch[0]))

    replies = {reply["id"]: reply["result"] for reply in post_batch("2025-03-26").json()}
    assert (text(replies.pop("a")), replies) == ("hi", {"b": {}})
    assert post_batch(LEGACY[-1]).status == 400
    assert post_batch(MODERN).status == 400


@pytest.mark.parametrize("revision", ERAS)
def test_a_reply_is_plain_json_until_there_is_something_to_stream(gateway, revision):
    client = gateway.http("/mcp/mock", revision)
    client.list()
    assert client.start("tools/list").wait().response.content_type == "application/json"
    assert client.start_call("count", progress=1).wait().response.content_type == (
        "text/event-stream"
    )


BAD_BODIES = {
    "empty": b" ",
    "cut short": b'{"jsonrpc": "2.0", "id": 1, "meth',
    "not UTF-8": b'{"jsonrpc": "2.0", "id": 1, "method": "ping\xff"}',
    "not an object": b"42",
    "empty batch": b"[]",
    "no method": b'{"jsonrpc": "2.0", "id": 1}',
    "wrong version": b'{"jsonrpc": "1.0", "id": 1, "method": "ping"}',
    "object for an id": b'{"jsonrpc": "2.0", "id": {}, "method": "ping"}',
    "two methods": b'{"jsonrpc": "2.0", "id": 1, "method": "ping", "method": "tools/list"}',
    "trailing text": b'{"jsonrpc": "2.0", "id": 1, "method": "ping"} and more',
    "only brackets": b"[" * 500_000,
}


@pytest.mark.parametrize("kind", BAD_BODIES)
@pytest.mark.parametrize("revision", ERAS)
def test_a_malformed_body_is_refused_and_the_next_request_works(gateway, revision, kind):
    client = gateway.http("/mcp/mock", revision)
    response = fetch(client.url, BAD_BODIES[kind], headers=client.headers({"method": "ping"}))
    assert response.status == 400
    assert response.json()["error"]["code"] in (-32700, -32600)
    assert client.ask("echo", text="still here") == "still here"


@pytest.mark.parametrize("params", [{}, {"name": 7}, {"name": "echo", "arguments": [1]}], ids=str)
def test_a_call_of_the_wrong_shape_is_invalid_params(gateway, params):
    assert gateway.http("/mcp/mock", LEGACY[-1]).start("tools/call", params).error().code == -32602


def test_json_may_nest_deeply_but_not_without_limit(client):
    def call_with_depth(depth):
        message = client.envelope("tools/call", {"name": "locate", "arguments": {"deep": "HERE"}})
        body = json.dumps(message).replace('"HERE"', "[" * depth + "]" * depth)
        return client.submit(message, body=body)

    assert "128" in call_with_depth(200).error().message
    assert not call_with_depth(100).result().get("isError")


def test_a_body_over_the_limit_is_refused_unread_and_names_the_limit(client):
    claim = client.headers(client.envelope("tools/list")) | {"Content-Length": str(2**30)}
    response = fetch(client.url, b"{", headers=claim)
    assert response.status == 413
    assert "request_size" in response.text
    assert len(client.ask("echo", text="x" * 900_000)) == 900_000


def test_a_chunked_body_is_held_to_the_same_limit(client):
    chunks = iter([b" " * 2**16] * 17)
    headers = client.headers(client.envelope("tools/list"))
    assert fetch(client.url, chunks, headers=headers).status == 413


def test_a_client_that_stalls_halfway_blocks_nobody(gateway, client):
    with socket.create_connection(("127.0.0.1", gateway.daemon.port)) as stalled:
        stalled.sendall(b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{")
        assert client.ask("echo", text="hi") == "hi"


@pytest.mark.parametrize(
    ("headers", "setting"),
    [
        ({"Origin": "http://evil.example.com"}, "allowed_origins"),
        ({"Origin": "null"}, "allowed_origins"),
        ({"Origin": "https://chat.example.com.evil.example.com"}, "allowed_origins"),
        ({"Host": "evil.example.com"}, "allowed_hosts"),
        ({"Host": "localhost.evil.example.com"}, "allowed_hosts"),
        ({"Host": "evil.example.com", "Origin": "http://evil.example.com"}, "allowed_"),
    ],
    ids=str,
)
def test_a_foreign_host_or_origin_is_refused_with_the_setting_to_change(gateway, headers, setting):
    client = HttpClient(gateway.url + "/mcp", headers=headers)
    for response in (
        client.start("tools/list").wait().response,
        fetch(gateway.url + "/sse", headers=headers),
    ):
        assert response.status in ([421, 403] if "Host" in headers else [403])
        assert setting in response.text


def test_loopback_and_listed_hosts_and_origins_are_served(gateway):
    port = gateway.daemon.port
    for headers in (
        *(
            {"Host": f"{host}:{port}", "Origin": f"http://{host}:{port}"}
            for host in ("localhost", "127.0.0.1", "[::1]")
        ),
        {"Host": "gateway:8090"},
        {"Origin": "https://chat.example.com"},
    ):
        assert gateway.http(headers=headers).names(), headers


def test_a_listed_origin_may_read_replies_from_a_browser(gateway):
    origin = {"Origin": "https://chat.example.com"}
    asking = origin | {"Access-Control-Request-Headers": "authorization, mcp-method"}
    preflight = fetch(gateway.url + "/mcp", method="OPTIONS", headers=asking)
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization, mcp-method"
    reply = gateway.http(headers=origin).start("tools/list").wait().response
    for response in (preflight, reply):
        assert response.headers["Access-Control-Allow-Origin"] == origin["Origin"]
    assert "Mcp-Session-Id" in reply.headers["Access-Control-Expose-Headers"]


@pytest.mark.parametrize("path", ["/mcp/", "/mcp/mock/", "/mcp?client=editor"])
def test_a_trailing_slash_or_a_query_is_served_without_a_redirect(gateway, path):
    assert gateway.http(path).names()


def test_what_does_not_exist_is_a_404_or_a_405(gateway):
    assert gateway.http("/mcp/nothing").start("tools/list").status == 404
    assert fetch(gateway.url + "/sse/nothing").status == 404
    assert fetch(gateway.url + "/mcp", {}, method="PUT").status == 405


def test_health_and_readiness_need_nothing(gateway):
    assert fetch(gateway.url + "/healthz").status == 200
    assert fetch(gateway.url + "/readyz").status == 200
    gateway.run("healthcheck")


def test_legacy_sse_names_a_relative_endpoint_and_replies_on_the_stream(gateway):
    client = gateway.sse("/sse/mock")
    assert "://" not in client.endpoint
    call = client.start_call("echo", {"text": "hi"})
    assert (text(call.result()), call.status) == ("hi", 202)
    assert fetch(client.url, b"{", headers={"Content-Type": "application/json"}).status == 400
    client.close()
    eventually(lambda: client.send(client.envelope("ping")).status == 404)


def test_one_servers_message_route_does_not_reach_a_wider_stream(gateway):
    client = gateway.sse()
    narrower = client.url.replace("/message", "/message/mock")
    assert fetch(narrower, client.envelope("ping")).status == 404


def test_the_paths_and_the_port_can_be_chosen_in_the_file(remora):
    port = free_port()
    remora.write(
        {
            "transport": "sse",
            "sse_port": port,
            "http_path": "/rpc",
            "sse_base_url": f"http://localhost:{port}",
            "sse_base_path": "/old",
            "servers": [mock()],
        }
    )
    remora.serve(listen=None)
    assert remora.daemon.port == port
    assert remora.http("/rpc/mock").ask("echo", text="hi") == "hi"
    client = remora.adopt(SseClient(remora.url + "/sse"))
    assert client.endpoint.startswith(f"http://localhost:{port}/old/message")


def test_a_port_in_use_is_a_clear_failure(gateway, remora):
    remora.write({"servers": [mock()]})
    address = f"127.0.0.1:{gateway.daemon.port}"
    assert (
        address in remora.run("serve", "--transport", "http", "--listen", address, expect=1).stderr
    )


def test_sigterm_lets_calls_finish_and_is_not_held_up_by_idle_streams(remora, gate):
    remora.serve({"limits": {"drain_timeout": "10m"}, "servers": [mock()]})
    clients = [remora.http("/mcp/mock", revision) for revision in ERAS]
    streams = [client.listen() for client in clients]
    calls = [gate.hold(client) for client in [*clients, remora.sse("/sse/mock")]]
    remora.daemon.send_signal(signal.SIGTERM)

    def no_longer_ready():
        try:
            return fetch(remora.url + "/readyz").status != 200
        except ConnectionError:
            return True

    eventually(no_longer_ready)
    gate.open()
    assert [text(call.result()) for call in calls] == ["released"] * 3
    assert remora.daemon.wait(30) == 0
    assert all(stream.wait() for stream in streams)


def test_sigterm_also_waits_for_a_legacy_call_whose_client_has_disconnected(remora, gate):
    remora.serve({"servers": [mock()], "log": {"level": "debug"}})
    gate.hold(remora.http("/mcp/mock", LEGACY[-1])).exchange.disconnect()
    eventually(lambda: "its request runs on" in remora.log)
    remora.daemon.terminate()
    eventually(lambda: "waiting for calls whose clients have disconnected" in remora.log)
    gate.open()
    assert remora.daemon.wait(30) == 0
    entry = json.loads(remora.serve().run("logs", "--json", "--method", "tools/call").stdout)
    assert entry["status"] == "ok"


def test_sigterm_gives_up_on_a_call_at_the_drain_deadline(remora, gate):
    remora.serve({"limits": {"drain_timeout": "200ms"}, "servers": [mock()]})
    gate.hold(remora.http("/mcp/mock"))
    assert remora.daemon.stop() == 0
