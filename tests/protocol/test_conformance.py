"""What the protocol's conformance suite requires of a server, asked of Remora at /mcp/{server}.

The upstream has the habits of that suite's reference server: both eras on one address, with
different features in each; results with no `resultType`; subscription ids turned into text; and
streams sent as lines of JSON.

The suite's checks of headers and statuses are in serving/test_http.py.
"""

import json
import re

import pytest

from harness import ERAS, LEGACY, META, MODERN, REVISIONS, eventually, schemas, text
from harness.paths import USES_SCHEMAS
from harness.peers import RemoteMock, inspect
from harness.questions import ANSWERS, FORM, ROOTS, SAMPLE, accept

TOOLS = [
    {"name": name, "description": f"The {name} tool.", "inputSchema": {"type": "object"}}
    for name in ("echo", "inspect", "reply", "count", "ask")
]
RESOURCES = ["mock://notes/a", "mock://notes/b.bin"]
BLOCKS = [
    {"type": "text", "text": "A fish"},
    {"type": "image", "data": "AAEC", "mimeType": "image/png"},
    {"type": "audio", "data": "AAEC", "mimeType": "audio/wav"},
    {"type": "resource", "resource": {"uri": "mock://x", "mimeType": "text/plain", "text": "x"}},
]
CHOICES = [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]
FIELDS = {
    "town": {"type": "string", "default": "Bergen"},
    "guests": {"type": "integer", "default": 2},
    "budget": {"type": "number", "default": 80.5},
    "pets": {"type": "boolean", "default": True},
    "floor": {"type": "string", "enum": ["low", "high"], "default": "low"},
    "view": {"type": "string", "enum": ["n", "s"], "enumNames": ["North", "South"]},
    "bed": {"type": "string", "oneOf": CHOICES},
    "meals": {"type": "array", "items": {"type": "string", "enum": ["lunch", "dinner"]}},
    "towels": {"type": "array", "minItems": 1, "items": {"anyOf": CHOICES}},
}
FEW = {"tools": {"listChanged": True}, "prompts": {"listChanged": True}, "resources": {}}
HABITS = {"revision": MODERN, "capabilities": FEW, "thorough": False, "framing": "lines"}
STATELESS = {"name": "ask", "arguments": {"rounds": [{"who": FORM}], "stateless": True}}


@pytest.fixture(scope="module")
def served(module_remora):
    offer = {"tools": TOOLS, "resources": RESOURCES}
    with RemoteMock(**offer) as twin, RemoteMock(legacy_twin=twin, **HABITS, **offer) as upstream:
        module_remora.serve({"servers": [upstream.entry()]}).wait_for("mock")
        yield module_remora


@pytest.fixture
def legacy(gateway):
    return gateway.http("/mcp/mock", LEGACY[-1], answers=ANSWERS)


@pytest.fixture
def modern(gateway):
    return gateway.http("/mcp/mock", answers=ANSWERS)


@pytest.fixture(params=ERAS)
def client(request, gateway):
    return gateway.http("/mcp/mock", request.param, answers=ANSWERS)


def logs(*words):
    return [("notifications/message", {"level": "info", "data": word}) for word in words]


@pytest.mark.skipif(
    not USES_SCHEMAS,
    reason="no message is checked against the MCP schemas; set REMORA_MCP_SCHEMAS to their folder",
)
@pytest.mark.parametrize("revision", REVISIONS)
def test_the_harness_would_notice_a_message_that_breaks_its_schema(revision):
    def faults(content):
        result = {"resultType": "complete", "content": content}
        return schemas.faults(revision, {"jsonrpc": "2.0", "id": 1, "result": result}, "tools/call")

    assert not faults(BLOCKS[:1])
    assert faults("A fish")


def test_what_is_advertised_is_served(client):
    assert {"tools", "prompts", "resources"} <= client.describe()["capabilities"].keys()
    assert client.list() == TOOLS
    assert client.names("prompts") == ["hello"]
    assert [resource["uri"] for resource in client.list("resources")] == RESOURCES


def test_what_is_served_is_advertised(remora, remote_mock):
    client = remora.serve({"servers": [remote_mock(capabilities={"tools": {}}).entry()]}).http(
        "/mcp/mock"
    )
    advertised = client.describe()["capabilities"]
    for kind in ("tools", "prompts"):
        error = client.start(f"{kind}/list").wait().reply.get("error", {})
        assert (kind in advertised) == (error.get("code") != -32601)


def test_every_kind_of_content_and_a_failure_are_delivered(client):
    assert client.call("reply", {"result": {"content": BLOCKS}})["content"] == BLOCKS
    assert client.call("reply", {"result": {"content": BLOCKS[:1], "isError": True}})["isError"]
    for block in BLOCKS:
        params = {"name": "hello", "arguments": {"content": json.dumps(block)}}
        assert client.request("prompts/get", params)["messages"][0]["content"] == block


def test_arguments_may_be_left_out(client):
    assert text(client.request("tools/call", {"name": "reply"})) == "replied"
    assert client.request("prompts/get", {"name": "hello"})["messages"]


def test_text_binary_and_templated_resources_are_read(client):
    def read(uri):
        return client.request("resources/read", {"uri": uri})["contents"][0]

    assert read(RESOURCES[0])["text"] == f"contents of {RESOURCES[0]}"
    assert read(RESOURCES[1])["blob"] == "AAEC"
    assert "123" in read("mock://pages/123")["text"]


def test_a_resource_that_does_not_exist_is_an_error_that_names_it(modern):
    error = modern.start("resources/read", {"uri": "mock://missing"}).error()
    assert (error.code, error.data["uri"]) == (-32602, "mock://missing")


