"""Whose a task is, and what of it reaches them."""

import base64
import json

import pytest

from harness import LEGACY, Remora, eventually, text
from harness import admin_api as admin
from harness.approvals import BRIEF, decide, error, held
from harness.apps import APPS, PAGE, tool
from harness.questions import FORM, ROOTS, accept
from harness.results import READER, notice, read_on
from harness.tasks import WITH_TASKS, Job, follow, get, is_unknown, notified, task_mock
from harness.users import key, key_of, user

SECRET = "s3cret-0123456789abcdef"
KITCHEN = {"match": "mock/job", "when": "args.room == 'kitchen'"}


def connect(remora, name="ann", path="/mcp"):
    return remora.http(path, key=key_of(name), capabilities=WITH_TASKS)


def update(client, id, **answers):
    return client.start("tasks/update", {"taskId": id, "inputResponses": answers})


def test_an_id_works_for_its_user_alone_and_only_as_it_was_given(remora, remote_tasks, job):
    servers = [remote_tasks.entry(), remote_tasks.entry("other")]
    remora.serve({"servers": servers, "users": [user("ann"), user("bob")]})
    ann, bob = connect(remora), connect(remora, "bob")
    id = job.start(ann)
    altered = id[:20] + ("B" if id[20] == "A" else "A") + id[21:]
    assert is_unknown(bob, id) and follow(bob, id) == []
    assert all(is_unknown(ann, wrong) for wrong in (altered, id[:-4], "task-1", "x" * 9000))
    assert is_unknown(connect(remora, path="/mcp/other"), id)
    assert not remote_tasks.seen.events("tasks/update") + remote_tasks.seen.events("tasks/cancel")
    assert get(connect(remora, path="/mcp/mock"), id)["taskId"] == id


def test_an_id_shows_neither_the_servers_id_nor_a_fixed_argument(remora, job):
    server = task_mock() | {"overrides": {"job": {"fixed_args": {"room": "the-vault"}}}}
    id = job.start(remora.serve({"servers": [server]}).http(capabilities=WITH_TASKS))
    decoded = base64.urlsafe_b64decode(id + "==")
    assert b"task-1" not in decoded and b"the-vault" not in decoded


def test_an_id_works_only_while_its_user_may_use_the_tool(remora, job):
    def config(*allow, **server):
        return {"servers": [task_mock() | server], "users": [user("ann", allow=allow)]}

    client = connect(remora.serve(config("mock/*")))
    id = job.start(client)
    assert follow(client, id) == [id]
    notified(client, "working")
    remora.reload(config("mock/chore"))
    job.finish()
    assert is_unknown(client, id)
    remora.reload(config("mock/*", overrides={"job": {"name": "renamed"}}))
    assert text(get(client, id)["result"]) == "done"


@pytest.mark.parametrize("padding", [0, 20_000])
def test_conditions_are_asked_about_the_calls_arguments(remora, job, padding):
    def config(rule):
        keys = [key("ann"), key("chores", allow=["mock/chore"]), key("cook", allow=[KITCHEN])]
        return {"servers": [task_mock()], "users": [user("ann", allow=[rule], keys=keys)]}

    either = {"match": "mock/*", "when": "args.room.startsWith('kitchen') || args.room == 'hall'"}
    ann = connect(remora.serve(config(either)))
    kitchen = job.start(ann, room="kitchen" + "!" * padding)
    hall = job.start(ann, room="hall")
    assert len(kitchen) < 1000 and get(ann, kitchen)["status"] == "working"
    assert is_unknown(connect(remora, "chores"), kitchen)
    cook = connect(remora, "cook")
    assert is_unknown(cook, hall) and is_unknown(cook, kitchen) == bool(padding)
    remora.reload(config({"match": "mock/*", "when": "args.room == 'hall'"}))
    assert is_unknown(ann, kitchen) and get(ann, hall)["status"] == "working"
    remora.reload(config("mock/*"))
    assert get(ann, kitchen)["status"] == "working"


