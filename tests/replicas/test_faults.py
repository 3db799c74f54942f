"""A Valkey that is down, slow, full, emptied or set back, and a replica that is cut off."""

import signal
from collections import Counter

import pytest

from harness import admin_api as admin
from harness import eventually, fetch, text
from harness.approvals import decide, error, held, pending
from harness.connect import ConnectPage
from harness.console import Console
from harness.fleet import (
    app_at,
    can_send,
    config,
    in_step,
    outcome,
    shared_state,
    sign_in_to_server,
    status_of,
)
from harness.issuer import Person, Tokens, error_of
from harness.observing import metrics
from harness.peers import mock
from harness.results import READER, notice
from harness.users import key_of, user

KEY = key_of("ann")
WHY = "cannot reach its shared state"


def count(replica, calls):
    client = replica.http(key=key_of("lim"))
    return Counter(map(outcome, [client.start_call("plain__echo") for _ in range(calls)]))


def has_noticed_loss(*replicas):
    return all(it["lost_at"] and it["state"] == "up" for it in map(shared_state, replicas))


@pytest.mark.parametrize("fault", ["down", "stalled"])
def test_what_needs_valkey_fails_and_says_why_and_the_rest_goes_on(fleet, valkey, journal, fault):
    a, b = fleet.serve(config(journal=journal))
    app, console, client = app_at(a), Console(a, "root"), a.http(key=KEY)
    tokens = app.sign_in(Person("ann"))
    approval = held(client.call("door__echo"))
    decide(b, approval)
    elsewhere = notice(b.http(key=KEY).call("plain__echo", {"text": "x" * 5000}))["handle"]
    assert count(b, 59) + count(a, 1) == {"ran": 60}
    assert 'id="shared-state"' in console.page("/")

    valkey.kill() if fault == "down" else valkey.process.send_signal(signal.SIGSTOP)
    since = journal.from_now()
    for tool in ("door__echo", "mail__echo", "out__echo"):
        assert WHY in error(client.call(tool))
    assert since.calls() == []
    assert WHY in error(client.call(READER, {"handle": elsewhere}))
    here = notice(client.call("plain__echo", {"text": "x" * 5000}))["handle"]
    assert "xxx" in client.ask(READER, handle=here)
    assert count(a, 50) == {"ran": 40, "limited": 10}
    eventually(lambda: status_of(a, tokens.access) == 503)
    assert error_of(app.refresh(tokens.refresh)) == "temporarily_unavailable"
    assert console.status_at(a) == 503
    assert WHY in admin.api(a, "GET", "approvals", expect=503)["error"]
    assert "is down" in a.run("status").stdout and fetch(f"{a.url}/readyz").status == 200
    assert metrics(a)["remora_shared_state_up"] == 0
    assert metrics(a)["remora_shared_state_failures_total"] > 0

    valkey.start() if fault == "down" else valkey.process.send_signal(signal.SIGCONT)
    assert not shared_state(in_step(a))["lost_at"] and metrics(a)["remora_shared_state_up"] == 1
    assert status_of(a, tokens.access) == console.status_at(a) == 200
    assert Tokens.of(app.refresh(tokens.refresh)) and can_send(a, KEY)
    assert outcome(client.start_call("door__echo")) == "ran"
    assert count(a, 1) + count(in_step(b), 1) == {"limited": 2}


def test_a_replica_that_is_cut_off_answers_503_and_then_learns_what_it_missed(fleet):
    a, b = fleet.serve()
    app = app_at(a)
    kept, revoked = app.sign_in(Person("ann")), app.sign_in(Person("ann"))
    assert status_of(b, revoked.access) == 200
    b.relay.flowing.clear()
    app.post("revoke", token=revoked.access)
    new = app.sign_in(Person("ann"))
    a.http(key=KEY).ask("mail__echo")
    assert status_of(b, new.access) == 503
    eventually(lambda: status_of(b, revoked.access) == status_of(b, kept.access) == 503)
    assert status_of(b, KEY) == status_of(a, kept.access) == 200

    b.relay.flowing.set()
    in_step(b)
    assert [status_of(b, it.access) for it in (kept, revoked, new)] == [200, 401, 200]
    assert not can_send(b, KEY) and not shared_state(b)["lost_at"]


def test_a_spend_whose_answer_is_lost_runs_nothing_and_is_not_repeated(fleet, journal):
    a, b = fleet.serve(config(journal=journal))
    decide(b, held(a.http(key=KEY).call("door__echo")))

    class StopAfterWrite:
        """Lets the write reach Valkey, and nothing after it come back."""

        def __iter__(self):
            if b"\r\nput\r\n" in a.relay.passed:
                a.relay.flowing.clear()
                a.relay.flowing.wait()
            return iter(())

    a.relay.passed.clear()
    a.relay.replacements = StopAfterWrite()
    assert WHY in error(a.http(key=KEY).call("door__echo"))
    a.relay.replacements = ()
    a.relay.flowing.set()
    assert [outcome(it.http(key=KEY).start_call("door__echo")) for it in (in_step(a), b)] == [
        "held"
    ] * 2
    assert journal.calls() == []


