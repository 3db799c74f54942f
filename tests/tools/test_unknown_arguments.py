"""An argument is never lost on the way: it is sent, or the call is refused."""

import json

import pytest

from harness import ROOT, fetch
from harness.apis import answer, api, failure, tool
from harness.users import key_of, user

MODES = ["refuse", "drop", "send"]
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
INPUT = {
    "older_than": NUMBER,
    "ids": {"type": "array", "items": NUMBER},
    "state": TEXT,
    "rows": {"type": "array", "items": {"type": "object", "properties": {"size": NUMBER}}},
    "labels": {"type": "object", "properties": {"a": TEXT}, "additionalProperties": True},
}
AUTH = {"type": "api_key", "param": "api_key", "token": "the-gateways-own"}
DERIVED = {
    "ids": {"$cel": "args.?ids.orValue([]).filter(id, id > 0)"},
    "joined": {"$cel": 'args.?tags.orValue([]).filter(tag, tag != "all").join(",")'},
    "age": {"$cel": "has(args.where) ? args.where.age : null"},
    "in_url": {"$cel": "args.?rest.orValue([]).filter(id, id > 0)"},
    "kept": {"$cel": "args.?keep.orValue(false) ? optional.none() : optional.of(0)"},
    "rows": "$.input.rows.#.id",
}
DOCUMENT = """
openapi: 3.0.3
paths:
  /logs:
    delete:
      operationId: purge
      parameters:
        - {name: older_than, in: query, schema: {type: integer}}
        - {name: ids, in: query, schema: {type: array, items: {type: integer}}}
        - {name: repo_owner, in: query, schema: {type: string}}
        - {name: 'page[size]', in: query, schema: {type: integer}}
        - {name: where, in: query, schema: {type: object}}
        - {name: force, in: query, schema: {type: boolean, default: true}}
    patch:
      operationId: change
      requestBody:
        content:
          application/json:
            schema:
              properties:
                state: {type: string, default: open}
                rows: {type: array, items: {properties: {size: {type: integer}}}}
                pet: {$ref: '#/components/schemas/Pet'}
components:
  schemas:
    Pet:
      discriminator: {propertyName: kind}
      properties: {kind: {type: string}, parent: {$ref: '#/components/schemas/Pet'}}
"""


def in_each_mode(name, *arguments, **backend):
    tools = [tool(f"{mode}__{name}", *arguments, **backend) for mode in MODES]
    return [entry | {"unknown_arguments": mode} for entry, mode in zip(tools, MODES, strict=True)]


def open_api(remora, rest_url, name, **more):
    spec = remora.write(DOCUMENT, "api.yaml")
    return {"name": name, "type": "openapi", "spec": spec, "url": rest_url + "/echo", **more}


