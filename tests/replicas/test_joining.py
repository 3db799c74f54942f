"""Setting `shared_state`: connecting, carrying a folder over, accounts, and what Valkey sees."""

import hmac
import json
import os
import re
from urllib.parse import quote

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from harness import admin_api as admin
from harness import eventually, text
from harness.approvals import decide, held, pending
from harness.connect import ConnectPage
from harness.console import Console
from harness.fleet import (
    ANN,
    OWN,
    app_at,
    can_send,
    config,
    in_step,
    new_age_key,
    outcome,
    shared_state,
    sign_in_to_server,
    status_of,
    token_at,
)
from harness.issuer import Person, Tokens
from harness.oauth import sign_in
from harness.tls import authority, issue
from harness.users import key, key_of, user
from harness.valkey import Valkey

KEY = key_of("ann")
OLD_ANN, NEW_ANN = user("ann"), user("ann", keys=[key("new")])


def with_own(*users, servers=()):
    files = config(*users)
    return files | {"servers": [*files["servers"], OWN, *servers]}


def test_tls_a_client_certificate_and_a_password_that_changes_with_no_restart(remora, tmp_path):
    for name, content in zip(["cert.pem", "key.pem"], issue(), strict=True):
        remora.write(content, name)
    remora.write(authority().cert_pem.bytes().decode(), "ca.pem")
    files = {"cert-file": "cert.pem", "key-file": "key.pem", "ca-cert-file": "ca.pem"}
    tls = {name: remora.folder / file for name, file in files.items()}
    ours = {"cert_file": "./cert.pem", "key_file": "./key.pem", "ca_file": "./ca.pem"}
    with Valkey(tmp_path, password="p@ss/word", tls=tls) as valkey:

        def settings(password, **more):
            url = f"rediss://:{quote(password, safe='')}@127.0.0.1:{valkey.tls_port}/3"
            return config(shared_state={"url": url, "prefix": "team:a", **more})

        remora.serve(settings("p@ss/word"))
        assert "certificate" in shared_state(remora)["error"]
        remora.reload(settings("wrong-password", tls=ours))
        eventually(lambda: re.search("(?i)auth|password", shared_state(remora)["error"]))
        remora.reload(settings("p@ss/word", tls=ours))
        in_step(remora).http(key=KEY).ask("mail__echo")
        assert "team:a:record:marks:ann" in valkey("-n", 3, "KEYS", "*") and valkey.names() == []
        said = remora.log + str(remora.status())
        assert not re.search("p@ss|p%40ss|wrong-password", said)


@pytest.mark.parametrize(
    ("entry", "fault"),
    [
        ({"url": "http://:hunter2hunter2@127.0.0.1"}, "`url` should be redis://"),
        ({"url": "redis://127.0.0.1/first"}, "`url` should be redis://"),
        ({"url": "redis://127.0.0.1", "tls": {"insecure": True}}, "needs a rediss:// URL"),
        ({"url": "redis://127.0.0.1", "prefix": "a b"}, "`prefix` takes letters"),
        ({"prefix": "a"}, "url"),
    ],
)
def test_a_mistake_in_the_settings_is_named(remora, entry, fault):
    remora.write({"shared_state": entry})
    said = remora.run("validate", expect=1)
    assert fault in said.stdout + said.stderr and "hunter2" not in said.stdout + said.stderr


def test_a_replica_whose_url_is_missing_does_not_start_by_itself(remora):
    remora.write({"shared_state": {"url": "${VALKEY_URL}"}})
    assert "VALKEY_URL" in remora.run("serve", "--listen", "127.0.0.1:0", expect=1).stderr
    # As in a pull request's checks.
    remora.run("lock")
    remora.serve({"shared_state": {"url": "${VALKEY_URL:-}"}})
    assert remora.status()["shared_state"] is None


def test_another_key_is_refused_and_another_prefix_is_another_gateway(fleet):
    [a] = fleet.serve(count=1)
    a.http(key=KEY).ask("mail__echo")
    other = fleet.new_replica()
    other.serve(fleet.shared(config()), env={"REMORA_AGE_KEY": new_age_key()})
    assert shared_state(other)["error"].startswith("it is encrypted with another key")
    other.reload(config(shared_state={"url": "${VALKEY_URL}", "prefix": "other"}))
    assert other.status()["restart_needed"]
    other.restart()
    assert can_send(in_step(other), KEY) and not can_send(a, KEY)


