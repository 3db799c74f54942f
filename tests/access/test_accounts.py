"""What belongs to a user stays with their account when their name is used again."""

import base64
import hmac
import json
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import bcrypt
import pytest

from harness import LEGACY, MODERN, Remora, alive, eventually, fetch, text
from harness.browser import expect, press
from harness.oauth import Login
from harness.observing import OPS
from harness.peers import inspect, mock
from harness.questions import ANSWERS, FORM
from harness.users import key, key_of, user

PASSWORD = "a password of twenty letters or more"
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


def hashed():
    return bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()


def ann(key_name, **settings):
    """A user called ann, who signs in with `key_of(key_name)`."""
    return {"name": "ann", "allow": ["*"], "keys": [key(key_name)], **settings}


OLD, NEW = ann("old", password_hash=hashed()), ann("new", password_hash=hashed())
ADMIN = OPS | {"allow": ["*"], "password_hash": hashed()}


def config(*users, servers=(), **settings):
    everybody = [ADMIN, user("bob", allow=["*"]), *users]
    return {"listen": "127.0.0.1:0", "servers": servers, "users": everybody, **settings}


def api(remora, method, path, body=None, expect=200):
    response = fetch(f"{remora.url}/api/{path}", body, method=method, key=key_of("ops"))
    assert response.status == expect, response.text
    return response.json() if response.text else None


def issue(remora, name="phone"):
    return api(remora, "POST", "users/ann/keys", {"name": name}, expect=201)["key"]


def status_of(remora, secret, session=None):
    headers = {"Accept": "application/json, text/event-stream", "Mcp-Session-Id": session}
    return fetch(remora.url + "/mcp", PING, key=secret, headers=headers).read().status


def suspended(remora):
    return [(one["user"], one["keys"]) for one in api(remora, "GET", "accounts")["accounts"]]


def restart_with(remora, files):
    remora.close_clients()
    remora.daemon.stop()
    remora.serve(files, listen=f"127.0.0.1:{remora.daemon.port}")


def replace_while_running(remora, **settings):
    remora.reload(config(**settings))
    remora.reload(config(NEW, **settings))


def replace_while_down(remora, **settings):
    restart_with(remora, config(NEW, **settings))


def leave_while_down(remora, **settings):
    restart_with(remora, config(**settings))
    remora.reload(config(NEW, **settings))


each_way = pytest.mark.parametrize(
    "replace", [replace_while_running, replace_while_down, leave_while_down]
)


def console_of_ann(remora):
    """Signs in, and returns a function that gets a page."""
    form = urlencode({"username": "ann", "password": PASSWORD})
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    answer = fetch(remora.url + "/login", form, headers=headers).read()
    cookie = {"Cookie": answer.headers["Set-Cookie"].split(";")[0]}
    return lambda path: fetch(remora.url + path, headers=cookie).read()


def sign_in(remora, name):
    with Login(remora, "notes", "--user", name) as login:
        login.paste(login.consent())
        login.end()


def whoami(remora, key_name):
    return text(remora.http("/mcp/notes", key=key_of(key_name)).call("whoami"))


def files_in(remora, folder, pattern="*"):
    return sorted((remora.state / folder).glob(pattern))


@each_way
def test_a_newcomer_gets_no_key_or_sign_in_and_the_old_user_gets_them_back(
    remora, provider, replace
):
    servers = [provider.entry(per_user=True)]
    phone = issue(remora.serve(config(OLD, servers=servers)))
    provider.person = "old@notes"
    sign_in(remora, "ann")
    eventually(lambda: whoami(remora, "old") == "old@notes")

    replace(remora, servers=servers)

    assert status_of(remora, phone) == 401
    assert [one["name"] for one in api(remora, "GET", "users/ann/keys")["keys"]] == ["new"]
    assert remora.http("/mcp/notes", key=key_of("new")).names() == []
    assert "remora login notes --user ann" in whoami(remora, "new")
    assert suspended(remora) == [("ann", ["phone"])]
    # The newcomer's own, of the same names, are kept apart.
    second_phone = issue(remora)
    provider.person = "new@notes"
    sign_in(remora, "ann")
    eventually(lambda: whoami(remora, "new") == "new@notes")
    assert status_of(remora, second_phone) == 200
    api(remora, "DELETE", "users/ann/keys/phone", expect=204)

    remora.reload(config(OLD, servers=servers))
    assert status_of(remora, phone) == 200
    eventually(lambda: whoami(remora, "old") == "old@notes")


