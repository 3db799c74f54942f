"""What holds for a gateway, whether it is one process or replicas on Valkey.

`a`, `b` and `c` are replicas, or all the same process.
"""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import admin_api as admin
from harness import eventually, fetch, text
from harness.approvals import PATIENT, decide, error, held, next_pending, pending
from harness.connect import ConnectPage
from harness.console import Console
from harness.fleet import (
    ANN,
    Fleet,
    app_at,
    can_send,
    config,
    outcome,
    sign_in_to_server,
    status_of,
)
from harness.issuer import Person, Tokens, error_of
from harness.oauth import browse
from harness.peers import inspect, mock
from harness.results import READER, notice, read_on
from harness.tasks import WITH_TASKS, get, task_mock
from harness.users import key, key_of, user

KEY = key_of("ann")
OLD = "2025-06-18"


@pytest.fixture(params=["embedded", "valkey"])
def gateway(request, tmp_path_factory):
    valkey = request.getfixturevalue("valkey") if request.param == "valkey" else None
    with Fleet(tmp_path_factory, valkey) as fleet:
        yield fleet


def test_a_limit_of_100_lets_100_through(gateway):
    clients = [it.http(key=key_of("lim")) for it in gateway.serve(count=3)]
    calls = [client.start_call("plain__echo") for client in clients * 50]
    assert Counter(map(outcome, calls)) == {"ran": 100, "limited": 50}


def test_a_client_signs_in_on_one_redeems_on_another_and_refreshes_on_a_third(gateway):
    a, b, c = gateway.serve(count=3)
    app = app_at(a)
    tokens = Tokens.of(app_at(b, app).redeem(app.code(Person("ann"))))
    assert status_of(c, tokens.access) == 200
    with ThreadPoolExecutor() as pool:
        answers = pool.map(lambda it: app_at(it, app).refresh(tokens.refresh), [a, b, c] * 2)
        [newest] = {Tokens.of(answer).refresh for answer in answers}
    assert newest != tokens.refresh

    gateway.restart()
    tokens = Tokens.of(app_at(c, app).refresh(newest))
    stream = a.http(key=tokens.access).listen()
    assert app_at(b, app).post("revoke", token=tokens.refresh).status_code == 200
    assert error_of(app_at(c, app).refresh(tokens.refresh)) == "invalid_grant"
    eventually(lambda: {status_of(it, tokens.access) for it in (a, b, c)} == {401})
    eventually(stream.done.is_set)


def test_a_code_that_is_redeemed_everywhere_at_once_leaves_no_grant(gateway):
    replicas = gateway.serve(count=3)
    app = app_at(replicas[0])
    code = app.code(Person("ann"))
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda it: app_at(it, app).redeem(code), replicas * 2))
    assert Counter(answer.status_code for answer in answers) == {200: 1, 400: 5}
    assert admin.api(replicas[1], "GET", "users/ann/grants")["grants"] == []


def test_calls_held_on_two_share_an_approval_that_a_third_gives_and_only_one_runs(gateway, journal):
    a, b, c = gateway.serve(config(journal=journal, approvals=PATIENT, log={"level": "debug"}), 3)
    calls = [it.http(key=KEY).start_call("door__echo", {"text": "open"}) for it in [a, b] * 3]
    eventually(lambda: sum(it.log.count("call held") for it in {a, b}) >= len(calls))
    decide(c, next_pending(c))
    outcomes = Counter(map(outcome, calls))
    assert outcomes.pop("ran") == 1 and journal.calls() == ["echo"]
    assert all("has just used the approval" in message for message in outcomes)


def test_a_decision_is_made_once_and_outlives_a_restart(gateway):
    a, b = gateway.serve()
    approval = held(a.http(key=KEY).call("door__echo"))
    decide(b, approval, "refuse", note="not today")
    decide(a, approval, expect=409)
    gateway.restart()
    assert "not today" in error(b.http(key=KEY).call("door__echo"))
    assert pending(a) == []


def test_a_mark_holds_everywhere_from_the_next_call_until_it_is_cleared(gateway):
    a, b = gateway.serve()
    for reader, sender in [(a, b), (b, a)] * 3:
        assert can_send(sender, KEY)
        reader.http(key=KEY).ask("mail__echo")
        assert not can_send(sender, KEY) and can_send(sender, key_of("other"))
        admin.api(sender, "DELETE", "users/ann/marks", expect=204)


def test_a_mark_keeps_an_answer_from_a_task_on_another_replica(gateway, job):
    denied = user("ann", deny=[{"match": "mock/*", "after": ["private"]}])
    files = config(denied, servers=[task_mock(), mock("mail")], labels={"private": ["mail/*"]})
    a, b = gateway.serve(files)
    client = b.http(key=KEY, capabilities=WITH_TASKS)
    answer = {"taskId": job.start(client), "inputResponses": {}}
    a.http(key=KEY).ask("mail__echo")
    assert "private data" in client.start("tasks/update", answer).error().message