def test_the_key_is_rotated_in_two_rounds_with_every_other_replica_up(fleet):
    a, b = fleet.serve(with_own())
    a.http(key=KEY).ask("mail__echo")
    old, new = fleet.age_key, new_age_key()
    secrets = iter(["one", "two", "three", "four"])
    for keys in (f"{old}\n{new}", f"{new}\n{old}"):
        for restarted, other in [(a, b), (b, a)]:
            restarted.env["REMORA_AGE_KEY"] = keys
            restarted.restart()
            secret = next(secrets)
            ConnectPage(in_step(restarted), "own", "ann").give(token=secret)
            eventually(lambda it=other, secret=secret: token_at(it, "ann") == secret)
            assert not can_send(other, KEY) and can_send(other, key_of("other"))


def test_a_record_of_a_newer_release_is_left_alone_and_allows_nothing(fleet, valkey):
    [a] = fleet.serve(count=1)
    tokens = app_at(a).sign_in(Person("ann"))
    a.http(key=KEY).ask("mail__echo")
    cipher = AESGCM(hmac.digest(fleet.age_key.encode(), b"remora/v1/shared state", "sha256"))
    for name in valkey.names("*record:grants*") + valkey.names("*record:marks*"):
        nonce, bound_to = os.urandom(12), name.removeprefix("remora:record:").encode()
        sealed = cipher.encrypt(nonce, json.dumps({"version": 2}).encode(), bound_to)
        valkey("-x", "SET", name, stdin=b"\x01" + nonce + sealed)
    before = valkey("GET", "remora:record:marks:ann")
    a.restart()
    assert status_of(in_step(a), tokens.access) == 503 and not can_send(a, key_of("other"))
    assert a.http(key=KEY).call("mail__echo")["isError"]
    assert valkey("GET", "remora:record:marks:ann") == before


def test_a_record_that_is_put_in_anothers_place_is_not_believed(fleet, valkey):
    [a] = fleet.serve(count=1)
    for name in ("ann", "root"):
        a.http(key=key_of(name)).ask("mail__echo")
    valkey("COPY", "remora:record:marks:root", "remora:record:marks:ann", "REPLACE")
    a.restart()
    assert admin.api(in_step(a), "GET", "users/ann/marks") == {"marks": [], "unknown": True}


def test_a_new_replica_reads_more_than_one_page(fleet):
    [a] = fleet.serve(count=1)
    client = a.http(key=KEY)
    ids = {held(client.call("door__echo", {"text": str(it) * 400_000}))["id"] for it in range(4)}
    [b] = fleet.serve(count=1)
    assert {approval["id"] for approval in pending(b)} == ids


def test_a_folder_is_carried_over_once(fleet, valkey, provider):
    files = with_own(servers=[provider.entry()])
    a = fleet.new_replica().serve(files)
    app, signed_out, live = app_at(a), Console(a, "ann"), Console(a, "ann")
    tokens, client = app.sign_in(Person("ann")), a.http(key=KEY)
    decide(a, held(client.call("door__echo")))
    client.ask("mail__echo")
    signed_out.submit("/logout")
    ConnectPage(a, "own", "ann").give(token="given")
    sign_in_to_server(a, a)
    ended = a.http(revision="2025-06-18", key=KEY)
    ended.end_session()

    a.reload(fleet.shared(files))
    assert a.status()["restart_needed"]
    a.restart()
    [b] = fleet.serve(files, count=1)
    assert Tokens.of(app_at(b, app).refresh(tokens.refresh))
    assert outcome(b.http(key=KEY).start_call("door__echo")) == "ran"
    assert not can_send(b, KEY) and can_send(b, key_of("other"))
    eventually(lambda: (signed_out.status_at(b), live.status_at(b)) == (303, 200))
    assert token_at(b, "ann") == "given" and b.http(key=KEY).ask("notes__whoami") == "ada"
    ended.url = f"{b.url}/mcp"
    assert ended.start("ping").status == 404

    valkey("FLUSHALL")
    fleet.restart()
    assert status_of(in_step(a), tokens.access) == 401 and not token_at(a, "ann")
    assert outcome(a.http(key=KEY).start_call("door__echo")) == "held"


def test_going_back_to_the_folder_is_a_loss(fleet):
    [a] = fleet.serve(count=1)
    a.http(key=KEY).ask("mail__echo")
    a.write(config())
    for _ in range(2):
        a.restart()
        assert not can_send(a, KEY)
    admin.api(a, "DELETE", "users/ann/marks", expect=204)
    assert can_send(a, KEY)


