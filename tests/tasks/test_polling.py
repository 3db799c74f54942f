"""For a client without the extension, a task is a plain call: Remora polls it."""

import json
import time
from pathlib import Path

import pytest

from harness import ERAS, LEGACY, LEGACY_BIN, MODERN, PEERS, WAYS_IN, Service, eventually, text
from harness.approvals import error
from harness.browser import person
from harness.console import Console
from harness.peers import inspect, local, mock, remote
from harness.questions import ANSWERS, FORM, ROOTS, accept
from harness.tasks import JOBS, TASKS, WITH_TASKS, RemoteTaskMock, task_mock

OLD = [LEGACY_BIN / "python", PEERS / "sdk1_task_server.py"]


@pytest.fixture(scope="module")
def served(module_remora):
    with Service([*OLD, "http"]) as server:
        old = [local("old", [*OLD, "stdio"]), remote("old-far", f"{server.url}/mcp")]
        servers = [JOBS, task_mock(), mock("plain", revision=MODERN), *old]
        module_remora.serve({"servers": servers}).wait_for("old")
        yield module_remora


def messages(client):
    notes = client.notes("progress")
    values = [note["progress"] for note in notes]
    assert values == sorted(set(values))
    return [note.get("message") for note in notes]


@pytest.mark.parametrize(("transport", "revision"), WAYS_IN)
def test_each_outcome_of_a_task_is_that_of_the_call(gateway, transport, revision):
    client = gateway.connect(transport, revision, "jobs")
    assert client.ask("work", millis=250) == "worked"
    failed = client.call("fail")
    assert (failed["isError"], text(failed)) == (True, "out of paper")
    broken = client.start_call("break").error()
    assert (broken.code, broken.message) == (-32603, "the worker broke")


@pytest.mark.parametrize("revision", ERAS)
def test_questions_before_and_during_a_task_reach_the_client(gateway, revision):
    client = gateway.http("/mcp/jobs", revision, answers=ANSWERS)
    assert client.ask("ask") == "Hello, Ada and Ada"
    assert client.ask("ask_first") == "Hello, Ada"
    assert len(client.questions) == 3


def test_a_server_hears_of_the_extension_only_from_a_client_or_if_it_has_it(gateway):
    def extensions(server, revision=MODERN, **options):
        client = gateway.http(f"/mcp/{server}", revision, **options)
        return inspect(client)["capabilities"].get("extensions")

    assert extensions("mock") == extensions("mock", LEGACY[0]) == {TASKS: {}}
    assert extensions("plain", capabilities=WITH_TASKS) == {TASKS: {}}
    assert extensions("plain") is extensions("plain", LEGACY[-1], capabilities=WITH_TASKS) is None


@pytest.mark.parametrize("revision", ERAS)
def test_status_messages_become_progress(gateway, job, revision):
    client = gateway.http("/mcp/mock", revision)
    job.set(statusMessage="Mixing")
    call = client.start_call("job", job.arguments, progress="p")
    eventually(lambda: messages(client) == ["Mixing"])
    job.set(statusMessage="Baking")
    eventually(lambda: messages(client) == ["Mixing", "Baking"])
    job.finish()
    assert text(call.result()) == "done"


def test_the_result_is_translated_for_an_old_client(gateway, job):
    audio = {"type": "audio", "data": "AAEC", "mimeType": "audio/wav"}
    related = {"io.modelcontextprotocol/related-task": {"taskId": "task-1"}}
    job.finish(content=[audio], resultType="complete", _meta=related)
    result = gateway.http("/mcp/mock", LEGACY[0]).call("job", job.arguments)
    assert list(result) == ["content"] and "audio/wav" in text(result)


@pytest.mark.parametrize("revision", ERAS)
def test_a_question_that_is_shown_again_is_asked_once(remora, remote_tasks, job, revision):
    remora.serve({"servers": [remote_tasks.entry()]})
    client = remora.http("/mcp/mock", revision, answers=ANSWERS)
    job.set(status="input_required", inputRequests={"who": FORM, "where": ROOTS})
    call = client.start_call("job", job.arguments)
    if client.modern:
        retry = {"name": "job", "arguments": job.arguments} | client.responses(call.result())
        call = client.start("tools/call", retry)
    eventually(lambda: len(remote_tasks.seen.events("tasks/get")) >= 3)
    job.finish()
    assert text(call.result()) == "done"
    [update] = remote_tasks.seen.params("tasks/update")
    assert update["inputResponses"] == {"who": accept("Ada"), "where": {"roots": []}}
    assert len(client.questions) == 1


@pytest.mark.parametrize("why", ["legacy cancel", "modern cancel", "timeout", "question"])
def test_a_task_that_is_given_up_is_cancelled_at_its_server(remora, remote_tasks, job, why):
    remora.serve(
        {"servers": [remote_tasks.entry() | {"timeout": "1s" if why == "timeout" else "1h"}]}
    )
    client = remora.http("/mcp/mock", LEGACY[-1] if why == "legacy cancel" else MODERN)
    call = client.start_call("job", job.arguments)
    eventually(lambda: remote_tasks.seen.events("tasks/get"))
    if why == "timeout":
        assert "timed out after 1s" in error(call.result())
    elif why == "question":
        job.set(status="input_required", inputRequests={"who": FORM})
        assert "does not support elicitation/create" in error(call.result())
    else:
        call.cancel()
    [cancel] = eventually(lambda: remote_tasks.seen.events("tasks/cancel"))
    assert cancel["message"]["params"]["taskId"] == cancel["headers"]["mcp-name"] == "task-1"


