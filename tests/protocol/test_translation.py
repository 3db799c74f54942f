"""Payloads pass untouched, but for what the other side's revision cannot hold."""

import json

import pytest

from harness import ERAS, LEGACY, META, MODERN, REVISIONS, text
from harness.peers import RemoteMock, inspect, mock

UPSTREAMS = ["legacy-stdio", "modern-stdio", "legacy-http", "modern-http"]
# Each of these changes if it is parsed and printed again.
SPELLINGS = '[123456789012345678901234567890,1.10,1E+2,-0.0,1e999,"\\u00e9\\/"]'
LISTING = {
    "name": "listing",
    "title": "Listing",
    "inputSchema": {
        "type": "object",
        "$defs": {"word": {"$anchor": "word", "type": "string"}},
        "properties": {"z": {"$ref": "#word"}, "a": {"type": "integer", "maximum": 2**70}},
        "if": {"required": ["z"]},
        "then": {"required": ["a"]},
    },
    "outputSchema": {"type": "array"},
    "x-future": {"kept": True},
    "_meta": {"example.com/colour": "blue"},
}
TOOLS = ["inspect", "reply", LISTING]
AUDIO = {"type": "audio", "data": "AAEC", "mimeType": "audio/wav"}
LINK = {"type": "resource_link", "uri": "mock://notes/a", "name": "note"}


@pytest.fixture(scope="module")
def served(module_remora):
    with RemoteMock(tools=TOOLS[:2]) as legacy, RemoteMock(revision=MODERN, tools=TOOLS) as modern:
        servers = [
            mock("legacy-stdio", tools=TOOLS[:2]),
            mock("modern-stdio", revision=MODERN, tools=TOOLS),
            legacy.entry("legacy-http"),
            modern.entry("modern-http"),
            mock("careless", revision=MODERN, thorough=False),
            *(mock(f"r{revision}", revision=revision) for revision in LEGACY[:-1]),
        ]
        yield module_remora.serve({"servers": servers})


@pytest.fixture(params=[(era, name) for era in ERAS for name in UPSTREAMS], ids="-".join)
def client(request, gateway):
    revision, upstream = request.param
    return gateway.http(f"/mcp/{upstream}", revision)


def replied(client, result):
    return client.call("reply", {"result": result})


def test_arguments_and_unknown_params_reach_the_server_byte_for_byte(client):
    params = {"name": "inspect", "arguments": {"z": "HERE", "a": 1}, "x-future": "HERE"}
    message = client.envelope("tools/call", params | {"_meta": {"example.com/tag": "HERE"}})
    call = client.submit(message, body=json.dumps(message).replace('"HERE"', SPELLINGS))
    seen = json.loads(text(call.result()))
    assert seen["raw"].count(SPELLINGS) == 3
    assert list(seen["arguments"]) == ["z", "a"]


def test_a_result_reaches_the_client_byte_for_byte(client):
    fields = ",".join(
        f'"{name}":{{"n":{SPELLINGS}}}' for name in ("structuredContent", "x", "_meta")
    )
    replied(client, f'{{"content":[{{"type":"text","text":"","x":{SPELLINGS}}}],{fields}}}')
    assert client.raw[-1].count(SPELLINGS) == 4


def test_a_request_spread_over_lines_is_one_line_to_the_server(client):
    message = client.envelope("tools/call", {"name": "inspect", "arguments": {"a": ["b\nc"]}})
    call = client.submit(message, body=json.dumps(message, indent=2).replace("\n", "\r\n"))
    assert json.loads(text(call.result()))["arguments"] == {"a": ["b\nc"]}


def test_a_result_spread_over_lines_survives_a_stream(remora, remote_mock):
    remora.write({"servers": [remote_mock(framing="json").entry()]})
    spread = json.dumps({"content": [{"type": "text", "text": "whole"}]}, indent=2)
    for client in (remora.stdio(), remora.serve().sse()):
        assert client.ask("mock__reply", result=spread) == "whole"