def test_sharing_again_brings_back_nothing_that_either_side_has_removed(fleet, provider):
    names = ["kept", "changed", "removed-here", "removed-there"]
    files = with_own(user("ann"), *map(user, names), servers=[provider.entry()])
    a, b = fleet.serve(files)
    tokens = app_at(a).sign_in(Person(key=KEY))
    sign_in_to_server(a, a)
    for name in names:
        ConnectPage(a, "own", name).give(token="before")

    a.write(files)
    a.restart()
    assert status_of(a, tokens.access) == 401
    ConnectPage(a, "own", "changed").give(token="meanwhile")
    ConnectPage(a, "own", "removed-here").submit("/remove", secret="token")
    ConnectPage(b, "own", "removed-there").submit("/remove", secret="token")

    a.write(fleet.shared(files))
    a.restart()
    wanted = ["before", "meanwhile", False, False]
    for replica in (in_step(a), b):
        eventually(lambda it=replica: [token_at(it, name) for name in names] == wanted)
        assert status_of(replica, tokens.access) == 401
        assert "needs a sign-in" in text(replica.http(key=KEY).call("notes__whoami"))

    tokens = app_at(a).sign_in(Person(key=KEY))
    a.restart()
    assert status_of(in_step(a), tokens.access) == 200


def test_logout_ends_a_sign_in_that_has_yet_to_be_carried_over(fleet, provider):
    files = config(user("ann"), servers=[provider.entry()], labels={})
    a = fleet.new_replica()
    a.write({"servers": [provider.entry()]})
    sign_in(a)
    a.write(fleet.shared(files))
    assert "Signed out" in a.run("logout", "notes").stdout
    assert "needs a sign-in" in text(in_step(a.serve()).http(key=KEY).call("notes__whoami"))


def test_a_gateway_on_stdio_carries_its_sign_ins_over_once(fleet, valkey, provider):
    files, laptop = {"servers": [provider.entry()]}, fleet.new_replica()
    laptop.write(files)
    sign_in(laptop)
    laptop.write(fleet.shared(files))
    assert laptop.stdio().ask("notes__whoami") == "ada" and valkey.names("*record:sign-ins*")
    valkey("FLUSHALL")
    assert "needs a sign-in" in text(laptop.stdio().call("notes__whoami"))


def test_login_and_logout_with_no_daemon_reach_the_fleet(fleet, provider):
    files = config(user("ann"), servers=[provider.entry()], labels={})
    [a] = fleet.serve(files, count=1)
    laptop = fleet.new_replica()
    laptop.write(fleet.shared({"servers": [provider.entry()]}))
    sign_in(laptop)
    assert a.wait_for("notes") and a.http(key=KEY).ask("notes__whoami") == "ada"
    assert "Signed out" in laptop.run("logout", "notes").stdout
    eventually(lambda: "needs a sign-in" in text(a.http(key=KEY).call("notes__whoami")))


@pytest.mark.parametrize("starts_in_outage", [False, True])
def test_a_new_replica_gives_a_newcomer_nothing_of_the_earlier_user(fleet, starts_in_outage):
    [a] = fleet.serve(with_own(OLD_ANN), count=1)
    ConnectPage(a, "own", "ann").give(token="of the old")
    fleet.reload(with_own(user("bob")))
    fleet.reload(with_own(NEW_ANN))
    tokens = app_at(a).sign_in(Person(key=key_of("new")))

    new = fleet.new_replica()
    new.relay.is_cut = starts_in_outage
    new.serve(fleet.shared(with_own(NEW_ANN)))
    new.relay.is_cut = False
    assert not token_at(in_step(new), "new") and status_of(new, tokens.access) == 200
    ConnectPage(new, "own", "new").give(token="of the new")
    eventually(lambda: token_at(a, "new") == "of the new")


@pytest.mark.parametrize("order", [1, -1], ids=["longer history first", "shorter history first"])
def test_folders_that_number_accounts_differently_keep_each_persons_things_apart(fleet, order):
    longer = fleet.new_replica().serve(with_own(OLD_ANN))
    ConnectPage(longer, "own", "ann").give(token="of the old")
    longer.reload(with_own(user("bob")))
    longer.reload(with_own(NEW_ANN))
    shorter = fleet.new_replica().serve(with_own(NEW_ANN))
    tokens = [app_at(it).sign_in(Person(key=key_of("new"))) for it in (longer, shorter)][::order]

    for replica in [longer, shorter][::order]:
        replica.write(fleet.shared(with_own(NEW_ANN)))
        replica.restart()
    for replica in (longer, shorter):
        eventually(lambda it=replica: status_of(it, tokens[1].access) == 200)
        assert not token_at(replica, "new")
    ConnectPage(shorter, "own", "new").give(token="of the new")
    eventually(lambda: token_at(longer, "new") == "of the new")