@each_way
def test_a_newcomer_sees_only_their_own_requests_and_an_admin_sees_all(remora, replace):
    servers = [mock()]
    remora.serve(config(OLD, servers=servers))
    remora.http(key=key_of("old")).ask("mock__count")
    replace(remora, servers=servers)
    remora.http(key=key_of("new")).ask("mock__echo")

    def calls():
        entries = api(remora, "GET", "logs?user=ann&method=tools/call")["entries"]
        return [(entry["user"], entry.get("account"), entry["name"]) for entry in entries]

    eventually(lambda: calls() == [("ann", 1, "echo"), ("ann", None, "count")])
    assert api(remora, "GET", "stats?user=ann")["total"] == 2
    by_user = api(remora, "GET", "stats?by=user")["groups"]
    assert [(group["user"], group["total"]) for group in by_user] == [("ann", 2)]
    assert api(remora, "GET", "users/ann/keys")["keys"][0]["last_used"]
    page = console_of_ann(remora)
    for path in ["/log", "/log?user=ann", "/analytics?by=name"]:
        assert set(re.findall(r"[>/](echo|count)<", page(path).text)) == {"echo"}, path


@each_way
def test_sessions_and_request_states_end_with_the_account(remora, replace):
    servers = [mock(revision=MODERN)]
    remora.serve(config(OLD, servers=servers))
    session = remora.http(revision=LEGACY[-1], key=key_of("old")).session
    params = {"name": "mock__ask", "arguments": {"rounds": [{"who": FORM}]}}

    def begin(name):
        client = remora.http(key=key_of(name), answers=ANSWERS)
        return params | client.responses(client.start("tools/call", params).result())

    retry = begin("old")
    replace(remora, servers=servers)

    assert status_of(remora, key_of("new"), session) == 404
    newcomer = remora.http(key=key_of("new"), answers=ANSWERS)
    assert "requestState" in newcomer.start("tools/call", retry).error().message
    assert "Ada" in text(newcomer.start("tools/call", begin("new")).result())
    own = remora.http(revision=LEGACY[-1], key=key_of("new")).session
    remora.restart()
    assert status_of(remora, key_of("new"), own) == 200


def test_a_session_of_the_first_release_stays_with_its_user(remora):
    session = remora.serve(config(OLD)).http(revision=LEGACY[-1], key=key_of("old")).session
    master = re.search(rb"AGE-SECRET-KEY-\w+", (remora.state / "age.key").read_bytes())[0]
    undated = base64.urlsafe_b64decode(session + "==")[:11]
    signed = len(b"ann").to_bytes(8, "big") + b"ann" + undated
    tag = hmac.digest(hmac.digest(master, b"remora/v1/seal", "sha256"), signed, "sha256")
    session = base64.urlsafe_b64encode(undated + tag[:16]).decode().rstrip("=")
    assert status_of(remora, key_of("old"), session) == 200
    replace_while_running(remora)
    assert status_of(remora, key_of("new"), session) == 404


def test_a_dropped_include_and_its_revert_cost_nothing(remora):
    remora.write({"users": [OLD]}, "people.yaml")
    phone = issue(remora.serve(config(include=["people.yaml"])))
    session = remora.http(revision=LEGACY[-1], key=phone).session
    page = console_of_ann(remora)

    remora.reload(config())
    assert status_of(remora, phone) == 401 and page("/log").status == 303
    assert remora.status()["warnings"] == []
    restart_with(remora, config(include=["people.yaml"]))

    assert status_of(remora, phone, session) == 200 and page("/log").status == 200
    assert suspended(remora) == []


