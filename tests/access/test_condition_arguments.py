"""A condition sees the arguments as the server will, and those are sent."""

import json

import pytest

from harness import fetch
from harness.apis import answer, failure
from harness.paths import PEERS
from harness.peers import SERVERS, inspect, local, mock
from harness.users import key_of, user

SDKS = ["sdk1", "sdk2"]
BIG = 2**53 + 1
DENIES = {
    "stop": f"args.id in [5, {BIG}, {2**64 - 1}u]",
    "maybe": "args.id == 5",
    "push": "has(args.force) && args.force",
    "wipe": "has(args.everything) && args.everything",
    "tag": 'args.name == "5"',
    "many": "5 in args.ids",
    "nested": "args.target.id == 5 || args.target.force",
    "eject": "args.drive.slot == 5",
    "pair": "args.both[1] == 5 || args.counts.a == 5",
    "either": "args.id == 5",
    "anything": "args.value in [5, true] || (type(args.value) == list && size(args.value) == 0)",
    "prompt:report": "args.id == 5",
}
FIVES = [5, 5.0, "5", "5.0", " 5", "5e0", "50e-1"]
SIXES = [6, 6.0, "6", "6.0", " 6", "6e0", "0.6E1"]
DENIED = [
    *((name, {"id": five}) for name in ("stop", "maybe", "either") for five in FIVES),
    *(("either", {"id": five}) for five in ("+5", "05", "0_5", "0x5", "\uff15")),
    *(("stop", {"id": id}) for id in (BIG, str(BIG), f"{BIG}.0", str(2**64 - 1))),
    *(("push", {"force": true}) for true in (True, "true", "True", 1, "1")),
    *(("anything", {"value": value}) for value in ("5", "yes", "TRUE", 1, "[]")),
    ("wipe", {}),
    ("tag", {"name": 5}),
    ("many", {"ids": [1, "5"]}),
    ("many", {"ids": '[1, "5"]'}),
    ("nested", {"target": {"id": "5", "force": False}}),
    ("nested", {"target": '{"id": "5", "force": false}'}),
    ("nested", {"target": {"id": 6}}),
    ("eject", {"drive": {"kind": "disk", "slot": "5"}}),
    ("pair", {"both": ["a", "5"], "counts": {"a": 1}}),
    ("pair", {"both": ["a", 1], "counts": {"a": "5"}}),
]
# The tool, what it is called with, and what it gets.
ALLOWED = [
    *(("stop", {"id": six}, {"id": 6}) for six in SIXES),
    *(("stop", {"id": f"{id}.0"}, {"id": id}) for id in (BIG - 1, BIG + 2, 2**64 - 2, 10**30 + 1)),
    ("stop", {"id": 6, "unlisted": 1}, {"id": 6}),
    ("maybe", {}, {"id": None}),
    ("push", {}, {"force": None}),
    ("push", {"force": 0}, {"force": False}),
    ("wipe", {"everything": "false"}, {"everything": False}),
    ("tag", {"name": 6}, {"name": "6"}),
    ("tag", {"name": "[5]"}, {"name": "[5]"}),
    ("many", {"ids": '[1, "6"]'}, {"ids": [1, 6]}),
    # No condition reads `state`, so its default is not sent as if it had been given.
    ("nested", {"target": '{"id": "6", "force": 0}'}, {"target": {"id": 6, "force": False}}),
    ("eject", {"drive": {"kind": "tape", "slot": 6}}, {"drive": {"kind": "tape", "slot": "6"}}),
    ("either", {"id": "6"}, {"id": "6"}),
    ("either", {"id": "five"}, {"id": "five"}),
    ("anything", {"value": "no"}, {"value": "no"}),
]


def with_schema(name, properties, **more):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties, **more}}


def doubling():
    links = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(50)}
    return with_schema("doubling", {"id": {"$ref": "#/$defs/0"}}, **{"$defs": links | {"50": {}}})


