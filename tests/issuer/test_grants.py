"""The life of a grant: refreshes, restarts, and every way in which it ends."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import bcrypt
import pytest

from harness import WAYS_IN, eventually, fetch
from harness.admin_api import ROOT, api, is_accepted
from harness.browser import person
from harness.console import Console
from harness.issuer import App, Person, Tokens, error_of
from harness.peers import mock
from harness.users import key, key_of

ADA = person("ada")
OTHER_HASH = bcrypt.hashpw(b"another password", bcrypt.gensalt(4)).decode()


def config(*users, oauth_server=True, **more):
    return {"oauth_server": oauth_server, "users": [ROOT, *users], **more}


def stored(remora):
    return sorted((remora.state / "grants").iterdir())


def grants(remora, user="ada"):
    return api(remora, "GET", f"users/{user}/grants")["grants"]


def age_rotations(remora, **by):
    """Restarts with the stored times of all refreshes set back."""
    remora.daemon.stop()
    for path in stored(remora):
        record = json.loads(path.read_text())
        times = record["rotation"]["replaced_at"]
        times[:] = [(datetime.fromisoformat(time) - timedelta(**by)).isoformat() for time in times]
        path.write_text(json.dumps(record))
    remora.restart()


def test_refreshes_within_five_minutes_succeed_and_a_later_reuse_ends_the_grant(remora):
    app = App(remora.serve(config(ADA)))
    first = app.sign_in(Person("ada"))
    with ThreadPoolExecutor(20) as pool:
        renewed = [Tokens.of(it) for it in pool.map(app.refresh, [first.refresh] * 20)]
    assert all(it.refresh != first.refresh and is_accepted(remora, it.access) for it in renewed)

    age_rotations(remora, minutes=4)
    late = Tokens.of(app.refresh(first.refresh))
    age_rotations(remora, minutes=2)
    # Whichever answer the client kept, it goes on working.
    newest = [Tokens.of(app.refresh(kept.refresh)) for kept in (renewed[0], late)][-1]

    assert error_of(app.refresh(first.refresh)) == "invalid_grant"
    assert not is_accepted(remora, newest.access)
    assert error_of(app.refresh(newest.refresh)) == "invalid_grant"
    assert "may have been stolen" in remora.log


def test_a_refresh_token_is_its_clients_alone(remora):
    app = App(remora.serve(config(ADA)))
    tokens, other = app.sign_in(Person("ada")), App(remora)
    assert error_of(other.refresh(tokens.refresh)) == "invalid_grant"
    assert error_of(other.post("revoke", token=tokens.refresh)) == "invalid_grant"
    assert error_of(app.refresh(tokens.access)) == "invalid_grant"
    assert error_of(app.refresh(tokens.access.replace("_at_", "_rt_"))) == "invalid_grant"
    assert app.refresh(tokens.refresh).status_code == 200


def test_a_grant_survives_a_kill_and_no_secret_is_stored_or_logged(remora):
    app = App(remora.serve(config(ADA, log={"level": "trace"}, servers=[mock()])))
    code = app.code(Person(key=key_of("ada")))
    first = Tokens.of(app.redeem(code))
    second = Tokens.of(app.refresh(first.refresh))
    assert remora.http(key=second.access).ask("mock__echo", text="hi") == "hi"
    written = remora.log.encode()
    remora.daemon.kill()
    remora.restart()
    assert is_accepted(remora, first.access) and app.refresh(second.refresh).status_code == 200

    written += b"".join(path.read_bytes() for path in remora.state.rglob("*") if path.is_file())
    for secret in (code, first.access, first.refresh, second.access, second.refresh, key_of("ada")):
        assert secret[-20:].encode() not in written


def test_a_damaged_or_newer_record_costs_only_its_own_grant(remora):
    app = App(remora.serve(config(ADA)))
    tokens = [app.sign_in(Person("ada")).access for _ in range(3)]
    damaged, newer, _ = stored(remora)
    damaged.write_text(damaged.read_text()[:40])
    newer.write_text('{"version": 2}')
    remora.restart()
    assert sum(is_accepted(remora, token) for token in tokens) == 1
    assert "a newer Remora wrote it" in remora.log and len(stored(remora)) == 3


def test_a_refresh_that_cannot_be_stored_changes_nothing(remora):
    app = App(remora.serve(config(ADA)))
    tokens = app.sign_in(Person("ada"))
    folder = remora.state / "grants"
    moved = folder.rename(remora.state / "moved")
    folder.touch()
    assert error_of(app.refresh(tokens.refresh)) == "temporarily_unavailable"
    folder.unlink()
    moved.rename(folder)
    assert app.refresh(tokens.refresh).status_code == 200


def test_revoking_also_removes_a_record_that_could_not_be_read(remora):
    app = App(remora.serve(config(ADA)))
    tokens = app.sign_in(Person("ada"))
    stored(remora)[0].write_text("{")
    remora.restart()
    assert app.post("revoke", token=tokens.refresh).status_code == 200
    assert stored(remora) == []


def test_a_missing_secret_makes_no_client_give_up_and_its_grant_can_still_be_ended(remora):
    app = App(remora.serve(config(ADA)))
    tokens = app.sign_in(Person("ada"))
    [grant] = grants(remora)
    remora.reload(config(ADA | {"password_hash": "${NOT_SET}"}))
    assert error_of(app.refresh(tokens.refresh)) == "temporarily_unavailable"
    page = Console(remora, "root").page("/users/ada")
    assert grant["id"] in page and "suspended" in page


def test_a_stream_ends_with_its_token(remora):
    app = App(remora.serve(config(ADA)))
    tokens = app.sign_in(Person("ada"))
    # A token lasts no longer than its grant would at the time.
    remora.reload(config(ADA, oauth_server={"sign_in_lifetime": "8s"}))
    brief = Tokens.of(app.refresh(tokens.refresh))
    remora.reload(config(ADA))
    on_sse, stream = remora.sse(key=brief.access), remora.http(key=brief.access).listen()
    assert on_sse.ended.wait(30) and stream.wait()
    assert not is_accepted(remora, brief.access) and is_accepted(remora, tokens.access)


def by_api(remora, app, tokens):
    api(remora, "DELETE", f"users/ada/grants/{grants(remora)[0]['id']}", expect=204)


def by_console(remora, app, tokens):
    path = f"/users/ada/grants/{grants(remora)[0]['id']}/delete"
    assert Console(remora, "ada").submit(path).status == 303


def by_access_token(remora, app, tokens):
    assert app.post("revoke", token=tokens.access).status_code == 200


def by_refresh_token(remora, app, tokens):
    assert app.post("revoke", token=tokens.refresh).status_code == 200


@pytest.mark.parametrize("end", [by_api, by_console, by_access_token, by_refresh_token])
def test_ending_a_grant_stops_its_streams_and_calls_at_once(remora, gate, journal, end):
    servers = [mock(journal=journal)]
    app = App(remora.serve(config(ADA, servers=servers, admin={"read_only": True})))
    other, tokens = (app.sign_in(Person("ada")) for _ in range(2))
    on_sse, *on_http = (remora.connect(*way, key=tokens.access) for way in WAYS_IN)
    streams = [client.listen() for client in on_http]
    call = gate.hold(on_http[-1], "mock__wait")

    end(remora, app, tokens)
    assert on_sse.ended.wait(30) and all(stream.wait() for stream in streams)
    assert call.error().message == "The caller may no longer make this call"
    remora.restart()
    assert not is_accepted(remora, tokens.access) and is_accepted(remora, other.access)
    assert error_of(app.refresh(tokens.refresh)) == "invalid_grant"
    assert app.post("revoke", token=tokens.refresh).status_code == 200


@pytest.mark.parametrize(
    ("way", "changed"),
    [
        ({"name": "ada"}, config()),
        ({"name": "ada"}, config(ADA | {"password_hash": OTHER_HASH})),
        ({"name": "ada"}, config(ADA, oauth_server=False)),
        ({"key": key_of("ada")}, config(ADA | {"keys": [key("other") | {"name": "ada"}]})),
        ({"key": key_of("ada")}, config(ADA | {"keys": [key("ada", scopes=["metrics"])]})),
        ({"key": key_of("ada")}, config(ADA | {"keys": [key("ada", expires="2020-01-01")]})),
        ({"key": key_of("ada")}, config(ADA | {"keys": []}, person("bob", keys=[key("ada")]))),
    ],
    ids=["user", "password", "switch", "key", "scope", "expiry", "owner"],
)
def test_a_grant_holds_only_while_the_files_bear_it_out(remora, way, changed):
    app = App(remora.serve(config(ADA)))
    tokens, code = app.sign_in(Person(**way)), app.code(Person(**way))
    stream = remora.http(key=tokens.access).listen()
    remora.reload(changed)
    assert stream.wait() and not is_accepted(remora, tokens.access)
    assert app.refresh(tokens.refresh).status_code in (400, 404)
    assert app.redeem(code).status_code in (400, 404)

    remora.reload(config(ADA))
    assert is_accepted(remora, tokens.access)


def test_rights_come_from_the_live_files(remora):
    servers = [mock(tools=["echo", "count"])]
    app = App(remora.serve(config(person("ada", allow=["mock/echo"]), servers=servers)))
    client = remora.http(key=app.sign_in(Person("ada"), server="mock").access)
    assert client.names() == ["mock__echo"]
    remora.reload(config(ADA | {"deny": ["mock/echo"]}, servers=servers))
    assert client.names() == ["mock__count"]
    client.ask("mock__count")
    entry = eventually(lambda: api(remora, "GET", "logs?method=tools/call")["entries"])[0]
    assert (entry["user"], entry["key"]) == ("ada", "oauth:Notes app")


def test_a_newcomer_gets_no_grant_of_the_name_and_an_erased_account_leaves_none(remora):
    app = App(remora.serve(config(ADA)))
    tokens = app.sign_in(Person("ada"))
    remora.reload(config())
    remora.reload(config(ADA | {"password_hash": OTHER_HASH, "keys": [key("newcomer")]}))
    assert not is_accepted(remora, tokens.access) and grants(remora) == []
    [suspended] = api(remora, "GET", "accounts")["accounts"]
    api(remora, "DELETE", f"users/ada/accounts/{suspended['account']}", expect=204)
    eventually(lambda: not stored(remora))


def test_a_sign_in_ends_with_its_lifetime_and_old_tokens_count_as_no_guesses(remora):
    app = App(remora.serve(config(ADA)))
    earlier = app.sign_in(Person("ada"))
    remora.reload(config(ADA, oauth_server={"sign_in_lifetime": "4s"}))
    tokens = app.sign_in(Person("ada"))
    assert tokens.expires_in <= 4
    assert remora.http(key=tokens.access).listen().wait()
    eventually(lambda: not is_accepted(remora, earlier.access))
    for expired in (earlier, tokens):
        assert error_of(app.refresh(expired.refresh)) == "invalid_grant"
    for token in [tokens.access, earlier.access, tokens.access[:-4] + "AAAA"] * 20:
        response = fetch(f"{remora.url}/mcp", {}, key=token)
        assert response.status == 401
        assert 'error="invalid_token"' in response.headers["WWW-Authenticate"]


def test_a_user_sees_and_ends_only_their_own_grants(remora):
    app = App(remora.serve(config(ADA, person("bob"))), client_name="<b>Notes</b>")
    tokens = app.sign_in(Person(key=key_of("ada")))
    [grant] = grants(remora)
    assert (grant["client"], grant["host"], grant["key"]) == ("<b>Notes</b>", "127.0.0.1:1", "ada")
    assert datetime.now(UTC) - datetime.fromisoformat(grant["last_used"]) < timedelta(minutes=2)
    page = Console(remora, "ada").page("/users/ada")
    assert grant["id"] in page and "<b>Notes" not in page

    bob = Console(remora, "bob")
    assert grant["id"] not in bob.page("/users/bob")
    assert bob.submit(f"/users/ada/grants/{grant['id']}/delete").status == 403
    assert bob.submit(f"/users/bob/grants/{grant['id']}/delete").status == 404
    assert is_accepted(remora, tokens.access)
    api(remora, "GET", "users/nobody/grants", expect=404)


def test_past_a_hundred_grants_the_one_unused_for_longest_goes(remora):
    app = App(remora.serve(config(ADA)))
    of_root, ada = app.sign_in(Person("root")), Person("ada")
    first = app.sign_in(ada)
    created = grants(remora)[0]["last_used"]
    eventually(lambda: datetime.now(UTC) - datetime.fromisoformat(created) > timedelta(seconds=1))
    for _ in range(100):
        app.sign_in(ada)
    assert len(grants(remora)) == 100
    assert not is_accepted(remora, first.access) and is_accepted(remora, of_root.access)