@pytest.mark.parametrize("loss", ["flushed", "restored", "restored while no replica runs"])
def test_nothing_that_was_revoked_spent_or_marked_comes_back(fleet, valkey, journal, loss):
    a, b = fleet.serve(config(journal=journal))
    app, signed_out, client = app_at(a), Console(a, "ann"), a.http(key=KEY)
    tokens = app.sign_in(Person("ann"))
    decide(b, held(client.call("door__echo")))
    valkey.back_up()
    client.ask("door__echo")
    client.ask("mail__echo")
    app.post("revoke", token=tokens.refresh)
    signed_out.submit("/logout")

    if loss == "flushed":
        valkey("FLUSHALL")
    elif loss == "restored":
        b.relay.cut()
        valkey.restore()
        eventually(lambda: has_noticed_loss(a))
        b.relay.is_cut = False
    else:
        a.daemon.stop(), b.daemon.stop()
        valkey.restore()
        fleet.restart()
    eventually(lambda: has_noticed_loss(a, b))
    for replica in (a, b):
        assert status_of(replica, tokens.access) == 401 and signed_out.status_at(replica) == 303
        assert outcome(replica.http(key=KEY).start_call("door__echo")) == "held"
        assert not can_send(replica, KEY) and not can_send(replica, key_of("other"))
    assert journal.calls() == ["echo"] * 2
    assert admin.api(b, "GET", "users/ann/marks")["unknown"]
    assert metrics(b)["remora_shared_state_last_loss_timestamp_seconds"] > 0

    assert "lost data" in Console(b, "root").page("/") and "lost data" in a.run("status").stdout
    admin.api(a, "DELETE", "users/ann/marks", expect=204)
    tokens = app.sign_in(Person("ann"))
    fleet.restart()
    assert can_send(b, KEY) and can_send(b, tokens.access)


def test_older_data_is_noticed_although_other_changes_have_been_made_on_top(fleet, valkey):
    a, b = fleet.serve()
    valkey.back_up()
    b.relay.cut()
    a.http(key=KEY).ask("mail__echo")
    a.relay.cut()
    valkey.restore()
    b.relay.is_cut = False
    client = in_step(b).http(key=KEY)
    for number in range(5):
        held(client.call("door__echo", {"text": str(number)}))
    a.relay.is_cut = False
    eventually(lambda: has_noticed_loss(a, b))
    assert not can_send(b, KEY)


def test_a_new_replica_that_comes_first_to_an_emptied_valkey_hides_nothing(fleet, valkey):
    [a] = fleet.serve(count=1)
    a.http(key=KEY).ask("mail__echo")
    a.relay.cut()
    valkey("FLUSHALL")
    [new] = fleet.serve(count=1)
    a.relay.is_cut = False
    eventually(lambda: has_noticed_loss(a, new))
    assert not can_send(new, KEY)


def test_a_mark_that_was_evicted_counts_as_a_loss(fleet, valkey):
    [a] = fleet.serve(count=1)
    a.http(key=KEY).ask("mail__echo")
    assert valkey("DEL", "remora:record:marks:ann") == "1"
    fleet.restart()
    assert not can_send(in_step(a), KEY)


def test_older_data_keeps_sign_ins_and_brings_back_no_secret(fleet, valkey, provider):
    own = mock() | {"env": {"TOKEN": "${user:token}"}}
    a, b = fleet.serve(config(user("ann"), servers=[provider.entry(), own], labels={}))
    sign_in_to_server(a, b)
    ConnectPage(a, "mock", "ann").give(token="removed")
    valkey.back_up()
    ConnectPage(a, "mock", "ann").submit("/remove", secret="token")
    provider.access.clear()
    assert a.wait_for("notes") and a.http(key=KEY).ask("notes__whoami") == "ada"
    b.relay.cut()
    valkey.restore()
    eventually(lambda: has_noticed_loss(a) and not valkey.names("*record:secrets*"))
    b.relay.is_cut = False
    provider.access.clear()
    client = in_step(b).http(key=KEY)
    eventually(lambda: client.ask("notes__whoami") == "ada" and "mock__echo" not in client.names())


def test_a_sign_in_serves_through_an_outage_and_is_not_refreshed_alone(fleet, valkey, provider):
    a, b = fleet.serve(config(user("ann"), servers=[provider.entry()], labels={}))
    sign_in_to_server(a, b)
    client = a.wait_for("notes") and a.http("/mcp/notes", key=KEY)
    valkey.kill()
    assert in_step(a, "down") and client.ask("whoami") == "ada"
    provider.access.clear()
    assert "shared state" in text(client.call("whoami")) and provider.refreshed() == []
    valkey.start()
    eventually(lambda: client.ask("whoami") == "ada")


def test_a_full_valkey_takes_no_mark_but_still_a_revocation(fleet, valkey):
    a, b = fleet.serve()
    app = app_at(a)
    tokens = app.sign_in(Person("ann"))
    valkey("CONFIG", "SET", "maxmemory", 1)
    assert WHY in error(a.http(key=KEY).call("mail__echo"))
    assert count(a, 3) == {"ran": 3} and pending(b) == []
    fleet.reload(config(log={"level": "debug"}))
    assert status_of(b, tokens.access) == 200
    assert app.post("revoke", token=tokens.access).status_code == 200
    eventually(lambda: status_of(b, tokens.access) == 401)


def test_a_replica_starts_while_valkey_is_down_and_joins_when_it_is_back(fleet, valkey):
    [a] = fleet.serve(count=1)
    tokens = app_at(a).sign_in(Person("ann"))
    valkey.kill()
    a.restart()
    new = fleet.new_replica().serve(fleet.shared(config()))
    for replica in (a, new):
        assert replica.http(key=KEY).ask("plain__echo", text="hi") == "hi"
        assert status_of(replica, tokens.access) == 503
    valkey.start()
    for replica in (a, new):
        assert eventually(lambda it=replica: {status_of(it, tokens.access)} - {503}) == {200}
        assert replica.status()["warnings"] == a.status()["warnings"]