def test_an_id_survives_a_restart_and_works_on_a_replica(remora, remote_tasks, job, tmp_path):
    config = {"servers": [remote_tasks.entry()], "users": [user("ann", allow=[KITCHEN])]}
    id = job.start(connect(remora.serve(config)), room="kitchen")
    remora.restart()
    assert get(connect(remora), id)["status"] == "working"
    job.finish()
    same_key = {"REMORA_AGE_KEY_FILE": str(remora.state / "age.key")}
    with Remora(tmp_path / "replica") as replica, Remora(tmp_path / "stranger") as stranger:
        assert text(get(connect(replica.serve(config, env=same_key)), id)["result"]) == "done"
        assert is_unknown(connect(stranger.serve(config)), id)
    assert not remote_tasks.seen.events("tasks/cancel")


def test_a_new_user_of_the_same_name_does_not_get_the_task(remora, remote_tasks, job):
    def config(*users):
        return {"servers": [remote_tasks.entry()], "users": [admin.ROOT, *users]}

    id = job.start(connect(remora.serve(config(user("ann")))))
    remora.reload(config())
    remora.reload(config(user("ann", keys=[key("newcomer")])))
    assert is_unknown(connect(remora, "newcomer"), id)


@pytest.mark.parametrize("isolation", ["user", "session"])
def test_each_users_task_is_found_in_their_own_process(remora, tmp_path, isolation):
    server = task_mock() | {"isolation": isolation}
    remora.serve({"servers": [server], "users": [user("ann"), user("bob")]})
    ids = {}
    for name in ("ann", "bob"):
        job = Job(tmp_path / name)
        ids[name] = job.start(connect(remora, name))
        job.finish(name)
    assert [text(get(connect(remora, name), id)["result"]) for name, id in ids.items()] == list(ids)


def test_an_old_id_does_not_lead_to_anothers_task_after_the_servers_restart(remora, journal, job):
    server = task_mock(journal=journal) | {"isolation": "shared"}
    remora.serve({"servers": [server], "users": [user("ann"), user("bob")]})
    ann, bob = connect(remora), connect(remora, "bob")
    old = job.start(ann)
    ann.call("mock__crash")
    new = job.start(bob)
    assert is_unknown(ann, old)
    assert get(bob, new)["status"] == "working"
    assert journal.params("tasks/get")[-1]["taskId"] == "task-1"


def test_nor_does_it_where_the_gateway_has_not_seen_the_new_task(remora, remote_tasks, job):
    remora.serve({"servers": [remote_tasks.entry()], "users": [user("ann"), user("bob")]})
    old = job.start(connect(remora))
    remote_tasks.tasks.clear()
    new = job.start(connect(remora, "bob"))
    remora.restart()
    assert is_unknown(connect(remora), old)
    assert not remote_tasks.seen.events("tasks/update") + remote_tasks.seen.events("tasks/cancel")
    assert get(connect(remora, "bob"), new)["status"] == "working"


def test_a_task_is_not_given_up_while_its_server_has_no_catalog(
    remora, remote_tasks, job, tmp_path
):
    config = {"servers": [remote_tasks.entry()], "users": [user("ann")]}
    id = job.start(connect(remora.serve(config)))
    remote_tasks.wrong_lists = {"tools/list": None}
    with Remora(tmp_path / "replica") as replica:
        replica.serve(config, env={"REMORA_AGE_KEY_FILE": str(remora.state / "age.key")})
        client = connect(replica)
        refusal = client.start("tasks/get", {"taskId": id}).error()
        assert refusal.code != -32602 and "server `mock`" in refusal.message
        assert follow(client, id) == [id]
        job.finish()
        remote_tasks.wrong_lists = {}
        notified(client, "completed")
        assert len(client.notes("tasks")) == 1


@pytest.mark.parametrize("padding", [0, 600])
def test_the_rest_of_a_result_is_for_those_who_may_make_its_call(remora, job, padding):
    vault = {"match": "mock/job", "when": "has(args.room) && args.room.startsWith('vault')"}
    keys = [key("ann", allow=[vault]), key("weak", deny=[vault])]
    server = task_mock() | {"result_size": "1KiB"}
    ann = connect(remora.serve({"servers": [server], "users": [user("ann", keys=keys)]}))
    id = job.start(ann, room="vault" + "!" * padding)
    job.finish("x" * 5000)
    result = get(ann, id)["result"]
    assert read_on(ann, result, 1024) == "x" * 5000
    read = connect(remora, "weak").call(READER, {"handle": notice(result)["handle"]})
    assert "may no longer" in error(read)


