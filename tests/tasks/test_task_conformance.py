"""What the conformance suite asks of a server with the extension Tasks, with rmcp's behind Remora.

One of its scenarios is left out on purpose. It wants -32021 for a tool that needs a task, from a
client without the extension, and Remora polls for such a client instead.
"""

import json
import subprocess
from datetime import datetime

import pytest

from harness import LEGACY, META, Service, text
from harness.peers import RMCP, mock, remote
from harness.questions import ANSWERS, accept
from harness.tasks import JOBS, TASKS, WITH_TASKS, follow, get, is_unknown, notified, start, until

LONG = 600_000
METHODS = ["tasks/get", "tasks/update", "tasks/cancel"]


@pytest.fixture(scope="module")
def served(module_remora):
    with Service([RMCP, "jobs-http"]) as server:
        servers = [JOBS, remote("far", f"{server.url}/mcp"), mock("plain")]
        module_remora.serve({"servers": servers})
        for entry in servers:
            module_remora.wait_for(entry["name"])
        yield module_remora


@pytest.fixture(params=["jobs", "far"])
def client(request, gateway):
    return gateway.http(f"/mcp/{request.param}", capabilities=WITH_TASKS, answers=ANSWERS)


def payload(result):
    return {key: value for key, value in result.items() if key != "_meta"}


def test_the_extension_is_declared_where_a_server_has_it_and_only_to_modern_clients(gateway):
    for path in ("/mcp", "/mcp/jobs", "/mcp/_search"):
        capabilities = gateway.http(path).describe()["capabilities"]
        assert capabilities["extensions"] == {TASKS: {}} and "tasks" not in capabilities
    for client in (gateway.http("/mcp/plain"), gateway.http("/mcp", LEGACY[-1])):
        assert "tasks" not in json.dumps(client.describe()["capabilities"])


@pytest.mark.parametrize("method", [*METHODS, "subscriptions/listen"])
def test_a_client_without_the_extension_is_told_what_it_lacks(gateway, method):
    params = {"taskId": "any", "inputResponses": {}, "notifications": {"taskIds": ["any"]}}
    call = gateway.http("/mcp/jobs").start(method, params)
    assert (call.error().code, call.status) == (-32021, 400)
    assert call.error().data == {"requiredCapabilities": {"extensions": {TASKS: {}}}}


def test_the_extension_holds_for_one_request(gateway):
    client = gateway.http("/mcp/jobs")
    declaring = {"name": "work", "_meta": {META + "clientCapabilities": WITH_TASKS}}
    assert client.request("tools/call", declaring)["resultType"] == "task"
    result = client.call("work")
    assert (result["resultType"], text(result)) == ("complete", "worked")
    assert not {"taskId", "task"} & result.keys()


def test_a_legacy_client_cannot_declare_it_nor_ask_for_a_task(gateway):
    client = gateway.http("/mcp/jobs", LEGACY[-1], capabilities=WITH_TASKS | {"tasks": {}})
    assert text(client.request("tools/call", {"name": "work", "task": {"ttl": 9}})) == "worked"
    for method in [*METHODS, "tasks/result", "tasks/list"]:
        assert client.start(method, {"taskId": "any"}).error().code == -32601


def test_the_methods_and_the_parameter_of_2025_are_gone(client):
    for method in ("tasks/result", "tasks/list"):
        assert client.start(method, {"taskId": "any"}).error().code == -32601
    result = client.request("tools/call", {"name": "greet", "task": {"ttl": 60_000}})
    assert (result["resultType"], text(result)) == ("complete", "Hello")
    assert "taskId" not in result


def test_a_new_task_is_flat_has_the_new_field_names_and_can_be_read_at_once(client):
    created = client.call("work", {"millis": LONG})
    now = get(client, created["taskId"])
    assert (created["resultType"], now["resultType"]) == ("task", "complete")
    for task in (created, now):
        assert (task["taskId"], task["status"]) == (created["taskId"], "working")
        assert (task["ttlMs"], task["pollIntervalMs"]) == (300_000, 100)
        created_at, updated_at = (task[key] for key in ("createdAt", "lastUpdatedAt"))
        assert datetime.fromisoformat(created_at) <= datetime.fromisoformat(updated_at)
        assert not {"task", "ttl", "pollInterval", "requestState", "result", "error"} & task.keys()