@pytest.mark.parametrize(
    "settings", [{"isolation": "user"}, {"env": {"TOKEN": "${user:token}"}}], ids=str
)
def test_a_user_who_displaces_a_managed_one_gets_no_instance_catalog_or_key(remora, settings):
    servers = [mock() | settings]
    secrets = {"token": "the same secret for both users"}
    remora.serve(config(servers=servers))
    managed = {"name": "ann", "allow": ["*"], "secrets": secrets, "keys": [key("old")]}
    api(remora, "POST", "users", managed, expect=201)
    old = remora.http("/mcp/mock", key=key_of("old"))
    pid = inspect(old)["pid"]
    old.ask("announce", method="tools/list_changed", tools=["inspect", "private"])
    eventually(lambda: "private" in old.names())

    remora.reload(config(ann("new", secrets=secrets), servers=servers))

    new = remora.http("/mcp/mock", key=key_of("new"))
    assert "private" not in new.names()
    assert inspect(new)["pid"] != pid
    assert status_of(remora, key_of("old")) == 401
    eventually(lambda: not alive(pid))
    remora.reload(config(servers=servers))
    assert status_of(remora, key_of("old")) == 401
    api(remora, "PATCH", "users/ann", {})
    assert status_of(remora, key_of("old")) == 200


def move_managed_ann_to_the_files(remora):
    """Returns a key that was issued to her before the move."""
    remora.serve(config())
    managed = {"name": "ann", "allow": ["*"], "password_hash": OLD["password_hash"]}
    api(remora, "POST", "users", managed, expect=201)
    phone = issue(remora)
    remora.reload(config(OLD))
    return phone


def test_a_managed_user_moves_to_the_files_with_their_password(remora):
    phone = move_managed_ann_to_the_files(remora)
    api(remora, "DELETE", "users/ann", expect=204)
    assert status_of(remora, phone) == 200


def test_a_user_who_was_moved_to_the_files_is_suspended_when_they_leave_them(remora):
    phone = move_managed_ann_to_the_files(remora)

    remora.reload(config())

    assert suspended(remora) == [("ann", ["phone"])]
    refusal = api(remora, "PATCH", "users/ann", {"keys": [key("tablet")]}, expect=409)
    assert "without `keys`" in refusal["error"]
    api(remora, "PATCH", "users/ann", {})
    assert status_of(remora, phone) == 200 and suspended(remora) == []


def test_a_displaced_key_costs_no_other_account_its_key_of_that_name(remora):
    old_phone = issue(remora.serve(config(OLD)))
    remora.reload(config(OLD | {"keys": [key("old"), key("phone")]}))
    replace_while_running(remora)

    assert status_of(remora, issue(remora)) == 200
    assert not [line for line in remora.status()["warnings"] if "ann/phone" in line]
    remora.reload(config(OLD))
    assert status_of(remora, old_phone) == 401
    assert [line for line in remora.status()["warnings"] if "ann/phone" in line]


def test_a_newcomers_denied_requests_are_concealed_in_their_own_account(remora):
    servers, denied = [mock(tools=["echo", "count"])], {"deny": ["mock/*"]}
    remora.serve(config(OLD | denied, servers=servers)).wait_for("mock")
    remora.http(key=key_of("old")).start_call("mock__count").error()
    remora.reload(config(servers=servers))
    remora.reload(config(NEW | denied, servers=servers))
    remora.http(key=key_of("new")).start_call("mock__echo").error()

    eventually(lambda: len(api(remora, "GET", "logs?user=ann&status=denied")["entries"]) == 2)
    groups = api(remora, "GET", "stats?user=ann&by=name")["groups"]
    assert {group["name"] for group in groups if group["errors"]} == {"echo", "count"}
    page = console_of_ann(remora)
    log = page("/log").text
    assert "mock__echo" in log and "mock__count" not in log and "access rules" not in log
    assert "mock__echo" not in page("/log?server=mock").text
    assert not re.search(r"[>/](echo|count)<", page("/analytics?by=name").text)


@pytest.mark.parametrize(("key_name", "status"), [("old", 200), ("new", 401)])
def test_a_name_that_returns_through_the_api_follows_the_same_rule(remora, key_name, status):
    phone = issue(remora.serve(config(OLD)))
    remora.reload(config())
    api(remora, "POST", "users", ann(key_name), expect=201)
    remora.restart()
    assert status_of(remora, key_of(key_name)) == 200
    assert status_of(remora, phone) == status