def test_the_servers_error_keeps_its_code_message_and_data(client):
    error = {"code": 4711, "message": "No paper", "data": {"tray": 2}}
    assert client.start_call("reply", {"error": error}).wait().reply["error"] == error


def test_a_missing_resource_has_the_code_of_the_clients_revision(client):
    error = client.start("resources/read", {"uri": "mock://pages/missing"}).error()
    assert error.code == (-32602 if client.modern else -32002)
    assert error.data == {"uri": "mock://pages/missing"}


def test_a_result_has_no_key_twice(client):
    def no_repeats(pairs):
        assert len(pairs) == len(dict(pairs)), pairs

    client.request("resources/read", {"uri": "mock://notes/a"})
    replied(client, {"content": [], "resultType": "complete", "_meta": {"example.com/tag": 1}})
    for raw in client.raw:
        json.loads(raw, object_pairs_hook=no_repeats)


def test_a_definition_keeps_every_keyword_and_unknown_field(gateway):
    assert gateway.http("/mcp/modern-stdio").list()[-1] == LISTING


@pytest.mark.parametrize("revision", LEGACY)
def test_structured_output_that_is_no_object_is_fitted_to_a_legacy_client(gateway, revision):
    client = gateway.http("/mcp/modern-stdio", revision)
    listing = client.list()[-1]
    assert listing["inputSchema"] == LISTING["inputSchema"]
    assert listing.get("outputSchema", {"type": "object"})["type"] == "object"
    result = replied(
        client, {"content": [{"type": "text", "text": "[1]"}], "structuredContent": [1]}
    )
    assert isinstance(result.get("structuredContent", {}), dict)
    assert text(result) == "[1]"


@pytest.mark.parametrize(("block", "since"), [(AUDIO, "2025-03-26"), (LINK, "2025-06-18")])
@pytest.mark.parametrize("revision", REVISIONS)
def test_newer_content_is_described_to_a_client_too_old_for_it(gateway, revision, block, since):
    client = gateway.http("/mcp/modern-stdio", revision)
    [from_tool] = replied(client, {"content": [block]})["content"]
    params = {"name": "hello", "arguments": {"content": json.dumps(block)}}
    from_prompt = client.request("prompts/get", params)["messages"][0]["content"]
    for delivered in (from_tool, from_prompt):
        if revision >= since:
            assert delivered == block
        else:
            assert block.get("uri", "audio") in json.dumps(delivered)


def test_a_modern_server_is_told_a_legacy_clients_capabilities_and_log_level(gateway):
    capabilities = {"elicitation": {}, "tasks": {"list": {}}}
    client = gateway.http("/mcp/modern-http", LEGACY[-1], capabilities=capabilities)
    client.set_log_level("error")
    seen = inspect(client)
    assert "elicitation" in seen["capabilities"]
    assert not {"sampling", "tasks"} & seen["capabilities"].keys()
    assert seen["meta"][META + "logLevel"] == "error"


@pytest.mark.parametrize("upstream", ["legacy-stdio", "legacy-http"])
def test_a_legacy_server_sees_no_modern_metadata(gateway, upstream):
    assert META + "protocolVersion" not in inspect(gateway.http(f"/mcp/{upstream}"))["meta"]


@pytest.mark.parametrize("upstream", ["careless", *(f"r{revision}" for revision in LEGACY[:-1])])
def test_a_modern_client_always_gets_result_types_and_cache_hints(gateway, upstream):
    client = gateway.http(f"/mcp/{upstream}")
    assert client.call("echo")["resultType"] == "complete"
    for method in ("server/discover", "tools/list", "prompts/list", "resources/templates/list"):
        assert {"resultType", "ttlMs", "cacheScope"} <= client.request(method).keys()
    read = client.request("resources/read", {"uri": "mock://notes/a"})
    assert (read["ttlMs"], read["cacheScope"]) == (0, "private")
    assert gateway.server(upstream)["revision"] == upstream.replace("careless", MODERN).lstrip("r")