def test_a_completed_task_holds_its_result_each_time_that_it_is_read(client):
    id = start(client, "work")
    task = until(client, id, "completed")
    assert text(task["result"]) == "worked"
    assert "related-task" not in json.dumps(task) and "requestState" not in task
    assert get(client, id) == task


def test_a_tools_error_completes_its_task_and_a_protocol_error_fails_it(client):
    result = until(client, start(client, "fail"), "completed")["result"]
    assert (result["isError"], text(result)) == (True, "out of paper")
    failed = until(client, start(client, "break"), "failed")
    assert failed["error"] == {"code": -32603, "message": "the worker broke"}
    assert "result" not in failed


def test_cancelling_is_acknowledged_with_nothing_also_after_the_end(client):
    id = start(client, "work", millis=LONG)
    for _ in range(2):
        assert payload(client.request("tasks/cancel", {"taskId": id})) == {"resultType": "complete"}
        until(client, id, "cancelled")


def test_an_id_that_was_never_given_out_is_invalid(client):
    assert is_unknown(client, "no-such-task")
    assert client.start("tasks/get", {}).error().code == -32602


def test_questions_can_be_answered_one_at_a_time(client):
    id = start(client, "ask")
    asked = until(client, id, "input_required")["inputRequests"]
    assert {key: request["method"] for key, request in asked.items()} == dict.fromkeys(
        ["first", "second"], "elicitation/create"
    )
    answers = {"first": accept("Ada"), "never-asked": accept("Eve")}
    acknowledged = client.request("tasks/update", {"taskId": id, "inputResponses": answers})
    assert payload(acknowledged) == {"resultType": "complete"}
    assert list(until(client, id, "input_required")["inputRequests"]) == ["second"]
    client.request("tasks/update", {"taskId": id, "inputResponses": {"second": accept("Bo")}})
    assert text(until(client, id, "completed")["result"]) == "Hello, Ada and Bo"


def test_a_call_can_ask_first_and_then_become_a_task(client):
    first = client.start_call("ask_first").result()
    assert first["resultType"] == "input_required" and "taskId" not in first
    created = client.request("tools/call", {"name": "ask_first"} | client.responses(first))
    assert created["resultType"] == "task" and "requestState" not in created
    assert text(until(client, created["taskId"], "completed")["result"]) == "Hello, Ada"


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["another", None])
def test_mcp_name_must_be_the_tasks_id(client, method, name):
    params = {"taskId": start(client, "work"), "inputResponses": {}}
    call = client.start(method, params, headers={"Mcp-Name": name})
    assert (call.error().code, call.status) == (-32020, 400)


def test_a_stream_gets_what_tasks_get_would_give_though_the_server_announces_nothing(client):
    id = start(client, "ask")
    assert follow(client, id, "no-such-task") == [id]
    notified(client, "input_required")
    answers = {"first": accept("Ada"), "second": accept("Bo")}
    client.request("tasks/update", {"taskId": id, "inputResponses": answers})
    note = notified(client, "completed")
    assert META + "subscriptionId" in note["_meta"]
    assert payload(note) | {"resultType": "complete"} == payload(get(client, id))


def test_rmcps_client_answers_and_cancels_tasks(gateway):
    command = [RMCP, "jobs-client", f"{gateway.url}/mcp/far"]
    output = subprocess.run(command, capture_output=True, check=True, timeout=60).stdout
    answered, cancelled = map(json.loads, output.splitlines())
    assert (text(answered["result"]), cancelled["status"]) == ("Hello, Ada and Ada", "cancelled")


@pytest.mark.parametrize("way", ["all", "search", "stdio", "bridge"])
def test_a_task_is_carried_on_every_way_in(gateway, way):
    options = {"capabilities": WITH_TASKS}
    client = {
        "all": lambda: gateway.http(**options),
        "search": lambda: gateway.http("/mcp/_search", **options),
        "stdio": lambda: gateway.stdio(**options),
        "bridge": lambda: gateway.stdio("bridge", f"{gateway.url}/mcp", **options),
    }[way]()
    call = {"name": "jobs__work", "arguments": {"millis": 200}}
    id = client.request(
        "tools/call", {"name": "call_tool", "arguments": call} if way == "search" else call
    )["taskId"]
    assert follow(client, id) == [id]
    assert text(notified(client, "completed")["result"]) == "worked"
    assert get(client, id)["status"] == "completed"