@pytest.mark.parametrize("padding", [0, 600])
@pytest.mark.parametrize("room", ["hall", "vault"])
def test_a_guard_or_a_label_holds_for_a_task_as_for_its_call(remora, job, room, padding):
    vault = {"match": "mock/job", "when": "args.room.startsWith('vault')"}
    guards = [vault | {"after": ["untrusted"]}, {"match": "mock/inspect", "after": ["private"]}]
    users = [user("ann", deny=guards, keys=[key("ann"), key("other")])]
    labels = {"private": [vault], "untrusted": ["mock/echo"]}
    remora.serve({"servers": [task_mock()], "labels": labels, "users": users})
    id = job.start(connect(remora), room=room + "!" * padding)
    other = connect(remora, "other")
    update(other, id, who=accept("Ada")).result()
    assert ("error" in other.start_call("mock__inspect").wait().reply) == (room == "vault")
    other.ask("mock__echo")
    assert ("error" in update(other, id, who=accept("Ada")).wait().reply) == (room == "vault")


def test_credentials_are_hidden_in_every_part_of_a_task(remora, job):
    remora.serve({"servers": [task_mock() | {"env": {"API_TOKEN": SECRET}}]})
    client = remora.http(capabilities=WITH_TASKS)
    question = {"method": FORM["method"], "params": FORM["params"] | {"message": f"Use {SECRET}?"}}
    job.set(statusMessage=f"Using {SECRET}")
    id = job.start(client)
    follow(client, id)
    job.set(status="input_required", inputRequests={"who": question})
    assert "Use " in json.dumps(notified(client, "input_required"))
    job.set(status="failed", error={"code": 7, "message": f"Bad {SECRET}", "data": [SECRET]})
    assert get(client, id)["error"]["message"].startswith("Bad ")
    job.finish(f"Got {SECRET}", structuredContent={"token": SECRET})
    assert text(get(client, id)["result"]).startswith("Got ")

    legacy = remora.http(revision=LEGACY[-1], answers={FORM["method"]: accept("Ada")})
    job.set(status="input_required", inputRequests={"who": question}, statusMessage=SECRET)
    call = legacy.start_call("mock__job", job.arguments, progress="p")
    eventually(lambda: legacy.questions and legacy.notes("progress"))
    job.finish(SECRET)
    call.result()
    assert SECRET not in "".join(client.raw + legacy.raw)


@pytest.mark.parametrize("way", ["polled", "read", "notified", "immediate"])
def test_a_result_passes_select_and_the_cap(remora, job, way):
    override = {"select": "rows.#.name", "result_size": "1KiB"}
    remora.serve({"servers": [task_mock() | {"overrides": {"job": override}}]})
    client = remora.http(capabilities=None if way == "polled" else WITH_TASKS)
    names = [f"name {number}" for number in range(500)]
    rows = json.dumps({"rows": [{"name": name, "pay": 1} for name in names]})
    if way in ("polled", "immediate"):
        job.finish(rows)
        result = client.call("mock__job", job.arguments)
        result = result["result"] if way == "immediate" else result
    else:
        id = job.start(client)
        job.finish(rows)
        task = (
            get(client, id)
            if way == "read"
            else follow(client, id) and notified(client, "completed")
        )
        result = task["result"]
    assert json.loads(read_on(client, result, 1024)) == names


@pytest.mark.parametrize(
    ("path", "name", "has_apps", "is_whole"),
    [
        ("/mcp", "mock__job", True, False),
        ("/mcp", "job", True, True),
        ("/mcp/mock", "job", True, True),
        ("/mcp/mock", "job", False, False),
        ("/mcp", "mock__chore", True, True),
        ("/mcp", "mock__chore", False, False),
    ],
)
def test_a_result_is_cut_for_a_model_and_whole_for_a_page(
    remora, job, path, name, has_apps, is_whole
):
    server = task_mock(tools=["job", tool("chore", resourceUri=PAGE)]) | {"result_size": "1KiB"}
    extensions = WITH_TASKS["extensions"] | (APPS["extensions"] if has_apps else {})
    client = remora.serve({"servers": [server]}).http(path, capabilities={"extensions": extensions})
    id = job.start(client, name)
    job.finish("x" * 5000)
    result = get(client, id)["result"]
    assert (notice(result) is None) == is_whole
    assert read_on(client, result, 5000 if is_whole else 1024) == "x" * 5000