@pytest.fixture(scope="module")
def served(module_remora, rest_url):
    echo, post = rest_url + "/echo", {"http_method": "POST"}
    body = {"value": "$.input.state", "source": "remora"}
    state = {"state": TEXT}
    query = "query($state: String) { a }"
    renaming = "query($value: String, $source: String) { a }"
    rpc = {"type": "grpc", "address": echo, "service": "a.B", "method": "C"}
    tools = [
        *in_each_mode("delete", echo, INPUT, http_method="DELETE", auth=AUTH),
        *in_each_mode("patch", echo, INPUT, http_method="PATCH"),
        *in_each_mode("mapped", echo, state, body=body, **post),
        *in_each_mode("bare", echo, body=body, **post),
        *in_each_mode("unused", echo, state | {"status": TEXT}, body=body, **post),
        *in_each_mode("graphql", echo, type="graphql", query=query),
        *in_each_mode("variables", echo, state, type="graphql", query=renaming, variables=body),
        *in_each_mode("connect", None, state, request_mapping=body, **rpc),
        tool("derived", echo + "?in_url={in_url}", params=DERIVED, http_method="DELETE"),
        tool("derived_get", echo, params=DERIVED),
        tool("team", echo, params={"team": {"$cel": "user.roles"}}, http_method="POST"),
        tool("wide", echo, {f"field_{n}": TEXT for n in range(40)} | {"older_than": NUMBER}),
        *in_each_mode("computed", echo, body={"value": {"$cel": "args.state"}}, **post),
        tool("in_body", echo, INPUT, body={"ids": "$.input.ids"}, http_method="DELETE"),
        *in_each_mode("whole", echo, state, body={"$cel": "args"}, **post),
        tool("search", echo, INPUT),
        tool("renamed", echo, params={"q": "$.input.query"}, http_method="DELETE"),
        tool("defaulted", echo, {"ids": {"type": "array", "default": []}}, http_method="DELETE"),
    ]
    fixed = {"auth": AUTH, "overrides": {"purge": {"fixed_args": {"repo_owner": "home"}}}}
    servers = [
        *(open_api(module_remora, rest_url, it, unknown_arguments=it, **fixed) for it in MODES),
        open_api(module_remora, rest_url, "typo", overrides={"purge": {"fixed_args": {"idz": 1}}}),
    ]
    denies = [
        {"match": "send/purge", "when": "has(args.older_than) && args.older_than < 7"},
        {"match": "drop/purge", "when": "has(args.force) && args.force"},
        {"match": "drop/change", "when": 'has(args.state) && args.state == "closed"'},
    ]
    users = [user("root", allow=["*"]), user("ada", allow=["*"], deny=denies)]
    return module_remora.serve({"tools": tools, "servers": servers, "users": users})


@pytest.fixture
def client(gateway):
    return gateway.http(key=key_of("root"))


@pytest.fixture
def refusal(client, rest_url):
    """Makes a call that must fail with nothing sent, and returns its error."""

    def call(name, /, **arguments):
        before = fetch(rest_url + "/echoes").json()
        error = failure(client, name, **arguments)["error"]
        assert fetch(rest_url + "/echoes").json() == before
        return error

    return call


def fields(client, name, /, **arguments):
    body = json.loads(answer(client, name, **arguments)["body"])
    return body.get("variables", body)


@pytest.mark.parametrize("name", ["delete", "purge"])
def test_a_misspelt_filter(client, refusal, name):
    error = refusal(f"refuse__{name}", olderThan=30)
    assert "`olderThan`; did you mean `older_than`?" in error
    assert "olderThan" not in answer(client, f"drop__{name}", olderThan=30)["query"]
    assert answer(client, f"send__{name}", olderThan=30)["query"].count("olderThan=30") == 1


@pytest.mark.parametrize(
    "name",
    ["patch", "change", "mapped", "bare", "computed", "whole", "graphql", "variables", "connect"],
)
def test_a_misspelt_field(client, refusal, name):
    assert "`status`; did you mean `state`?" in refusal(f"refuse__{name}", status="closed")
    usual = fields(client, f"refuse__{name}", state="a")
    assert fields(client, f"drop__{name}", state="a", status="b") == usual
    assert fields(client, f"send__{name}", state="a", status="b") == usual | {"status": "b"}


@pytest.mark.parametrize("name", ["patch", "change"])
def test_a_misspelt_nested_field(client, refusal, name):
    rows = [{"size": 1}, {"sise": 2}]
    assert "`rows.1.sise`; did you mean `size`?" in refusal(f"refuse__{name}", rows=rows)
    assert fields(client, f"drop__{name}", rows=rows) == {"rows": [{"size": 1}, {}]}
    assert fields(client, f"send__{name}", rows=rows) == {"rows": rows}


def test_an_object_that_may_have_more_fields_keeps_them(client):
    assert fields(client, "refuse__patch", labels={"b": 1}) == {"labels": {"b": 1}}
    pet = {"kind": "cat", "lives": 9, "parent": {"lives": 1}}
    assert fields(client, "refuse__change", pet=pet) == {"pet": pet}