def test_a_replica_that_lags_behind_undoes_nothing(fleet):
    keyless = {"name": "sso", "allow": ["*"]}
    a, b = fleet.serve(with_own(OLD_ANN))
    ConnectPage(a, "own", "ann").give(token="kept")
    a.reload(fleet.shared(with_own(NEW_ANN, keyless)))
    b.reload(fleet.shared(with_own(OLD_ANN, user("bob"))))
    b.restart()
    assert token_at(b, "ann") == token_at(a, "new") == "kept"
    fleet.reload(with_own(NEW_ANN, keyless, user("bob")))
    for replica in (a, b):
        assert admin.api(replica, "GET", "accounts")["accounts"] == []
        assert token_at(replica, "new") == "kept"


def test_a_start_on_a_bad_commit_falls_back_only_on_the_fleets_latest_files(fleet, valkey):
    a, b = fleet.serve()
    b.daemon.stop()
    a.reload(fleet.shared(config(user("bob"))))
    for replica in (a, b):
        replica.write("users: 7")
    a.restart()
    assert a.status()["config_error"] and status_of(a, key_of("bob")) == 200
    start = ["serve", "--listen", "127.0.0.1:0"]
    assert "fleet's latest" in b.run(*start, expect=1).stderr
    a.daemon.stop()
    valkey.kill()
    assert "fleet's latest" in a.run(*start, expect=1).stderr


def test_valkey_sees_no_secret_and_keeps_for_good_only_what_has_no_end(fleet, valkey, provider):
    [a] = fleet.serve(with_own(ANN, servers=[provider.entry()]), count=1)
    app, client = app_at(a), a.http(key=KEY)
    code = app.code(Person("ann"))
    tokens = Tokens.of(app.redeem(code))
    held(client.call("door__echo", {"text": "the-argument"}))
    client.call("mail__echo", {"text": "the-result " * 500})
    a.http(key=key_of("lim")).ask("plain__echo")
    ConnectPage(a, "own", "ann").give(token="the-secret")
    sign_in_to_server(a, a)
    a.http(revision="2025-06-18", key=KEY).end_session()
    Console(a, "ann").submit("/logout")

    secrets = [code, tokens.access, tokens.refresh, *provider.access, *provider.refresh]
    secrets += ["the-argument", "the-result", "the-secret", "Notes app", KEY, fleet.age_key]
    assert [secret for secret in secrets if secret.encode() in a.relay.passed] == []
    kinds = {True: set(), False: set()}
    for name in valkey.names():
        kinds[valkey("TTL", name) != "-1"].add(re.match("remora:(?:record:)?([^:]+)", name)[1])
    expiring = "approvals codes ended-sessions grants logins marks rate result sign-outs"
    assert kinds[True] >= set(expiring.split())
    assert kinds[False] <= set(
        ["accounts", "expiry", "files", "head", "index", "removed", "secrets", "sign-ins", "terms"]
    )


def test_an_approval_that_expires_leaves_valkey(fleet, valkey):
    a, b = fleet.serve(config(approvals={"wait": "10ms", "expires": "1s"}))
    approval = held(a.http(key=KEY).call("door__echo"))
    eventually(lambda: valkey.names("*record:approvals*") == [])
    decide(b, approval, expect=404)


def test_a_plain_call_makes_no_round_trip(fleet):
    [a] = fleet.serve(count=1)
    tokens = app_at(a).sign_in(Person("ann"))
    clients = [a.http(key=it) for it in (KEY, tokens.access)]
    clients.append(a.http(revision="2025-06-18", key=KEY))
    clients[0].ask("mail__echo")
    clients[0].ask("plain__echo")

    def scripts_during(tool):
        a.relay.passed.clear()
        for client in clients * 50:
            client.call(tool)
        return a.relay.passed.count(b"EVALSHA")

    # What is left is the poll, five times a second.
    assert scripts_during("plain__echo") < 50 < 150 <= scripts_during("door__echo")
