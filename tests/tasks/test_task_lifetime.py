"""What a task keeps running, and what the log has of it."""

import pytest

from harness import alive, eventually, text
from harness.observing import api, entries
from harness.peers import inspect, mock
from harness.tasks import WITH_TASKS, follow, get, is_unknown, notified, task_mock
from harness.users import key, key_of, user

OPS = user("ops", admin=True, keys=[key("ops", scopes=["mcp", "admin"])])
BRIEFLY = {"idle_timeout": "300ms"}
ENDINGS = {
    "ok": {"status": "completed", "result": {"content": []}},
    "tool error": {
        "status": "completed",
        "result": {"content": [{"type": "text", "text": "No attic-room"}], "isError": True},
    },
    "error": {"status": "failed", "error": {"code": -32000, "message": "No attic-room"}},
    "cancelled": {"status": "cancelled"},
}


def config(*servers):
    return {"servers": list(servers), "users": [OPS, user("ann")]}


def connect(remora, capabilities=WITH_TASKS):
    return remora.http(key=key_of("ann"), capabilities=capabilities)


def outcomes(remora, client):
    """The log's entries for tasks' outcomes, once it has all that has happened so far."""
    before = len(entries(remora, method="tools/list"))
    client.list()
    eventually(lambda: len(entries(remora, method="tools/list")) > before)
    return entries(remora, method="tasks/outcome")


def outlast_the_idle_timeout(client):
    for _ in range(2):
        pid = inspect(client, "clock__inspect")["pid"]
        eventually(lambda pid=pid: not alive(pid))


@pytest.mark.parametrize("isolation", ["shared", "user"])
def test_a_server_runs_until_its_tasks_result_has_been_fetched(remora, job, isolation):
    server = task_mock() | BRIEFLY | {"isolation": isolation}
    client = connect(remora.serve(config(server, mock("clock") | BRIEFLY)))
    id = job.start(client)
    pid = inspect(client, "mock__inspect")["pid"]
    outlast_the_idle_timeout(client)
    job.finish()
    [outcome] = eventually(lambda: entries(remora, method="tasks/outcome"))
    assert outcome["status"] == "ok"
    outlast_the_idle_timeout(client)
    assert alive(pid) and text(get(client, id)["result"]) == "done"
    eventually(lambda: not alive(pid))


@pytest.mark.parametrize("how", ["abandoned", "cancelled"])
def test_a_task_that_nobody_waits_for_lets_its_server_stop(remora, job, how):
    client = connect(remora.serve(config(task_mock() | BRIEFLY)))
    job.set(ttlMs=500 if how == "abandoned" else None)
    id = job.start(client)
    pid = inspect(client, "mock__inspect")["pid"]
    if how == "cancelled":
        client.request("tasks/cancel", {"taskId": id})
        job.set(status="cancelled")
    eventually(lambda: not alive(pid))
    [outcome] = outcomes(remora, client)
    assert how in f"{outcome['status']} {outcome.get('error')}"


def test_a_task_that_ends_after_it_was_given_up_for_abandoned_is_logged_again(
    remora, remote_tasks, job
):
    client = connect(remora.serve(config(remote_tasks.entry())))
    job.set(ttlMs=0)
    id = job.start(client)
    eventually(lambda: entries(remora, method="tasks/outcome"))
    job.finish()
    get(client, id)
    assert [entry["status"] for entry in outcomes(remora, client)] == ["ok", "error"]


def test_an_error_is_not_logged_if_it_may_quote_arguments_too_large_to_keep(remora, job):
    client = connect(remora.serve(config(task_mock())))
    job.set(**ENDINGS["error"])
    job.start(client, room="attic-room", notes="x" * 1000)
    [outcome] = outcomes(remora, client)
    assert outcome["error"] == "The task has ended with an error"


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_log_has_the_outcome_once_without_the_arguments(remora, job, ending):
    client = connect(remora.serve(config(task_mock())))
    id = job.start(client, room="attic-room")
    job.set(**ENDINGS[ending])
    for _ in range(3):
        get(client, id)
    [outcome] = outcomes(remora, client)
    assert (outcome["user"], outcome["server"], outcome["name"]) == ("ann", "mock", "job")
    assert outcome["status"] == ending.split()[-1]
    assert (outcome.get("error") or "").startswith("No ") == ending.endswith("error")
    assert "attic-room" not in str(outcome)
    assert [entry["status"] for entry in entries(remora, method="tools/call")] == ["ok"]
    groups = api(remora, "stats", by="name")["groups"]
    assert [group["total"] for group in groups if group["name"] == "job"] == [1]


def test_a_polled_task_is_one_entry_with_its_outcome(remora, job):
    client = connect(remora.serve(config(task_mock())), capabilities=None)
    job.set(**ENDINGS["error"])
    client.start_call("mock__job", job.arguments).error()
    assert outcomes(remora, client) == []
    assert [entry["status"] for entry in entries(remora, server="mock")] == ["error"]


def test_an_outcome_after_a_restart_is_logged(remora, remote_tasks, job):
    id = job.start(connect(remora.serve(config(remote_tasks.entry()))))
    remora.restart()
    job.set(**ENDINGS["error"])
    client = connect(remora)
    assert get(client, id)["status"] == "failed"
    assert [entry["status"] for entry in outcomes(remora, client)] == ["error"]


def test_a_task_outlives_the_reloads_that_its_server_outlives(remora, remote_tasks, job):
    far = remote_tasks.entry("far")
    client = connect(remora.serve(config(task_mock(), far)))
    near_id, far_id = job.start(client), job.start(client, "far__job")
    remora.reload(config(task_mock(), far | {"headers": {"X-Version": "2"}}))
    assert get(client, near_id)["status"] == get(client, far_id)["status"] == "working"

    follow(client, near_id)
    remora.reload(config(task_mock() | {"env": {"VERSION": "2"}}))
    assert notified(client, "failed")["error"]["code"] == -32602
    assert is_unknown(client, near_id) and is_unknown(client, far_id)
    [lost] = [entry for entry in outcomes(remora, client) if entry["server"] == "mock"]
    assert "no longer has the task" in lost["error"]


def test_a_servers_announcement_is_passed_on_under_the_clients_id(remora, remote_tasks, job):
    client = connect(remora.serve(config(remote_tasks.entry())))
    job.set(pollIntervalMs=3_600_000)
    id = job.start(client)
    follow(client, id)
    eventually(lambda: remote_tasks.listeners)
    assert [wanted["taskIds"] for wanted in remote_tasks.listeners.values()] == [["task-1"]]

    # Left alone, the gateway would take minutes over so many polls.
    for step in map(str, range(15)):
        job.set(pollIntervalMs=3_600_000, statusMessage=step)
        remote_tasks.announce_tasks()
        eventually(
            lambda step=step: step in [note.get("statusMessage") for note in client.notes("tasks")],
            timeout=20,
        )
    job.finish()
    remote_tasks.announce_tasks()
    assert notified(client, "completed")["taskId"] == id
    eventually(lambda: not remote_tasks.listeners)


def test_followed_tasks_leave_their_user_connections_for_calls(remora, remote_tasks, job):
    client = connect(remora.serve(config(remote_tasks.entry()), rlimits={"nofile": "1024:1024"}))
    job.set(pollIntervalMs=30_000)
    ids = [job.start(client) for _ in range(256)]
    assert follow(client, *ids) == ids
    eventually(lambda: len(client.notes("tasks")) == 256 and len(remote_tasks.listeners) >= 16)
    assert connect(remora).ask("mock__echo", text="free") == "free"
    assert len(remote_tasks.seen.events("subscriptions/listen")) == 16