def test_a_name_that_is_near_none_gets_the_list_without_the_fixed_ones(refusal):
    error = refusal("refuse__purge", before=1)
    assert "`older_than`" in error and "repo_owner" not in error


def test_a_declared_argument_that_nothing_sends(gateway, client, refusal):
    assert "`status` but never sends it" in refusal("refuse__unused", status="b")
    assert fields(client, "drop__unused", status="b") == {"source": "remora"}
    assert fields(client, "send__unused", status="b") == {"source": "remora", "status": "b"}
    done = gateway.run("validate")
    assert (done.stdout + done.stderr).count("nothing sends `status`") == 1


def test_the_name_of_a_field_that_another_argument_fills(refusal):
    assert "`query`" in refusal("renamed", q="old")


def test_a_fixed_argument_that_the_operation_lacks_is_not_dropped(refusal):
    assert "`fixed_args` sets `idz`" in refusal("typo__purge")


@pytest.mark.parametrize("name", ["refuse__delete", "refuse__purge", "drop__purge"])
@pytest.mark.parametrize("given", [{"older_than": None}, {"ids": []}, {"ids": "[]"}], ids=str)
def test_an_empty_filter_does_not_widen_a_delete(refusal, name, given):
    assert f"`{next(iter(given))}` is null or empty" in refusal(name, **given)


def test_empty_values_elsewhere(client, refusal):
    assert "`query` is null" in refusal("renamed", query=None)
    assert "`other` is null" in refusal("renamed", other=[None])
    assert "`where` is null" in refusal("refuse__purge", where={"age": None})
    assert answer(client, "search", older_than=None, ids=[])["query"] == ""
    assert "`ids` is null" in refusal("in_body", ids=None)
    assert fields(client, "in_body", ids=[]) == {"ids": []}
    assert answer(client, "defaulted")["query"] == ""
    assert fields(client, "refuse__patch", ids=[]) == {"ids": []}


@pytest.mark.parametrize(
    ("field", "given"),
    [
        ("ids", {"ids": [0]}),
        ("joined", {"tags": ["all"]}),
        ("age", {"where": {"age": None}}),
        ("in_url", {"rest": [0]}),
        ("rows", {"rows": [{"ID": 1}]}),
    ],
)
def test_a_mapping_does_not_empty_the_filter_of_a_delete(client, refusal, field, given):
    assert f"`{field}` null or empty" in refusal("derived", **given)
    assert answer(client, "derived_get", **given)["method"] == "GET"


def test_a_computed_filter_may_be_absent_only_with_its_arguments_or_on_purpose(client, refusal):
    assert answer(client, "derived", ids=[0, 1], keep=True)["query"] == "in_url=&ids=1&joined="
    assert "`team` null or empty" in refusal("team")


def test_an_object_that_goes_as_json_loses_no_empty_member(client):
    assert answer(client, "renamed", query={"a": []})["query"].startswith("q=%7B%22a%22")


def test_send_does_not_lose_an_empty_filter(refusal):
    for name in ("send__delete", "send__purge"):
        assert "`labels2` is null or empty" in refusal(name, labels2=[])


def test_the_nearest_name_comes_first_among_many(refusal):
    assert "the known ones are `older_than`, " in refusal("wide", older_than_how_many=1)


@pytest.mark.parametrize(
    ("name", "argument"),
    [
        *(("purge", it) for it in ("repoOwner", "repo_owner[]", "page[size]", "api_key")),
        *(("delete", it) for it in ("api_key", "API-KEY", "api_key[0]", "access_token")),
        *(("mapped", it) for it in ("source", "Source", "value", "_method")),
        ("connect", "source"),
        ("variables", "value"),
    ],
)
def test_send_replaces_nothing_that_the_tool_sets(refusal, name, argument):
    assert "could replace" in refusal(f"send__{name}", **{argument: "mine"})