@pytest.mark.parametrize(("asked", "least"), [(0, 0.1), (400, 0.4)])
def test_a_server_is_polled_no_faster_than_it_asks(remora, remote_tasks, job, asked, least):
    times = []
    remote_tasks.intercept = lambda message: (
        times.append(time.monotonic()) if message["method"] == "tasks/get" else None
    )
    job.set(pollIntervalMs=asked)
    call = (
        remora.serve({"servers": [remote_tasks.entry()]})
        .http()
        .start_call("mock__job", job.arguments)
    )
    eventually(lambda: len(times) >= 3)
    job.finish()
    call.result()
    assert min(times[1] - times[0], times[2] - times[1]) >= least


def test_a_short_outage_is_waited_out_and_the_call_is_not_repeated(remora, remote_tasks, job):
    failures = [(503, "Away"), (429, "Slow down")]
    remote_tasks.intercept = lambda message: (
        message["method"] == "tasks/get" and failures and failures.pop()
    )
    call = (
        remora.serve({"servers": [remote_tasks.entry()]})
        .http()
        .start_call("mock__job", job.arguments)
    )
    eventually(lambda: not failures)
    job.finish()
    assert text(call.result()) == "done"
    assert remote_tasks.seen.calls() == ["job"]


def test_a_task_that_its_server_cancels_or_loses_is_an_error(remora, journal, job):
    client = remora.serve({"servers": [task_mock(journal=journal)]}).http("/mcp/mock")
    job.set(status="cancelled", statusMessage="No flour")
    assert "cancelled the task: No flour" in error(client.call("job", job.arguments))
    job.set()
    call = client.start_call("job", job.arguments)
    eventually(lambda: journal.events("tasks/get"))
    client.call("crash")
    assert "no longer has the task" in error(call.result())


def test_a_task_finishes_in_the_old_process_when_a_reload_replaces_it(remora, journal, job):
    client = remora.serve({"servers": [task_mock(journal=journal)]}).http("/mcp/mock")
    call = client.start_call("job", job.arguments)
    eventually(lambda: journal.events("tasks/get"))
    remora.reload({"servers": [task_mock(journal=journal) | {"env": {"VERSION": "2"}}]})
    job.finish()
    assert text(call.result()) == "done"


def test_a_legacy_client_with_a_legacy_session_gets_a_task_from_the_modern_side(remora, job):
    more = {"revision": LEGACY[-1], "capabilities": {"tools": {}, "logging": {}}}
    with RemoteTaskMock(**more) as twin, RemoteTaskMock(legacy_twin=twin) as server:
        client = remora.serve({"servers": [server.entry()]}).http("/mcp/mock", LEGACY[-1])
        assert inspect(client)["session"]
        job.finish()
        assert client.ask("job", **job.arguments) == "done"


def test_a_command_and_the_console_get_the_result(remora):
    remora.serve({"servers": [JOBS], "users": [person("ann", admin=True, allow=["*"])]})
    assert remora.run("call", "jobs__work", "--args", '{"millis": 150}').stdout == "worked\n"
    remora.wait_for("jobs")
    assert "worked" in Console(remora, "ann").submit("/servers/jobs/try?tool=work").text


def test_a_command_that_times_out_cancels_the_task_before_it_exits(remora, remote_tasks, job):
    remora.write({"servers": [remote_tasks.entry() | {"timeout": "1s"}]})
    remora.run("call", "mock__job", "--args", json.dumps(job.arguments), expect=1)
    assert remote_tasks.seen.events("tasks/cancel")


@pytest.mark.parametrize("server", ["old", "old-far"])
class TestAToolThatRequiresATaskOf2025:
    @pytest.mark.parametrize("revision", ERAS)
    def test_it_is_a_plain_tool_with_questions(self, gateway, server, revision):
        options = {"answers": ANSWERS, "capabilities": WITH_TASKS}
        client = gateway.http(f"/mcp/{server}", revision, **options)
        assert not any("execution" in tool for tool in client.list())
        assert client.ask("greet") == "Hello, Ada"
        assert not any("related-task" in raw for raw in client.raw)
        assert "the worker broke" in error(client.call("break"))

    def test_its_status_and_its_own_progress_reach_the_caller(self, gateway, server, gate):
        client = gateway.http(f"/mcp/{server}")
        call = gate.hold(client, progress="p")
        eventually(lambda: "At the gate" in messages(client))
        gate.open()
        assert text(call.result()) == "released"
        # On HTTP it comes on the session's stream, which the result may overtake.
        assert "Through" in messages(client) or server == "old-far"

    def test_cancelling_the_call_cancels_it(self, gateway, server, gate):
        client = gateway.http(f"/mcp/{server}")
        gate.hold(client, progress="p")
        eventually(lambda: messages(client))
        client.close()
        eventually(Path(f"{gate}.cancelled").exists)
