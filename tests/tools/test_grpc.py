"""`protocol: grpc` against grpcio."""

import json

import pytest

from harness import ROOT, eventually
from harness.apis import answer, api, failure, tool, with_official_client

EXAMPLE = ROOT / "examples/grpc"
ECHO, STALL = 100, 101


def rpc(name, address, method="GetBook", **more):
    fixed = {"type": "grpc", "protocol": "grpc", "service": "library.v1.Library"}
    return tool(name, address=address, method=method, **fixed | more)


def schemas(client):
    return {entry["name"]: entry["inputSchema"] for entry in client.list()}


@pytest.fixture(scope="module")
def served(module_remora, rest_url):
    with api("grpc") as server:
        at = server.url
        mapped = {
            "input": {"id": {"type": "integer"}},
            "request_mapping": {"book_id": "$.input.id"},
        }
        # Short, or it would be hidden when the server repeats it.
        signed = {"auth": {"type": "bearer", "token": "lib-token"}, "timeout": "20s"}
        tools = [
            rpc("mapped", at, **mapped, **signed, headers={"X-Id": "$.input.id"}, select="$.title"),
            rpc("impatient", at, timeout="200ms"),
            rpc("streaming", at, "WatchBook"),
            rpc("not_connect", at, protocol="connect"),
            rpc("no_method", at, "Nothing"),
            rpc("no_service", at, service="Library"),
            rpc("not_grpc", rest_url, proto=[EXAMPLE / "library.proto"]),
        ]
        config = {"include": [EXAMPLE / "remora.yaml"], "tools": tools}
        yield module_remora.serve(config, env={"LIBRARY_ADDRESS": at.removeprefix("http://")})


def test_the_official_client_calls_by_proto_file_and_by_reflection(gateway):
    book = {
        "book_id": 2**60 + 1,
        "title": "Dune",
        "authors": ["Herbert"],
        "genre": "GENRE_FICTION",
        "published": "1965-08-01T00:00:00Z",
        "copies": {"east": 2},
        "shelf": "A1",
    }
    calls = [("add_book", book), ("get_book", {"bookId": str(book["book_id"])})]
    _, (added, found) = with_official_client(gateway.url + "/mcp", *calls)
    expected = book | {"book_id": str(book["book_id"]), "on_loan": False}
    assert added.structured_content == found.structured_content == expected


def test_the_schema_comes_from_the_request_message(gateway):
    listed = schemas(gateway.http())
    assert listed["get_book"] == {"type": "object", "properties": {"book_id": {"type": "integer"}}}
    assert list(listed["mapped"]["properties"]) == ["id"]
    fields = listed["add_book"]["properties"]
    assert fields["title"] == {"type": "string", "description": "As printed on the cover."}
    assert fields["authors"] == {"type": "array", "items": {"type": "string"}}
    assert fields["genre"]["enum"] == ["GENRE_UNSPECIFIED", "GENRE_FICTION", "GENRE_SCIENCE"]
    assert fields["published"] == {"type": "string", "format": "date-time"}
    assert fields["copies"] == {"type": "object", "additionalProperties": {"type": "integer"}}
    assert fields["sequel"] == {"type": "object", "description": "A Book."}
    assert fields["shelf"]["description"] == "Give at most one of: shelf, download_url."


def test_credentials_headers_and_the_deadline_reach_the_server(gateway):
    seen = answer(gateway.http(), "mapped", id=ECHO)
    assert (seen["authorization"], seen["x-id"]) == ("Bearer lib-token", str(ECHO))
    assert 0 < seen["deadline"] < 21


def test_a_status_becomes_a_failure_with_its_code_message_and_details(gateway):
    failed = failure(gateway.http(), "get_book", book_id=7)
    assert failed["error"] == "gRPC status NOT_FOUND: no book № 7"
    detail = {"type": "type.googleapis.com/library.v1.GetBookRequest", "value": {"book_id": "7"}}
    assert json.loads(failed["body"]) == {"code": 5, "message": "no book № 7", "details": [detail]}


@pytest.mark.parametrize(
    ("name", "arguments", "complaint"),
    [
        ("add_book", {"genre": "POETRY"}, "`genre`"),
        ("add_book", {"sequel": {"titel": "x"}}, "titel"),
        ("add_book", {"shelf": "A", "download_url": "b"}, "oneof"),
        ("streaming", {}, "only unary"),
        ("no_method", {}, "it has GetBook, AddBook"),
        ("no_service", {}, "does not know Library"),
        ("not_connect", {}, "`protocol: grpc`"),
        ("not_grpc", {}, "HTTP/2"),
    ],
)
def test_what_cannot_be_called_says_why(gateway, name, arguments, complaint):
    assert complaint in failure(gateway.http(), name, **arguments)["error"]


def test_a_call_that_is_too_slow_ends_and_the_next_works(gateway):
    client = gateway.http()
    error = failure(client, "impatient", book_id=STALL)["error"]
    assert "200ms" in error or "DEADLINE_EXCEEDED" in error or "CANCELLED" in error
    assert client.ask("mapped", id=1) == "Flatland"


def test_tls_and_reflection_v1_with_imports_on_request(remora, certificates):
    with api("grpc", reflection="v1", tls=[certificates.server_key, certificates.server]) as server:
        trusting = rpc("trusting", server.url, "AddBook", tls={"ca_file": certificates.ca})
        client = remora.serve({"tools": [trusting, rpc("untrusting", server.url)]}).http()
        assert schemas(client)["trusting"]["properties"]["published"]["format"] == "date-time"
        assert answer(client, "trusting", title="Emma")["title"] == "Emma"
        assert "tls.ca_file" in failure(client, "untrusting")["error"]


def test_a_server_without_reflection_needs_proto_files(remora):
    with api("grpc", reflection=None) as server:
        compiled = rpc("compiled", server.url, proto=[EXAMPLE / "library.proto"])
        client = remora.serve({"tools": [compiled, rpc("asking", server.url)]}).http()
        assert answer(client, "compiled", book_id=1)["title"] == "Flatland"
        assert "`proto`" in failure(client, "asking")["error"]


def test_a_tool_gets_its_schema_when_its_server_comes_up(remora, closed_port):
    client = remora.serve({"tools": [rpc("late", closed_port.url)]}).http()
    assert schemas(client)["late"]["properties"] == {}
    assert "could not connect" in failure(client, "late")["error"]
    shown = remora.run("call", "late", "--args", '{"book_id": 1}', "--dry-run").stdout
    assert "/library.v1.Library/GetBook\n" in shown and "book_id" in shown
    closed_port.close()
    with api("grpc", port=closed_port.port):
        assert answer(client, "late", book_id=1)["title"] == "Flatland"
        assert eventually(lambda: schemas(client)["late"]["properties"]).keys() == {"book_id"}
