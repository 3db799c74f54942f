"""`type: openapi` against a live FastAPI server, and where documents come from."""

import base64
import json
from urllib.parse import urlencode

import pytest

from harness import RpcError, eventually, fetch
from harness.apis import answer, api, failure, with_official_client

BEARER = {"type": "bearer", "token": "shop-token"}
PING = {"openapi": "3.1.0", "paths": {"/ping": {"get": {"operationId": "ping"}}}}


def server(name, spec, **more):
    return {"name": name, "type": "openapi", "spec": spec, **more}


def hosted(rest_url, document):
    """A URL that answers with `document`."""
    content = base64.b64encode(json.dumps(document).encode())
    return f"{rest_url}/reply?{urlencode({'content': content})}"


@pytest.fixture(scope="module")
def served(module_remora, rest_url):
    spec = rest_url + "/openapi.json"
    overrides = {"search": {"name": "find", "fixed_args": {"x-shop": "east"}, "select": "$.shop"}}
    shaped = {"expose": ["*_item", "search"], "hide": ["delete_*"], "overrides": overrides}
    servers = [server("shop", spec), server("shaped", spec, **shaped)]
    return module_remora.serve({"servers": servers})


def test_the_official_client_stores_reads_and_deletes(gateway):
    category = {"name": "lamps", "parent": {"name": "light", "parent": None}}
    item = {"name": "Lamp", "price": 9.5, "tags": ["a"], "category": category}
    names, (_, found, deleted, missing) = with_official_client(
        gateway.url + "/mcp",
        ("shop__put_item", {"id": 1, **item}),
        ("shop__get_item", {"id": 1}),
        ("shop__delete_item", {"id": 1}),
        ("shop__get_item", {"id": 1}),
    )
    assert "shop__upload" in names
    assert json.loads(found.content[0].text) == item | {"state": "new"}
    assert (deleted.is_error, deleted.content[0].text) == (False, '{"status":204}')
    assert missing.is_error and "no item 1" in missing.content[0].text


def test_inputs_are_plain_objects_and_hints_follow_the_method(gateway):
    tools = {entry["name"]: entry for entry in gateway.http("/mcp/shop").list()}
    schema = tools["put_item"]["inputSchema"]
    assert list(schema) == ["type", "properties", "required", "additionalProperties"]
    assert schema["required"] == ["id", "name", "price"]
    assert schema["properties"]["category"]["type"] == ["object", "null"]
    assert "$ref" not in json.dumps(tools)
    assert tools["put_item"]["description"] == "Put Item\n\nStore an item."
    assert tools["get_item"]["annotations"] == {"readOnlyHint": True}
    assert tools["order"]["annotations"] == {"readOnlyHint": False}
    assert tools["delete_item"]["annotations"]["destructiveHint"]


def test_fastapi_reads_every_kind_of_parameter_and_body(gateway):
    client = gateway.http("/mcp/shop")
    found = answer(client, "search", tag=["a,b", "c"], visit="v1", limit="3", **{"x-shop": "west"})
    assert found == {"tag": ["a,b", "c"], "shop": "west", "visit": "v1", "limit": 3}
    assert answer(client, "add_up", body=[1, 2, 3]) == 6
    assert answer(client, "order", name="a&b", sizes=[1, 2]) == {"name": "a&b", "sizes": [1, 2]}
    photo = answer(client, "upload", caption="c", photo={"filename": "a.txt", "content": "hi"})
    assert (photo["name"], bytes(photo["bytes"]), photo["caption"]) == ("a.txt", b"hi", "c")


def test_a_patch_sends_no_default_and_can_send_null(gateway):
    assert answer(gateway.http("/mcp/shop"), "change_item", id=1, note=None) == {"note": None}


def test_arguments_are_validated(gateway):
    failed = failure(gateway.http("/mcp/shop"), "put_item", id=1, name="x", price=0)
    assert "`price`" in failed["error"] and "status" not in failed


