"""JSON of many small values does not become many times its size in memory."""

import json

import pytest

from harness import LEGACY, MODERN, fetch, text
from harness.apis import failure
from harness.memory import MIB, growing_by_less_than
from harness.peers import mock
from harness.users import key_of, user

TOKEN = "Pl4nted-token-0123456789"
HIDDEN = "[hidden by Remora]"
ZEROS = [0] * 1_000_000
MEMBERS = dict.fromkeys(map(str, range(400_000)), 0)
TOO_MANY = "more than 100000 values"


def compact(value):
    return json.dumps(value, separators=(",", ":"))


@pytest.fixture
def gateway(remora):
    """A new one for each test, since memory that was freed earlier would hide a peak."""
    header = {"region": {"type": "string", "x-mcp-header": "Region"}}
    tools = ["reply", "ask", {"name": "inspect", "inputSchema": {"properties": header}}]
    users = [
        user("free", allow=["*"]),
        user("ruled", allow=[{"match": "*", "when": "!has(args.force)"}]),
    ]
    server = mock(tools=tools, revision=MODERN) | {"env": {"TOKEN": "${TOKEN}"}}
    remora.serve({"servers": [server], "users": users}, env={"TOKEN": TOKEN})
    remora.wait_for("mock")
    return remora


def connect(gateway, name="free", revision=LEGACY[-1], **options):
    return gateway.http("/mcp/mock", revision, key=key_of(name), **options)


def refusal(gateway, message):
    headers = {"Content-Type": "application/json", "Accept": "application/json"}
    response = fetch(gateway.url + "/mcp", compact(message), headers=headers, key=key_of("free"))
    return response.json()["error"]["message"]