def test_deleting_a_user_erases_the_account_at_once(remora, provider):
    remora.serve(config(servers=[provider.entry(per_user=True)]))
    api(remora, "POST", "users", OLD, expect=201)
    sign_in(remora, "ann")
    eventually(lambda: whoami(remora, "old") == "ada" and files_in(remora, "catalogs", "*.json"))
    page = console_of_ann(remora)

    api(remora, "DELETE", "users/ann", expect=204)

    assert files_in(remora, "oauth") == files_in(remora, "catalogs") == suspended(remora) == []
    api(remora, "POST", "users", OLD, expect=201)
    assert "remora login notes --user ann" in whoami(remora, "old")
    assert page("/log").status == 303
    assert console_of_ann(remora)("/log").status == 200


@pytest.mark.parametrize("left_for", [timedelta(days=40), timedelta(days=30, seconds=-3)], ids=str)
def test_an_account_is_erased_after_thirty_days(remora, provider, left_for):
    servers = [provider.entry(per_user=True)]
    phone = issue(remora.serve(config(OLD, servers=servers)))
    sign_in(remora, "bob")
    bobs = files_in(remora, "oauth")
    sign_in(remora, "ann")
    restart_with(remora, config(servers=servers))
    remora.daemon.stop()
    path = remora.state / "accounts.json"
    stored = json.loads(path.read_text())
    stored["names"]["ann"]["accounts"][0]["suspended"] = (datetime.now(UTC) - left_for).isoformat()
    path.write_text(json.dumps(stored))

    remora.serve()

    eventually(lambda: suspended(remora) == [])
    assert files_in(remora, "oauth") == bobs
    assert "phone" not in (remora.state / "managed.yaml").read_text()
    remora.reload(config(OLD, servers=servers))
    assert status_of(remora, phone) == 401


def test_a_key_that_is_rotated_in_one_edit_keeps_the_account(remora):
    phone = issue(remora.serve(config(ann("old"))))
    remora.reload(config(ann("new")))
    remora.restart()
    assert status_of(remora, phone) == 200


def test_a_key_rotated_while_down_is_a_warning_until_the_account_is_restored(remora):
    phone = issue(remora.serve(config(OLD)))
    replace_while_down(remora, admin={"read_only": True})
    [warning] = remora.status()["warnings"]
    assert warning in remora.log
    api(remora, "DELETE", "users/ann/accounts/0", expect=403)
    for number in ["1", "7", "x"]:
        api(remora, "POST", f"users/ann/accounts/{number}/restore", expect=404)

    restored = api(remora, "POST", warning.rpartition("POST /api/")[2])

    assert [one["name"] for one in restored["keys"]] == ["new", "phone"]
    remora.restart()
    assert status_of(remora, phone) == 200 and remora.status()["warnings"] == []


def test_a_user_with_only_console_keys_keeps_them_until_they_leave(remora):
    keyless = {"name": "ann", "allow": ["*"]}
    phone = issue(remora.serve(config(keyless)))
    remora.restart()
    assert status_of(remora, phone) == 200
    remora.reload(config())
    assert "add them" in api(remora, "POST", "users/ann/accounts/0/restore", expect=409)["error"]
    remora.reload(config(keyless))
    assert status_of(remora, phone) == 401
    api(remora, "POST", "users/ann/accounts/0/restore")
    assert status_of(remora, phone) == 200


def test_the_console_restores_and_erases(remora, tab):
    phone = issue(remora.serve(config(OLD)))
    replace_while_running(remora)
    page = tab(remora, "ops", "/users", password=PASSWORD)
    expect(page.locator("#suspended")).to_contain_text("phone")
    press(page, "Restore ann")
    expect(page.get_by_role("row", name="phone")).to_be_visible()
    expect(page.get_by_role("heading", name="ann")).to_be_visible()
    assert status_of(remora, phone) == 200
    page.goto("/users")
    press(page, "Erase ann")
    expect(page.locator("#suspended")).to_have_count(0)
    assert status_of(remora, phone) == 200