def test_completion_works_although_the_server_does_not_declare_it(client):
    params = {
        "ref": {"type": "ref/prompt", "name": "hello"},
        "argument": {"name": "a", "value": ""},
    }
    assert client.request("completion/complete", params)["completion"]["values"] == ["hello"]


def test_progress_may_start_at_zero(client):
    client.call("count", {"steps": [0, 50, 100]}, progress="token")
    assert [note["progress"] for note in client.notes("progress")] == [0, 50, 100]


def test_requests_run_side_by_side(client):
    calls = [client.start("tools/list") for _ in range(3)]
    assert [(call.status, call.result()["tools"]) for call in calls] == [(200, TOOLS)] * 3


def test_a_client_is_served_by_the_servers_own_side_for_its_era(legacy, modern):
    assert inspect(legacy)["session"]
    assert inspect(modern)["meta"][META + "protocolVersion"] == MODERN


def test_a_session_id_is_visible_ascii_and_a_version_header_may_come_early(gateway):
    client = gateway.http("/mcp/mock", LEGACY[-1], headers={"MCP-Protocol-Version": LEGACY[-1]})
    assert re.fullmatch("[!-~]+", client.session)


def test_a_legacy_client_can_subscribe_and_unsubscribe(legacy):
    for method in ("resources/subscribe", "resources/unsubscribe"):
        assert legacy.request(method, {"uri": RESOURCES[0]}) == {}


def test_a_legacy_client_gets_every_log_of_its_call(legacy):
    legacy.set_log_level("debug")
    legacy.call("reply", {"notes": logs("one", "two", "three")})
    assert [note["data"] for note in legacy.notes("message")] == ["one", "two", "three"]


def test_a_form_keeps_its_defaults_and_every_style_of_choice(client):
    params = {"message": "Book", "requestedSchema": {"type": "object", "properties": FIELDS}}
    client.call("ask", {"rounds": [{"form": FORM | {"params": params}}, {"gist": SAMPLE}]})
    assert [question["params"] for question in client.questions] == [params, SAMPLE["params"]]


def test_a_modern_client_gets_no_log_that_it_did_not_ask_for_and_no_stray_progress(modern):
    stray = ("notifications/progress", {"progressToken": "not-yours", "value": 50})
    call = modern.start_call("reply", {"notes": [*logs("unasked"), stray]})
    assert text(call.result()) == "replied"
    assert call.messages == [call.reply]


def test_a_missing_capability_is_a_400_that_names_it(gateway):
    client = gateway.http("/mcp/mock")
    assert "sampling" not in inspect(client)["capabilities"]
    error = {
        "code": -32021,
        "message": "Needs it",
        "data": {"requiredCapabilities": {"sampling": {}}},
    }
    call = client.start_call("reply", {"error": error})
    assert (call.status, call.reply["error"]) == (400, error)


def test_the_server_learns_the_capabilities_of_each_request(gateway):
    client = gateway.http("/mcp/mock", capabilities={"sampling": {}})
    assert inspect(client)["capabilities"] == {"sampling": {}}


@pytest.mark.parametrize(("wanted", "other"), [("tools", "prompts"), ("prompts", "tools")])
def test_a_listener_hears_just_what_it_asked_for_under_its_own_id(
    remora, remote_mock, wanted, other
):
    modern = remora.serve({"servers": [remote_mock(**HABITS).entry()]}).http("/mcp/mock")
    modern.describe()
    stream = modern.start("subscriptions/listen", {"notifications": {f"{wanted}ListChanged": True}})
    eventually(lambda: stream.messages)
    assert stream.messages[0]["params"]["notifications"] == {f"{wanted}ListChanged": True}
    for kind in (other, wanted):
        modern.ask("announce", method=f"{kind}/list_changed", **{kind: ["announce"]})
        eventually(lambda kind=kind: modern.names(kind) == ["announce"])
    eventually(lambda: stream.messages[1:])
    assert [message["method"] for message in stream.messages] == [
        "notifications/subscriptions/acknowledged",
        f"notifications/{wanted}/list_changed",
    ]
    for message in stream.messages:
        assert message["params"]["_meta"][META + "subscriptionId"] == stream.id


def test_questions_keep_their_names_and_each_round_has_new_state(modern):
    rounds = [{"who": FORM, "gist": SAMPLE, "where": ROOTS}, {"again": FORM}]
    params = {"name": "ask", "arguments": {"rounds": rounds}}
    first = modern.start("tools/call", params).result()
    second = modern.start("tools/call", params | modern.responses(first)).result()
    assert [first["inputRequests"], second["inputRequests"]] == rounds
    assert first["requestState"] != second["requestState"]
    last = modern.start("tools/call", params | modern.responses(second)).result()
    assert last["resultType"] == "complete"
    assert json.loads(text(last))["where"] == {"roots": []}


def test_answers_need_no_state_and_extra_ones_are_ignored(modern):
    responses = {"who": accept("Ada"), "unasked": accept("Bob")}
    result = modern.start("tools/call", STATELESS | {"inputResponses": responses}).result()
    assert json.loads(text(result))["who"] == accept("Ada")


def test_an_answer_to_the_wrong_question_gets_the_question_again(modern):
    responses = {"unasked": accept("Bob")}
    result = modern.start("tools/call", STATELESS | {"inputResponses": responses}).result()
    assert list(result["inputRequests"]) == ["who"]


@pytest.mark.parametrize("responses", [{"who": 12345}, None], ids=str)
def test_a_malformed_answer_never_completes_a_call(modern, responses):
    reply = modern.start("tools/call", STATELESS | {"inputResponses": responses}).wait().reply
    assert "error" in reply or reply["result"]["resultType"] == "input_required"
