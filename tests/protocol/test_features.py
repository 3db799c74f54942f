"""Each part of the protocol, from every revision to a real server of each era."""

import json

import pytest

from harness import LEGACY, META, MODERN, REVISIONS, eventually, text
from harness.peers import SERVERS, local, remote
from harness.questions import FORM, SAMPLE, answers_to

UPSTREAMS = ["legacy-stdio", "legacy-http", "legacy-sse", "modern-stdio", "modern-http"]
WAYS = [("sse", LEGACY[0]), *(("http", revision) for revision in REVISIONS)]
TODAY = "notes://today"


@pytest.fixture(scope="module")
def served(module_remora, sdk_urls):
    servers = [
        local("legacy-stdio", [*SERVERS["sdk1"], "stdio"]),
        remote("legacy-http", sdk_urls["sdk1"] + "/mcp"),
        remote("legacy-sse", sdk_urls["sdk1"] + "/sse"),
        local("modern-stdio", [*SERVERS["sdk2"], "stdio"]),
        remote("modern-http", sdk_urls["sdk2"] + "/mcp") | {"protocol_version": MODERN},
    ]
    module_remora.serve({"servers": servers})
    for name in UPSTREAMS:
        module_remora.wait_for(name)
    return module_remora


@pytest.fixture(params=UPSTREAMS)
def upstream(request):
    return request.param


@pytest.fixture(params=WAYS, ids="-".join)
def client(request, gateway, upstream):
    transport, revision = request.param
    questions = [SAMPLE, FORM] if revision >= "2025-06-18" else [SAMPLE]
    return gateway.connect(transport, revision, upstream, answers=answers_to(*questions))


def test_the_server_is_described(client):
    about = client.describe()
    assert about["instructions"] == "Keeps notes."
    assert {"tools", "prompts", "resources"} <= about["capabilities"].keys()
    assert "tasks" not in str(about["capabilities"])


def test_tools_are_listed_and_called(client):
    tools = {tool["name"]: tool for tool in client.list()}
    assert tools["add"]["inputSchema"]["required"] == ["a", "b"]
    result = client.call("add", {"a": 2, "b": 3})
    assert json.loads(text(result)) == {"total": 5}
    if client.revision >= "2025-06-18":
        assert result["structuredContent"] == {"total": 5}
        assert tools["add"]["outputSchema"]["required"] == ["total"]
    failure = client.call("fail")
    assert failure["isError"]
    assert "out of paper" in text(failure)


def test_prompts_are_listed_filled_and_completed(client):
    assert client.names("prompts") == ["welcome"]
    prompt = client.request("prompts/get", {"name": "welcome", "arguments": {"name": "Ada"}})
    assert prompt["messages"][0]["content"]["text"] == "Welcome Ada"
    for ref, argument in [
        ({"type": "ref/prompt", "name": "welcome"}, "name"),
        ({"type": "ref/resource", "uri": "notes://page/{number}"}, "number"),
    ]:
        params = {"ref": ref, "argument": {"name": argument, "value": "A"}}
        assert client.request("completion/complete", params)["completion"]["values"] == ["Ada"]


def test_resources_and_templates_are_listed_and_read(client):
    assert [resource["uri"] for resource in client.list("resources")] == [TODAY]
    [template] = client.list("resources/templates")
    assert template["uriTemplate"] == "notes://page/{number}"
    for uri, expected in [(TODAY, "Water the plants"), ("notes://page/7", "Page 7")]:
        [contents] = client.request("resources/read", {"uri": uri})["contents"]
        assert (contents["uri"], contents["text"]) == (uri, expected)


def test_progress_arrives_before_the_result_under_the_callers_token(client):
    client.call("count")
    assert client.notes("progress") == []
    client.call("count", progress="mine")
    progress = [(note["progressToken"], note["progress"]) for note in client.notes("progress")]
    assert progress == [("mine", 1), ("mine", 2), ("mine", 3)]


def test_logs_arrive_from_the_chosen_level_up(client):
    client.set_log_level("warning")
    client.call("chatter")
    assert [note["data"] for note in client.notes("message")] == ["loud"]
    client.set_log_level("debug")
    client.call("chatter")
    assert [note["data"] for note in client.notes("message")] == ["loud", "quiet", "loud"]


def test_the_servers_questions_are_answered(client):
    assert client.ask("summarize") == "Plants"
    assert client.questions[0]["params"]["messages"] == SAMPLE["params"]["messages"]
    if client.revision >= "2025-06-18":
        assert client.ask("greet") == "Hello, Ada"
        assert client.questions[1]["params"]["message"] == "Who is there?"


def test_a_new_tool_is_announced_and_then_listed(client, request):
    stream = client.listen()
    name = "new-" + request.node.callspec.id
    client.ask("grow", name=name)
    note = eventually(lambda: client.notes("tools/list_changed"))[0]
    if client.modern:
        assert note["_meta"][META + "subscriptionId"] == stream.id
    eventually(lambda: name in client.names())
    assert client.ask(name, text="fresh") == "fresh"


def test_a_subscriber_hears_of_updates(client):
    client.listen(TODAY)

    def updates():
        client.ask("touch")
        return client.notes("resources/updated")

    assert eventually(updates)[0]["uri"] == TODAY