@pytest.fixture(scope="module")
def served(module_remora, rest_url):
    number = {"id": {"type": "integer"}}
    tools = [
        with_schema("typed", number | {"limit": {"type": "integer", "default": 9}}),
        with_schema("closed", number | {"owner": {}, "older_than": {}}, additionalProperties=False),
        with_schema("odd_pattern", number | {"name": {"pattern": "(?<"}}),
        with_schema("remote", {"id": {"$ref": rest_url + "/echo/schema.json"}}),
        with_schema("circle", {"id": {"$ref": "#/properties/id"}}),
        with_schema("dangling", {"id": {"$ref": "#/components/schemas/Id"}}),
        with_schema("dialect", number, **{"$schema": rest_url + "/echo/dialect.json"}),
        with_schema("one_of", {"id": {"oneOf": [{"type": "number"}, {"type": "integer"}]}}),
        doubling(),
        "open",
        "inner",
        "except",
    ]
    fixed = {"overrides": {"closed": {"fixed_args": {"owner": "home"}}}}
    servers = [
        *(local(sdk, [SERVERS[sdk][0], PEERS / "sdk_typed_server.py", sdk]) for sdk in SDKS),
        mock(tools=tools) | fixed,
    ]
    denies = [{"match": f"sdk*/{name}", "when": when} for name, when in DENIES.items()]
    denies += [
        {"match": "mock/typed", "when": "args.limit > 9"},
        {"match": "mock/*", "when": "args.id == 5"},
    ]
    users = [
        user("ada", allow=["*"], deny=denies),
        user("root", allow=["*"]),
        user("deep", allow=[{"match": "mock/inner", "when": "args.target.user_id == 5"}]),
        user("picky", allow=[{"match": "mock/except", "when": "args.id != 5"}]),
    ]
    return module_remora.serve({"servers": servers, "users": users})


def client_of(gateway, name, server):
    gateway.wait_for(server)
    return gateway.http(f"/mcp/{server}", key=key_of(name))


def is_denied(call):
    return call.is_denied()


@pytest.mark.parametrize("sdk", SDKS)
def test_no_form_of_a_denied_value_reaches_a_python_server(gateway, sdk):
    ada = client_of(gateway, "ada", sdk)
    assert [case for case in DENIED if not is_denied(ada.start_call(*case))] == []


@pytest.mark.parametrize("sdk", SDKS)
def test_other_values_arrive_converted(gateway, sdk):
    ada = client_of(gateway, "ada", sdk)
    for name, arguments, expected in ALLOWED:
        assert answer(ada, name, **arguments) == expected, (name, arguments)


@pytest.mark.parametrize("sdk", SDKS)
def test_a_prompts_text_does_not_pass_a_deny_of_its_number(gateway, sdk):
    ada = client_of(gateway, "ada", sdk)
    assert is_denied(ada.start("prompts/get", {"name": "report", "arguments": {"id": "5"}}))
    assert ada.request("prompts/get", {"name": "report", "arguments": {"id": "6"}})["messages"]


@pytest.mark.parametrize(
    ("name", "arguments", "complaint"),
    [
        ("stop", {"id": "+5"}, '`id` is not of type "integer"'),
        ("maybe", {"id": "0_5"}, '`id` is not of type "integer"'),
        ("push", {"force": "yes"}, '`force` is not of type "boolean"'),
        ("wipe", {"everything": None}, '`everything` is not of type "boolean"'),
        ("nested", {"target": {"id": "05"}}, '`target.id` is not of type "integer"'),
    ],
)
def test_what_does_not_fit_is_refused_by_name(gateway, name, arguments, complaint):
    assert complaint in failure(client_of(gateway, "ada", "sdk2"), name, **arguments)["error"]


def test_what_the_condition_saw_is_sent_and_other_calls_keep_their_bytes(gateway):
    ada, root = client_of(gateway, "ada", "mock"), client_of(gateway, "root", "mock")
    assert inspect(ada, "typed", id="6")["arguments"] == {"id": 6, "limit": 9}
    assert '{"id": "6", "limit": 1.0}' in inspect(root, "typed", id="6", limit=1.0)["raw"]
    assert inspect(root, "closed", olderThan=1)["arguments"] == {"olderThan": 1, "owner": "home"}


