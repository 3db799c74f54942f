"""A Valkey that is down, slow, full, emptied or set back, and a replica that is cut off."""

import signal
import time
from collections import Counter

import pytest

from harness import admin_api as admin
from harness import eventually, fetch, text
from harness.approvals import decide, error, held, pending
from harness.connect import ConnectPage
from harness.console import Console
from harness.fleet import (
    OWN,
    app_at,
    can_send,
    config,
    in_step,
    outcome,
    shared_state,
    sign_in_to_server,
    status_of,
    token_at,
)
from harness.issuer import Person, Tokens, error_of
from harness.observing import metrics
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


@pytest.mark.parametrize("action", ["revoke", "refresh"])
def test_a_grant_that_was_evicted_is_neither_left_in_use_nor_written_back(fleet, valkey, action):
    a, b = fleet.serve()
    app = app_at(a)
    tokens = app.sign_in(Person("ann"))
    assert status_of(b, tokens.access) == 200
    assert valkey("DEL", *valkey.names("*record:grants*")) == "1"
    if action == "revoke":
        assert app.post("revoke", token=tokens.access).status_code == 200
    assert error_of(app_at(b, app).refresh(tokens.refresh)) == "invalid_grant"
    eventually(lambda: status_of(a, tokens.access) == status_of(b, tokens.access) == 401)
    assert has_noticed_loss(a, b)


def with_credentials(fleet, provider):
    """Two replicas, where ann has given a secret and the gateway has signed in to `notes`."""
    a, b = fleet.serve(config(user("ann"), servers=[provider.entry(), OWN], labels={}))
    sign_in_to_server(a, b)
    ConnectPage(a, "own", "ann").give(token="given")
    eventually(lambda: token_at(b, "ann") and whoami(a) == whoami(b) == "ada")
    return a, b


def whoami(replica):
    return text(replica.http(key=KEY).call("notes__whoami"))


def test_older_data_keeps_secrets_and_sign_ins_if_none_has_changed(fleet, valkey, provider):
    a, b = with_credentials(fleet, provider)
    ended = a.http(revision="2025-06-18", key=KEY)
    ended.end_session()
    valkey.back_up()
    app_at(a).sign_in(Person(key=KEY))
    valkey.restore()
    eventually(lambda: has_noticed_loss(a, b))
    fleet.restart()
    assert token_at(in_step(b), "ann") == "given" and whoami(b) == "ada"
    assert ended.start("ping").status == 404


@pytest.mark.parametrize("first", ["the remover", "the remover, restarted", "one that saw less"])
def test_older_data_brings_back_no_secret_or_sign_in(fleet, valkey, provider, first):
    a, b = with_credentials(fleet, provider)
    valkey.back_up()
    app_at(b).sign_in(Person(key=KEY))
    b.relay.cut()
    ConnectPage(a, "own", "ann").submit("/remove", secret="token")
    a.run("logout", "notes")
    a.relay.cut()
    if first == "the remover, restarted":
        a.restart()
    valkey.restore()
    for replica in [b, a] if first == "one that saw less" else [a, b]:
        replica.relay.is_cut = False
        eventually(lambda it=replica: has_noticed_loss(it))
    for replica in (a, b):
        eventually(lambda it=replica: not token_at(it, "ann") and "needs a sign-in" in whoami(it))

    # The same backup again, now that the replicas have seen nothing but its removals.
    valkey.restore()
    fleet.restart()
    assert not token_at(in_step(a), "ann") and "needs a sign-in" in whoami(a)


def test_a_replica_that_was_cut_off_writes_no_stale_secret_back(fleet, valkey, provider):
    a, b = with_credentials(fleet, provider)
    valkey.back_up()
    b.relay.cut()
    app_at(a).sign_in(Person(key=KEY))
    a.relay.cut()
    valkey.restore()
    b.relay.is_cut = False
    ConnectPage(in_step(b), "own", "ann").submit("/remove", secret="token")
    a.relay.is_cut = False
    eventually(lambda: has_noticed_loss(a, b) and not token_at(a, "ann"))
    assert not token_at(b, "ann") and valkey.names("*record:secrets*") == []


def test_a_full_valkey_lets_no_replica_spend_a_refresh_token(fleet, valkey, provider):
    a, b = with_credentials(fleet, provider)
    valkey("CONFIG", "SET", "maxmemory", 1)
    provider.access.clear()
    assert "out of memory" in whoami(a) and "out of memory" in whoami(b)
    assert provider.refreshed() == []
    valkey("CONFIG", "SET", "maxmemory", 0)
    eventually(lambda: whoami(a) == whoami(b) == "ada")


def test_a_refresh_that_is_not_saved_keeps_the_others_from_refreshing(fleet, valkey, provider):
    a, b = with_credentials(fleet, provider)
    exchange = provider.exchange_refresh_token

    async def fill_and_exchange(*arguments):
        valkey("CONFIG", "SET", "maxmemory", 1)
        return await exchange(*arguments)

    provider.exchange_refresh_token = fill_and_exchange
    provider.access.clear()
    assert whoami(a) == "ada" and valkey.names("*lock:*")
    valkey("CONFIG", "SET", "maxmemory", 0)
    assert whoami(b) == "ada" and len(provider.refreshed()) == 1
    eventually(lambda: valkey.names("*lock:*") == [])


def test_a_valkey_that_answers_each_request_late_counts_as_down(fleet):
    [a] = fleet.serve(count=1)

    class Delay:
        def __iter__(self):
            time.sleep(0.25)
            return iter(())

    a.relay.replacements = Delay()
    client = in_step(a, "down").http(key=KEY)
    assert shared_state(a)["error"] == "it is too slow"
    assert WHY in error(client.call("mail__echo")) and WHY in error(client.call("door__echo"))
    assert count(a, 2) == {"ran": 2}
    a.relay.replacements = ()
    assert outcome(in_step(a).http(key=KEY).start_call("mail__echo")) == "ran"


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