def request(method="ping", **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


REFUSED = {
    "batch": (ZEROS * 2, "1 to 100 messages"),
    "envelope": (request() | MEMBERS, "more than 256 members"),
    "params": (request(**MEMBERS), "more than 256 members"),
    "meta": (request(_meta=MEMBERS), "more than 256 members"),
    "id": (request() | {"id": "x" * MIB}, "at most 1024 bytes"),
    "method": (request("x" * MIB), "longer than 1024 bytes"),
    "key": (request(**{"x" * MIB: 0}), "longer than 64 KiB"),
    "name": (request("tools/call", name="x" * MIB), "longer than 16 KiB"),
    "uri": (request("resources/subscribe", uri="/" * 2 * MIB), "longer than 16 KiB"),
    "ref": (
        request("completion/complete", ref={"type": "ref/resource", "uri": "/" * 2 * MIB}),
        "longer than 16 KiB",
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_message_past_a_limit_is_refused_with_that_limit(gateway, case):
    message, limit = REFUSED[case]
    with growing_by_less_than(gateway, 30 * MIB):
        assert limit in refusal(gateway, message)


def test_a_condition_counts_values_and_not_bytes(gateway):
    client = connect(gateway, "ruled")
    with growing_by_less_than(gateway, 40 * MIB):
        assert TOO_MANY in client.start_call("inspect", {"rows": ZEROS}).error().message
    rows = "row, " * 200_000
    assert json.loads(client.ask("inspect", rows=rows))["arguments"] == {"rows": rows}


def test_arguments_that_nothing_reads_pass_however_many_they_are(gateway):
    arguments = dict.fromkeys(map(str, range(100_001)), 0) | {"region": "north"}
    client = connect(gateway, revision=MODERN, headers={"Mcp-Param-Region": "north"})
    assert json.loads(client.ask("inspect", **arguments))["arguments"] == arguments
    marked = arguments | {"last": HIDDEN}
    assert "was not sent" in failure(client, "inspect", **marked)["error"]


def test_a_question_is_asked_without_taking_the_arguments_apart(gateway):
    client = connect(gateway, revision=MODERN, answers={"roots/list": {"roots": []}})
    asking = {"resultType": "input_required", "requestState": "again"}
    arguments = {"result": asking, "notes": [], "error": None}
    call = client.envelope("tools/call", {"name": "reply", "arguments": arguments})
    # The mock takes no other arguments, and of two equal keys it reads the last.
    body = compact(call).replace('"notes":[]', f'"notes":{compact(ZEROS)},"notes":[]')
    with growing_by_less_than(gateway, 40 * MIB):
        assert client.submit(call, body=body).result()["resultType"] == "input_required"


def test_a_new_condition_ends_a_running_call_that_it_cannot_read(remora, gate):
    def config(rule):
        return {"servers": [mock()], "users": [user("ada", allow=[rule])]}

    client = remora.serve(config("*")).http("/mcp/mock", key=key_of("ada"))
    call = gate.hold(client, text=ZEROS)
    with growing_by_less_than(remora, 40 * MIB):
        remora.reload(config({"match": "*", "when": "size(args.text) > 0"}))
        assert call.error()


def test_a_long_string_is_not_copied_to_learn_that_it_is_no_number(gateway):
    client = gateway.http("/mcp/_search", key=key_of("free"))
    arguments = {"query": "inspect", "limit": "\x7f" * 6 * MIB}
    call = client.envelope("tools/call", {"name": "search_tools", "arguments": arguments})
    with growing_by_less_than(gateway, 30 * MIB):
        result = client.submit(call, body=json.dumps(call, ensure_ascii=False)).result()
    assert "needs a `limit`" in text(result)


def test_an_answer_with_too_many_members_fails_its_call(gateway):
    result = {"content": []} | dict.fromkeys(map(str, range(256)), 0)
    assert "more than 256 members" in failure(connect(gateway), "reply", result=result)["error"]


def test_a_credential_is_hidden_among_any_number_of_values(gateway):
    block = {"type": "text", "text": TOKEN} | dict.fromkeys(map(str, range(100_001)), 0)
    keys = {f"{TOKEN}{number}": 0 for number in range(50_000)}
    nested = {"type": "text", "text": TOKEN}
    for _ in range(60):
        nested = {"type": "text", "text": "", "content": [nested]}
    result = {"content": [block, nested], "structuredContent": keys}
    hidden = connect(gateway).call("reply", {"result": compact(result)})
    assert TOKEN not in json.dumps(hidden)
    assert hidden["content"] == json.loads(compact(result).replace(TOKEN, HIDDEN))["content"]
    assert len(hidden["structuredContent"]) == len(keys)


def test_escapes_within_escapes_are_searched_in_one_copy(gateway):
    nested = "\\u005c" + "u005c" * 12 + "x" * 4 * MIB
    client = connect(gateway)
    with growing_by_less_than(gateway, 30 * MIB):
        error = failure(client, "inspect", text=nested + HIDDEN)["error"]
    assert "was not sent" in error


def test_splitting_a_message_for_an_old_client_does_not_repeat_what_is_large(remora):
    block = {"type": "text", "text": "hello"}
    message = {"role": "assistant", "content": [block] * 200, "_meta": {"large": "x" * MIB}}
    question = {"method": "sampling/createMessage", "params": {"messages": [message]}}
    question["params"]["maxTokens"] = 1
    sampled = {"role": "assistant", "content": block, "model": "m"}
    remora.serve({"servers": [mock(revision=MODERN)]})
    client = remora.http("/mcp/mock", LEGACY[1], answers={question["method"]: sampled})
    assert "hello" in text(client.call("ask", {"rounds": [{"q": question}]}))
    first, *others = client.questions[0]["params"]["messages"]
    assert first == message | {"content": block}
    assert others == [{"role": "assistant", "content": block}] * 199


def test_a_server_cannot_ask_any_number_of_questions_at_once(gateway):
    client = connect(gateway, answers={"roots/list": {"roots": []}})
    questions = {str(number): {"method": "roots/list"} for number in range(257)}
    assert "more than 256 members" in failure(client, "ask", rounds=[questions])["error"]


def test_a_search_reads_the_start_of_a_query_and_of_a_description(remora):
    words = " ".join(f"w{number}" for number in range(6000))
    tool = {"name": "wordy", "description": f"first {words} last", "inputSchema": {}}
    client = remora.serve({"servers": [mock(tools=[tool])]}).http("/mcp/_search")

    def found(query):
        return len(client.call("search_tools", {"query": query})["structuredContent"]["tools"])

    assert [found("first"), found("last"), found(" " * MIB + "first")] == [1, 0, 0]