def test_a_closed_schema_names_the_nearest_argument_but_no_fixed_one(gateway):
    ada = client_of(gateway, "ada", "mock")
    assert "did you mean `older_than`" in failure(ada, "closed", id=6, olderThan=1)["error"]
    assert "owner" not in failure(ada, "closed", id=6, ownr=1)["error"]
    assert inspect(ada, "closed", id=6)["arguments"] == {"id": 6, "owner": "home"}


def test_bad_arguments_do_not_reveal_a_tool(gateway):
    call = client_of(gateway, "picky", "mock").start_call("typed", {"id": "x"})
    assert call.error().message == "Unknown tool: typed"


def test_an_open_type_is_safe_in_a_deny_and_in_an_allow(gateway):
    for name, tool in (("ada", "open"), ("picky", "except")):
        client = client_of(gateway, name, "mock")
        assert is_denied(client.start_call(tool, {"id": "5"}))
        assert is_denied(client.start_call(tool, {"id": 6, "i_d[]": 5}))
        assert inspect(client, tool, id="6")["arguments"] == {"id": "6"}


def test_a_lookalike_counts_only_in_an_argument_that_the_condition_reads(gateway):
    deep = client_of(gateway, "deep", "mock")
    assert inspect(deep, "inner", target={"user_id": 5}, payload={"userId": 6})
    assert is_denied(deep.start_call("inner", {"target": {"user_id": 5, "userId": 6}}))


def test_what_cannot_be_checked_is_left_to_the_server(gateway, rest_url):
    ada = client_of(gateway, "ada", "mock")
    before = fetch(rest_url + "/echoes").json()
    for name in ("remote", "circle", "doubling", "dangling", "dialect", "one_of"):
        assert inspect(ada, name, id=6)["arguments"] == {"id": 6}, name
        assert is_denied(ada.start_call(name, {"id": "5"})), name
    assert fetch(rest_url + "/echoes").json() == before
    assert inspect(ada, "odd_pattern", id="6", name="x")["arguments"] == {"id": 6, "name": "x"}


def test_can_i_test_and_a_dry_run_agree_with_a_call(remora):
    schema = {"id": {"type": "integer"}, "force": {"type": "boolean", "default": True}}
    rule = {"match": "mock/stop", "when": "args.id < 5 && !args.force"}
    cases = [
        ({"id": "4", "force": "false"}, True),
        ({"id": "5", "force": False}, False),
        ({"id": 4}, False),
        ({"id": 4.5, "force": False}, False),
    ]
    tests = [
        {"user": "ada", "call": "mock/stop", "args": args, "expect": "allow" if ok else "deny"}
        for args, ok in cases
    ]
    servers = [mock(tools=[with_schema("stop", schema)])]
    remora.write({"servers": servers, "users": [user("ada", allow=[rule])], "tests": tests})
    remora.run("lock")
    remora.run("test")
    for arguments, is_allowed in cases:
        flags, status = ["--args", json.dumps(arguments)], int(not is_allowed)
        remora.run("can-i", "ada", "mock/stop", *flags, expect=status)
        remora.run("call", "mock__stop", "--user", "ada", *flags, expect=status)
        shown = remora.run(
            "call", "mock__stop", "--user", "ada", "--dry-run", *flags, expect=status
        )
        assert ('{"id":4,"force":false}' in shown.stdout) == is_allowed


def test_a_question_may_leave_out_what_a_choice_requires(remora):
    target = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id", "x"]}
    tool = with_schema(
        "stop",
        {"target": {"anyOf": [target, {"type": "null"}]}},
        anyOf=[{"required": ["a"]}, {"required": ["b"]}],
        minProperties=2,
    )
    ada = user("ada", allow=[{"match": "mock/stop", "when": "args.target.id != 5"}])
    remora.write({"servers": [mock(tools=[tool])], "users": [ada]})
    remora.run("lock")
    for id, status in [("4", 0), ("5", 1), ("x", 1)]:
        arguments = json.dumps({"target": {"id": id}})
        remora.run("can-i", "ada", "mock/stop", "--args", arguments, expect=status)