def test_answers_are_screened_and_roots_withheld(remora, journal, job):
    remora.serve({"servers": [task_mock(journal=journal) | {"env": {"API_TOKEN": SECRET}}]})
    client = remora.http(capabilities=WITH_TASKS)
    job.set(status="input_required", inputRequests={"where": ROOTS}, note=SECRET)
    id = job.start(client)
    assert update(client, id, who=accept(get(client, id)["note"])).error().code == -32602
    assert update(client, id, who="Ada").error().code == -32602
    update(client, id, where={"roots": [{"uri": "file:///home/ada"}]}).result()
    assert [sent["inputResponses"] for sent in journal.params("tasks/update")] == [
        {"where": {"roots": []}}
    ]


@pytest.mark.parametrize("way", ["get", "listen"])
def test_reading_a_task_marks_the_reader(remora, job, way):
    guard = {"match": "mock/echo", "after": ["private"]}
    ann = user("ann", deny=[guard], keys=[key("ann"), key("other")])
    remora.serve({"servers": [task_mock()], "labels": {"private": ["mock/job"]}, "users": [ann]})
    id = job.start(connect(remora))
    other = connect(remora, "other")
    other.ask("mock__echo")
    get(other, id) if way == "get" else follow(other, id) and notified(other, "working")
    assert "private" in other.start_call("mock__echo").error().message


def test_an_approved_calls_task_needs_no_more_approval_nor_counts_as_calls(remora, job):
    roles = [{"name": "staff", "allow": ["*"], "ask": ["mock/job"], "rate_limit": "2/h"}]
    people = {"roles": roles, "users": [admin.ROOT, user("ann", roles=["staff"])]}
    client = connect(remora.serve({"servers": [task_mock()], "approvals": BRIEF} | people))
    decide(remora, held(client.call("mock__job", job.arguments)))
    id = job.start(client)
    update(client, id, who=accept("Ada")).result()
    assert [get(client, id)["status"] for _ in range(5)] == ["working"] * 5
    assert client.start_call("mock__echo").error().code == -31429


@pytest.mark.parametrize("effect", ["ask", "deny"])
def test_a_task_takes_no_answer_once_a_guard_stands_against_its_call(remora, journal, job, effect):
    ann = user("ann", **{effect: [{"match": "mock/job", "after": ["untrusted"]}]})
    labels = {"untrusted": ["mock/echo"]}
    servers = [task_mock(journal=journal)]
    client = connect(remora.serve({"servers": servers, "labels": labels, "users": [ann]}))
    id = job.start(client)
    client.ask("mock__echo")
    assert update(client, id, who=accept("Ada")).error().code == -32602
    client.request("tasks/cancel", {"taskId": id})
    assert not journal.events("tasks/update")


def test_a_polled_task_is_cancelled_when_its_caller_loses_the_tool(remora, remote_tasks, job):
    def config(rule):
        return {"servers": [remote_tasks.entry()], "users": [user("ann", allow=[rule])]}

    client = remora.serve(config("mock/*")).http(key=key_of("ann"))
    call = client.start_call("mock__job", job.arguments)
    eventually(lambda: remote_tasks.seen.events("tasks/get"))
    remora.reload(config("mock/chore"))
    assert "no longer" in call.error().message
    eventually(lambda: remote_tasks.seen.events("tasks/cancel"))


@pytest.mark.parametrize("id", [7, None, "x" * 5000])
def test_a_task_without_a_usable_id_is_an_error(remora, job, id):
    client = remora.serve({"servers": [task_mock()]}).http(capabilities=WITH_TASKS)
    job.set(taskId=id)
    assert "no `taskId`" in error(client.call("mock__job", job.arguments))