def test_fixed_arguments_and_credentials_hold(client, refusal):
    assert (
        "mine" not in answer(client, "send__purge", repo_owner="mine", REPO_OWNER="mine")["query"]
    )
    for member in ("repo_owner", "api_key"):
        assert f"`where.{member}`" in refusal("refuse__purge", where={member: "mine"})


def test_nothing_slips_past_a_condition(gateway):
    ada = gateway.http(key=key_of("ada"))
    for name in ("older_than", "olderThan", "older_than[]"):
        assert ada.start_call("send__purge", {name: 1}).is_denied()
    assert answer(ada, "send__purge", older_than=7, more=1)["query"].startswith("more=1")
    # The API would apply the default of a parameter, but not that of a PATCH's field.
    assert ada.start_call("drop__purge", {}).is_denied()
    assert "force=false" in answer(ada, "drop__purge", force=0)["query"]
    assert fields(ada, "drop__change", rows=[]) == {"rows": []}


def test_can_i_knows_what_a_call_is_refused_for(gateway):
    for name in ("tools/refuse__delete", "refuse/purge"):
        done = gateway.run("can-i", "root", name, "--args", '{"olderThan": 1}', expect=1)
        assert "did you mean `older_than`" in done.stdout
    gateway.run("can-i", "root", "drop/purge", "--args", '{"olderThan": 1}')
    gateway.run("can-i", "ada", "drop/purge", expect=1)


def test_call_tool_does_not_run_a_tool_without_its_misplaced_arguments(gateway):
    search = gateway.http("/mcp/_search", key=key_of("root"))
    failed = failure(search, "call_tool", name="refuse__delete", args={"older_than": 1})
    assert "`args`" in failed["error"] and "`arguments`" in failed["error"]


def test_the_list_tells_the_model_and_the_lockfile_does_not_change(remora, rest_url):
    remora.write({"servers": [open_api(remora, rest_url, "api")]})
    remora.run("lock")
    assert "Properties" not in (remora.folder / "remora.lock").read_text()
    client = remora.serve().http()
    assert [it["inputSchema"]["additionalProperties"] for it in client.list()] == [False, False]
    remora.reload({"servers": [open_api(remora, rest_url, "api", unknown_arguments="send")]})
    assert ["additionalProperties" in it["inputSchema"] for it in client.list()] == [False, False]


LIBRARY = {"type": "grpc", "protocol": "grpc", "service": "library.v1.Library", "method": "AddBook"}


def test_grpc(remora):
    with api("grpc") as server:
        backend = LIBRARY | {"address": server.url, "proto": [ROOT / "examples/grpc/library.proto"]}
        mapped = {"request_mapping": {"title": "$.input.name"}}
        tools = in_each_mode("bare", **backend)[:2] + in_each_mode("mapped", **backend, **mapped)
        client = remora.serve({"tools": tools}).http()
        assert "did you mean `title`" in failure(client, "refuse__bare", titel="Emma")["error"]
        assert "second time" in failure(client, "refuse__bare", book_id=1, bookId=2)["error"]
        assert answer(client, "drop__bare", titel="Emma", bookId=9)["book_id"] == "9"
        assert "`shelf`" in failure(client, "refuse__mapped", name="Emma", shelf="A")["error"]
        assert answer(client, "send__mapped", name="Emma", shelf="A")["shelf"] == "A"
        assert "shelve" in failure(client, "send__mapped", name="Emma", shelve="A")["error"]
    remora.run("can-i", "anonymous", "tools/refuse__bare", "--args", '{"titel": "a"}', expect=1)


@pytest.mark.parametrize(
    "backend",
    [
        {"url": "http://a.test", "http_method": "POST", "body": "$.input.rows"},
        {"url": "http://a.test", "http_method": "POST", "body_format": "text"},
        LIBRARY | {"address": "a.test:1"},
    ],
)
def test_send_is_an_error_where_it_has_no_place(remora, backend):
    remora.write({"tools": [tool("a", **backend) | {"unknown_arguments": "send"}]})
    assert "`send` has no place" in remora.run("validate", expect=1).stderr