def test_a_user_cannot_restore_an_account_for_themselves(remora):
    phone = issue(remora.serve(config(OLD)))
    replace_while_running(remora)
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    form = urlencode({"username": "ann", "password": PASSWORD})
    cookie = fetch(remora.url + "/login", form, headers=headers).headers["Set-Cookie"]
    headers["Cookie"] = cookie.split(";")[0]
    csrf = re.search(r'name="csrf" value="([^"]+)"', fetch(remora.url, headers=headers).text)[1]
    refusals = {"accounts/0/restore": 403, "accounts/0/delete": 403, "keys/phone/delete": 404}
    for path, status in refusals.items():
        answer = fetch(f"{remora.url}/users/ann/{path}", urlencode({"csrf": csrf}), headers=headers)
        assert answer.status == status, path
    assert status_of(remora, phone) == 401 and suspended(remora) == [("ann", ["phone"])]


def test_a_suspended_name_gets_nothing_from_its_roles_claim(remora, provider):
    settings = {
        "servers": [mock(tools=["echo", "count"])],
        "roles": [{"name": "staff", "allow": ["mock/*"]}],
        "oidc": {"issuer": provider.issuer, "audience": "remora", "roles_claim": "groups"},
    }
    remora.serve(config({"name": "ann", "allow": ["mock/echo"]}, **settings))

    def tools(name):
        return remora.http(key=provider.sign(sub=name, aud="remora", groups=["staff"])).names()

    assert tools("ann") == ["mock__echo"]
    remora.reload(config(**settings))
    assert tools("ann") == []
    remora.restart()
    assert tools("ann") == [] and len(tools("guest")) == 2
    api(remora, "DELETE", "users/ann/accounts/0", expect=204)
    assert tools("ann") == tools("guest")
    assert status_of(remora, provider.sign(sub="bob\x001", aud="remora")) == 401


def test_a_user_who_is_deleted_through_the_api_gains_nothing_from_their_roles_claim(
    remora, provider
):
    settings = {
        "servers": [mock(tools=["echo", "count"])],
        "roles": [{"name": "staff", "allow": ["mock/*"]}],
        "oidc": {"issuer": provider.issuer, "audience": "remora", "roles_claim": "groups"},
    }
    remora.serve(config(**settings))
    token = provider.sign(sub="ann", aud="remora", groups=["staff"])

    def add_and_delete():
        api(remora, "POST", "users", ann("old", allow=["mock/echo"]), expect=201)
        for secret in (token, key_of("old")):
            assert remora.http(key=secret).names() == ["mock__echo"]
        assert suspended(remora) == remora.status()["warnings"] == []
        api(remora, "DELETE", "users/ann", expect=204)
        assert remora.http(key=token).names() == [] and status_of(remora, key_of("old")) == 401

    add_and_delete()
    add_and_delete()
    remora.restart()
    assert remora.http(key=token).names() == []
    [held] = api(remora, "GET", "accounts")["accounts"]
    assert held["placeholder"] and held["keys"] == []
    api(remora, "DELETE", f"users/ann/accounts/{held['account']}", expect=204)
    assert len(remora.http(key=token).names()) == 2


def test_a_fault_or_a_missing_secret_is_not_a_user_leaving(remora):
    by_reference = {"name": "ann", "allow": ["*"], "keys": [{"name": "k", "key": "${ANN_KEY}"}]}
    phone = issue(remora.serve(config(by_reference), env={"ANN_KEY": key_of("old")}))
    api(remora, "POST", "users", user("cy", allow=["*"]), expect=201)
    remora.write(config() | {"roles": 7})
    eventually(lambda: remora.status()["config_error"])
    assert suspended(remora) == []

    managed = remora.state / "managed.yaml"
    whole = managed.read_text()
    del remora.env["ANN_KEY"]
    (remora.state / "managed.yaml.good").unlink()
    for damaged in ["users: [", whole.replace("- name: cy\n", "- name: cy\n  typo: 1\n")]:
        managed.write_text(damaged)
        restart_with(remora, config(by_reference))
        assert status_of(remora, key_of("cy")) == 401 and suspended(remora) == []
    assert status_of(remora, phone) == 200

    managed.write_text(whole)
    remora.env["ANN_KEY"] = key_of("old")
    remora.restart()
    assert status_of(remora, phone) == status_of(remora, key_of("cy")) == 200