def test_expose_hide_and_overrides_pick_and_shape_operations(gateway):
    client = gateway.http("/mcp/shaped")
    tools = {entry["name"]: entry for entry in client.list()}
    assert sorted(tools) == ["change_item", "find", "get_item", "put_item"]
    assert "x-shop" not in tools["find"]["inputSchema"]["properties"]
    assert client.ask("find", tag=["a"], **{"x-shop": "west"}) == "east"
    with pytest.raises(RpcError):
        client.call("delete_item", {"id": 1})


def test_the_base_url_comes_from_url_or_the_document(remora, rest_url):
    variables = {"base": {"default": rest_url}, "version": {"default": "v2"}}
    templated = PING | {"servers": [{"url": "{base}/echo/{version}/", "variables": variables}]}
    swagger = {"swagger": "2.0", "basePath": "/echo/old", "paths": PING["paths"]}
    host = {"host": rest_url.removeprefix("http://"), "schemes": ["http"]}
    servers = {
        "/echo/v2/ping": server("a", remora.write(templated, "a.yaml")),
        "/echo/mine/ping": server("b", "a.yaml", url=rest_url + "/echo/mine/"),
        "/echo/near/ping": server(
            "c", hosted(rest_url, PING | {"servers": [{"url": "/echo/near"}]})
        ),
        "/echo/old/ping": server("d", hosted(rest_url, swagger)),
        "/echo/ping": server("e", remora.write(swagger | host | {"basePath": "/echo"}, "e.yaml")),
    }
    client = remora.serve({"servers": list(servers.values())}).http()
    for path, entry in servers.items():
        assert answer(client, f"{entry['name']}__ping")["path"] == path


def test_a_document_that_cannot_be_used_fails_alone_and_says_why(remora, rest_url):
    elsewhere = PING | {"servers": [{"url": rest_url.replace("127.0.0.1", "localhost")}]}
    broken = {
        "set `url`": server("no-base", remora.write(PING, "ping.yaml")),
        "not valid JSON": server("cut", remora.write('{"openapi": "3.0', "cut.json")),
        "neither `openapi": server("other", hosted(rest_url, {"a": 1})),
        "404": server("absent", rest_url + "/absent.json"),
        "another origin": server("moved", hosted(rest_url, elsewhere), auth=BEARER),
        "64.0 MiB": server("huge", rest_url + "/endless?chunk=16000000"),
    }
    good = server("good", "ping.yaml", url=rest_url + "/echo")
    remora.serve({"servers": [*broken.values(), good]})
    for complaint, entry in broken.items():
        assert complaint in remora.wait_for(entry["name"], "failed")["last_error"]
    assert remora.http().names() == ["good__ping"]


def test_the_credential_fetches_the_document_only_from_the_api_itself(
    remora, rest_url, closed_port
):
    spec = rest_url + "/private/openapi.json"
    servers = [
        server("own", spec, auth=BEARER),
        server("apart", spec, auth=BEARER, url=closed_port.url),
    ]
    remora.serve({"servers": servers})
    assert "get_item" in remora.http("/mcp/own").names()
    assert "401" in remora.wait_for("apart", "failed")["last_error"]


def test_a_document_is_fetched_when_its_server_comes_up_and_kept_when_it_goes(remora, closed_port):
    late = server("late", closed_port.url + "/openapi.json")
    client = remora.serve({"servers": [late]}).http()
    assert "could not connect" in remora.wait_for("late", "failed")["last_error"]
    closed_port.close()
    with api("rest", port=closed_port.port):
        eventually(client.names)
        assert answer(client, "late__add_up", body=[1, 2]) == 3
    remora.reload({"servers": [late | {"expose": ["add_up"]}]})
    assert client.names() == ["late__add_up"]


def test_an_edited_document_is_picked_up(remora, rest_url):
    remora.write(PING, "api.yaml")
    client = remora.serve({"servers": [server("api", "api.yaml", url=rest_url)]}).http()
    assert client.names() == ["api__ping"]
    remora.write(fetch(rest_url + "/openapi.json").text, "api.yaml")
    eventually(lambda: "api__get_item" in client.names())