def test_the_result_of_a_task_with_large_arguments_is_read_on_another_replica(gateway, job):
    ann = user("ann", allow=[{"match": "mock/job", "when": "args.room.startsWith('hall')"}])
    a, b = gateway.serve(config(ann, servers=[task_mock()], labels={}))
    client = a.http(key=KEY, capabilities=WITH_TASKS)
    id = job.start(client, room="hall" + "!" * 600)
    job.finish("x" * 5000)
    assert read_on(b.http(key=KEY), get(client, id)["result"], 1024) == "x" * 5000


def test_an_ended_session_stays_ended(gateway):
    a, b = gateway.serve()
    client, other = (a.http(revision=OLD, key=KEY) for _ in range(2))
    stream = client.listen()
    assert fetch(b.url + "/mcp", method="DELETE", headers=client.headers(), key=KEY).status == 200
    eventually(stream.done.is_set)
    assert client.start("ping").status == 404
    gateway.restart()
    assert client.start("ping").status == 404
    assert other.ask("plain__echo", text="hi") == "hi"


def test_many_sessions_that_end_at_once_all_stay_ended(gateway):
    a, b = gateway.serve()
    clients = [it.http(revision=OLD, key=KEY) for it in [a, b] * 20]
    with ThreadPoolExecutor(len(clients)) as pool:
        assert set(pool.map(lambda client: client.end_session().status, clients)) == {200}
    gateway.restart()
    assert {client.start("ping").status for client in clients} == {404}


def test_a_sign_out_ends_every_copy_of_the_cookie(gateway):
    a, b = gateway.serve()
    console = Console(a, "ann")
    assert console.status_at(b) == 200
    console.submit("/logout")
    assert console.status_at(b) == 303


def test_a_result_that_was_cut_is_read_anywhere_by_its_user_alone(gateway):
    a, b = gateway.serve()
    whole = "".join(f"line {number}\n" for number in range(500))
    result = a.http(key=KEY).call("plain__echo", {"text": whole})
    assert read_on(b.http(key=KEY), result, 1024) == whole
    read = b.http(key=key_of("root")).call(READER, {"handle": notice(result)["handle"]})
    assert "no result has this handle" in error(read)


def own_token(*users):
    server = mock() | {"env": {"TOKEN": "${user:token}"}}
    return config(*users, servers=[server], labels={}, limits={})


def token_at(replica, name="ann"):
    client = replica.http(key=key_of(name))
    return "mock__inspect" in client.names() and inspect(client, "mock__inspect")["env"]["TOKEN"]


def test_a_users_own_secret_is_given_changed_and_removed_anywhere(gateway):
    a, b = gateway.serve(own_token(user("ann")))
    elsewhere = ConnectPage(b, "mock", "ann")
    ConnectPage(a, "mock", "ann").give(token="first")
    assert "/remove" in elsewhere.get().text and token_at(b) == "first"
    ConnectPage(b, "mock", "ann").give(token="second")
    eventually(lambda: token_at(a) == "second")
    assert ConnectPage(a, "mock", "ann").submit("/remove", secret="token").status_code == 200
    eventually(lambda: not token_at(b))


def test_a_newcomer_with_an_old_name_gets_nothing_until_an_admin_restores_the_account(gateway):
    a, b = gateway.serve(own_token(user("ann")))
    ConnectPage(a, "mock", "ann").give(token="first")
    eventually(lambda: token_at(b) == "first")
    gateway.reload(own_token(user("bob")))
    gateway.reload(own_token(user("ann", keys=[key("new")])))
    assert not token_at(a, "new") and not token_at(b, "new")
    admin.api(b, "POST", "users/ann/accounts/0/restore")
    eventually(lambda: token_at(a, "new") == token_at(b, "new") == "first")


def test_one_sign_in_to_a_server_serves_all_and_is_refreshed_once(gateway, provider):
    a, b, c = gateway.serve(config(user("ann"), servers=[provider.entry()], labels={}), 3)
    redirect = sign_in_to_server(a, b)
    assert browse(redirect.replace(b.url, c.url), {"key": key_of("root")}).status_code == 400
    clients = [it.http("/mcp/notes", key=KEY) for it in (a, b, c) if it.wait_for("notes")]
    assert [client.ask("whoami") for client in clients] == ["ada"] * 3

    for refreshes in (1, 2):
        provider.access.clear()
        calls = [client.start_call("whoami") for client in clients * 10]
        assert [text(call.result()) for call in calls] == ["ada"] * 30
        assert len(provider.refreshed()) == refreshes
    provider.access.clear()
    assert c.run("call", "notes__whoami").stdout == "ada\n"
    assert clients[0].ask("whoami") == "ada" and len(provider.refreshed()) == 3


def test_erasing_an_account_takes_its_grants_approvals_and_marks(gateway):
    a, b = gateway.serve()
    app_at(a).sign_in(Person("ann"))
    a.http(key=KEY).ask("mail__echo")
    assert not can_send(b, KEY)
    gateway.reload(config(user("bob")))
    admin.api(a, "DELETE", "users/ann/accounts/0", expect=204)
    gateway.reload(config(ANN))
    eventually(lambda: admin.api(b, "GET", "users/ann/grants")["grants"] == pending(b) == [])
    eventually(lambda: can_send(b, KEY))
