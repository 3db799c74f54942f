"""A request cannot mean one thing to a rule or a limit, and another to the server."""

import json

import pytest

from harness import LEGACY, MODERN
from harness.peers import Journal, mock
from harness.questions import ANSWERS, FORM
from harness.users import key_of, user

RULES = {
    "allow": [
        {"match": "mock/push", "when": "!has(args.force) || !args.force"},
        {"match": "mock/write", "when": 'args.target["repo"] == "chores"'},
        {"match": "mock/read", "when": 'args.repo == "chores"'},
        "mock/stop",
        "mock/resource:*",
    ],
    "deny": [
        {"match": "mock/stop", "when": "args.id == 100 || args.id in [7, 8]"},
        "mock/resource:mock://notes/My%20Diary/*",
    ],
}
PUBLIC, PRIVATE = "mock://notes/{name}", "mock://notes/My%20Diary/{day}"


@pytest.fixture(scope="module")
def served(module_remora):
    module_remora.seen = Journal(module_remora.folder / "journal")
    tools = ["push", "write", "read", "stop"]
    server = mock(journal=module_remora.seen, tools=tools, templates=[PUBLIC, PRIVATE])
    hide = ["resource:mock://notes/secret", "resource:mock://notes/Tax%20Returns/*"]
    module_remora.serve({"servers": [server | {"hide": hide}], "users": [user("ada", **RULES)]})
    module_remora.wait_for("mock")
    return module_remora


@pytest.fixture
def seen(gateway):
    return gateway.seen.from_now()


@pytest.fixture
def ada(gateway):
    return gateway.http("/mcp/mock", key=key_of("ada"))


@pytest.mark.parametrize(
    ("tool", "arguments", "allowed"),
    [
        ("push", {}, True),
        ("push", {"Force": True}, False),
        ("push", {"labels": {"Force": "a", "force": "b"}}, True),
        ("write", {"target": {"repo": "chores"}, "Repo": "unread"}, True),
        ("write", {"target": {"repo": "chores", "REPO": "taxes"}}, False),
        ("stop", {"id": 1}, True),
        ("stop", {"id": 100.0}, False),
        ("stop", {"id": 7.0}, False),
    ],
    ids=str,
)
def test_no_spelling_of_an_argument_slips_past_a_condition(ada, seen, tool, arguments, allowed):
    ada.start_call(tool, arguments).wait()
    assert seen.calls() == [tool] * allowed


@pytest.mark.parametrize("dollar", ["$", "\\u0024"])
def test_the_key_that_a_json_library_unwraps_satisfies_no_condition(ada, seen, dollar):
    wrapped = {"$serde_json::private::RawValue": '{"repo": "chores"}'}
    message = ada.envelope("tools/call", {"name": "read", "arguments": wrapped}, 9)
    refused = ada.submit(message, body=json.dumps(message).replace("$", dollar)).error()
    assert "is reserved" in refused.message
    assert seen.calls() == []


@pytest.mark.parametrize("name", ["Name", "requeststate", "InputResponses", "_Meta", "Task"])
def test_a_parameter_in_other_letter_case_is_refused(ada, seen, name):
    assert name in ada.start("tools/call", {"name": "push", name: "x"}).error().message
    assert seen.calls() == []


@pytest.mark.parametrize(
    "uri",
    [
        "mock://notes/secret",
        "mock://notes/secret?page=1",
        "mock://notes/secret/",
        "mock://notes/a//../secret",
        "mock://notes/Tax%20Returns/2025",
    ],
)
def test_a_hidden_resource_is_hidden_in_every_spelling(ada, seen, uri):
    assert ada.start("resources/read", {"uri": uri}).error()
    assert seen.events("resources/read") == []


def test_a_template_is_normalized_as_its_rule_is(ada):
    listed = ada.request("resources/templates/list")["resourceTemplates"]
    assert [template["uriTemplate"] for template in listed] == [PUBLIC]


def limited(remora, rate, revision):
    roles = [{"name": "slow", "allow": ["*"], "rate_limit": rate}]
    servers = [mock(revision=MODERN)]
    remora.serve({"servers": servers, "roles": roles, "users": [user("ada", roles=["slow"])]})
    return remora.http("/mcp/mock", revision, key=key_of("ada"), answers=ANSWERS)


def test_a_legacy_call_counts_whatever_state_it_claims(remora):
    client = limited(remora, "2/hour", LEGACY[-1])
    calls = (client.start("tools/call", {"name": "echo", "requestState": it}) for it in "abc")
    assert [call.status for call in calls] == [200, 200, 429]


def test_an_answer_is_free_once_and_counts_when_repeated(remora):
    client = limited(remora, "1/hour", MODERN)
    params = {"name": "ask", "arguments": {"rounds": [{"who": FORM}]}}
    retry = params | client.responses(client.start("tools/call", params).result())
    assert [client.start("tools/call", retry).status for _ in range(2)] == [200, 429]