def test_commands_and_stdio_copies_take_nothing_away_and_hand_nothing_over(remora, provider):
    servers = [provider.entry(per_user=True)]
    remora.serve(config(OLD, servers=servers))
    sign_in(remora, "ann")
    remora.daemon.stop()
    before = (remora.state / "accounts.json").read_bytes()

    def answers():
        copy = remora.stdio("serve", "--transport", "stdio", "--user", "ann")
        command = remora.run("call", "notes__whoami", "--user", "ann", expect=None)
        return text(copy.call("notes__whoami")), command.stdout + command.stderr

    remora.write(config(servers=servers))
    remora.run("tools", expect=None)
    remora.stdio().names()
    remora.write(config(NEW, servers=servers))
    assert all("remora login notes --user ann" in answer for answer in answers())
    remora.write(config(OLD, servers=servers))
    assert [answer.split()[0] for answer in answers()] == ["ada", "ada"]
    assert (remora.state / "accounts.json").read_bytes() == before


@pytest.mark.parametrize(("at_start", "is_signed_in"), [("old", True), ("new", False)])
def test_a_sign_in_made_before_any_daemon_is_its_own_users(
    remora, provider, at_start, is_signed_in
):
    servers = [provider.entry(per_user=True)]
    remora.write(config(OLD, servers=servers))
    sign_in(remora, "ann")
    remora.serve(config(ann(at_start), servers=servers))
    assert (whoami(remora, at_start) == "ada") == is_signed_in


def test_a_folder_with_no_accounts_file_keeps_its_users_and_gives_a_newcomer_nothing(
    remora, provider
):
    servers = [provider.entry(per_user=True)]
    phone = issue(remora.serve(config(OLD, user("cy", allow=["*"]), servers=servers)))
    for name in ["ann", "bob", "cy"]:
        sign_in(remora, name)
    remora.daemon.stop()
    (remora.state / "accounts.json").unlink()

    remora.serve(config(servers=servers))
    remora.reload(config(NEW, user("cy", allow=["*"]), servers=servers))

    assert whoami(remora, "bob") == "ada"
    assert "remora login" in whoami(remora, "new") and "remora login" in whoami(remora, "cy")
    assert status_of(remora, phone) == 401


@pytest.mark.parametrize("damaged", ["", '{"version": 1, "na', '{"version": 2}'])
def test_an_unusable_accounts_file_gives_nothing_away_and_is_left_alone(remora, damaged):
    phone = issue(remora.serve(config(OLD)))
    remora.daemon.stop()
    path = remora.state / "accounts.json"
    whole = path.read_text()
    path.write_text(damaged)

    remora.serve(config(NEW))

    assert status_of(remora, key_of("new")) == 200 and status_of(remora, phone) == 401
    assert "accounts.json" in remora.status()["warnings"][0]
    refusal = api(remora, "POST", "users/ann/keys", {"name": "k"}, expect=500)
    assert "accounts.json" in refusal["error"]
    remora.reload(config(OLD))
    assert path.read_text() == damaged
    remora.write(whole, "state/accounts.json")
    eventually(lambda: status_of(remora, phone) == 200)
    assert remora.status()["warnings"] == []


def test_a_newcomers_session_works_on_a_replica_that_never_knew_the_old_user(remora, tmp_path):
    remora.serve(config(OLD))
    old_session = remora.http(revision=LEGACY[-1], key=key_of("old")).session
    replace_while_running(remora)
    with Remora(tmp_path) as replica:
        replica.serve(config(NEW), env={"REMORA_AGE_KEY_FILE": str(remora.state / "age.key")})
        session = remora.http(revision=LEGACY[-1], key=key_of("new")).session
        assert status_of(replica, key_of("new"), session) == 200

        def is_accepted_by_the_first():
            session = replica.http(revision=LEGACY[-1], key=key_of("new")).session
            return status_of(remora, key_of("new"), session) == 200

        # Issue times are in whole seconds.
        eventually(is_accepted_by_the_first)
    assert status_of(remora, key_of("new"), old_session) == 404
