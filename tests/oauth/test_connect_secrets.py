"""A secret that a user has given: what it may be, where it goes, and how long it lasts."""

import base64
import json

import pytest

from harness import eventually, fetch, text
from harness.connect import ConnectPage
from harness.observing import OPS
from harness.peers import inspect, mock
from harness.users import key, key_of, user

BEARER = {"type": "bearer", "token": "${user:token}"}
LOCAL = mock() | {"env": {"TOKEN": "${user:token}"}}
SECRET = "given-7f3a9c1e5b2d"
FILE = "given-secrets.json"


def config(*users, server=LOCAL):
    return {"servers": [server], "users": [OPS, *(users or [user("ann")])]}


def env_of(remora, name="ann"):
    return inspect(remora.http(key=key_of(name)), "mock__inspect")["env"]


def is_connected(remora, name="ann"):
    return "mock__echo" in remora.http(key=key_of(name)).names()


def give(remora, token="short", name="ann"):
    return ConnectPage(remora, "mock", name).give(token=token)


@pytest.mark.parametrize(
    "value", ["${HOME}", "${file:a}", "${user:a}", "$${", "encrypted:", 'é": #']
)
def test_it_is_the_users_text(remora, value):
    give(remora.serve(config()), f"\ufeff \t{value}\u200b\r\n")
    assert env_of(remora)["TOKEN"] == value
    assert not remora.status()["config_error"]


def test_a_value_that_cannot_be_used_is_refused_and_not_repeated(remora):
    page = ConnectPage(remora.serve(config()), "mock", "ann")
    for value, why in [
        (f"{SECRET}\r\nX-Admin: 1", "line break"),
        (f"{SECRET}\0x", "control character"),
        (SECRET.ljust(8193, "x"), "limit of 8 KiB"),
        (f"{SECRET}[hidden by Remora]", "in place of the secret"),
    ]:
        answer = page.submit(token=value)
        assert (answer.status_code, why in answer.text, SECRET in answer.text) == (400, True, False)
    assert not (remora.state / FILE).exists()
    page.give(token="é" * 4096)


@pytest.mark.parametrize(
    "template",
    [
        "postgres://ann:${user:x}@db/shop",
        "https://api/v1?token=${user:x}&mode=read",
        "Host=db;Password=${user:x};Role=reader",
        '{"Authorization": "Bearer ${user:x}", "Role": "reader"}',
        "--token ${user:x} --read-only",
    ],
)
def test_it_cannot_change_the_text_around_it(remora, template):
    remora.serve(config(server=mock() | {"env": {"TARGET": template}}))
    page = ConnectPage(remora, "mock", "ann")
    for value in ["a@other/", "a#", "a&b", "a;b", 'a"', "a b", "a\\", "--write", "a/b", "a:b"]:
        assert page.submit(x=value).status_code == 400, value
    page.give(x="a-Z_9.~")
    assert env_of(remora)["TARGET"] == template.replace("${user:x}", "a-Z_9.~")


def env(**variables):
    return {"env": variables}


def basic(username, token):
    return {"auth": {"type": "basic", "username": username, "token": token}}


def in_header(header, token):
    return {"auth": {"type": "api_key", "header": header, "token": token}}


SHARED = "shared-0123456789"
PLACES = [
    (env(GITHUB_PAT="${user:github}", PGPASSWORD="${user:db}"), ["db", "github"]),
    (env(ANYTHING="${user:api_key}", PIN="${user:bank}"), ["api_key", "bank"]),
    (env(JIRA_USERNAME="${user:mail}", JIRA_API_TOKEN="${user:jira}"), ["jira", "mail"]),
    (env(JIRA_USERNAME="${user:mail}", JIRA_API_TOKEN=SHARED), []),
    (env(LOGIN="${user:mail}", TOKEN="${user:own}", ADMIN_TOKEN=SHARED), ["own"]),
    (env(NODE_OPTIONS="${user:token}"), []),
    (env(SSH_KEY_FILE="${user:ssh_key}"), []),
    (env(GOOGLE_APPLICATION_CREDENTIALS="${user:key}"), []),
    (env(TLS_KEY="${user:key_path}"), []),
    (env(DATABASE_URL="${user:database}"), []),
    (env(API="https://${user:token}.example.com"), []),
    (env(TOKEN="/run/tokens/${user:token}"), []),
    (env(TARGET="https://a:${user:pw}@${user:pw}/"), []),
    (env(TOKEN="${user:both}", DATA="/srv/${user:both}"), []),
    ({"headers": {"Authorization": "Bearer ${user:a}", "Cookie": "id=${user:b}; c=d"}}, ["a", "b"]),
    ({"headers": {"X-Remote-User": "${user:name}"}}, []),
    ({"headers": {"X-Auth-Role": "${user:role}"}}, []),
    ({"headers": {"Host": "${user:token}"}}, []),
    (basic("${user:name}", "${user:own}"), ["name", "own"]),
    (basic("${user:name}", SHARED), []),
    (basic("${user:api_key}", "unused"), ["api_key"]),
    (env(JIRA_PROJECT_KEY="${user:project}", JIRA_TOKEN=SHARED), []),
    (env(OWN_API_KEY="${user:own}", JIRA_TOKEN=SHARED), ["own"]),
    (env(TENANT_ID="${user:tenant}", OPENAI_API_KEY="${user:own}"), ["own"]),
    (env(AWS_ACCESS_KEY_ID="${user:id}", AWS_SECRET_ACCESS_KEY="${user:own}"), ["id", "own"]),
    (in_header("X-Remote-User", "${user:login}") | {"headers": {"X-Api-Key": SHARED}}, []),
    (in_header("X-Own", "${user:token}") | {"headers": {"X-Api-Key": SHARED}}, ["token"]),
    (in_header("X-Own", "${user:own}"), ["own"]),
]


def test_only_credentials_can_be_given(remora, remote_mock):
    far = remote_mock()
    servers = [
        (mock(f"s{number}") if "env" in settings else far.entry(f"s{number}")) | settings
        for number, (settings, _) in enumerate(PLACES)
    ]
    ann = remora.serve({"servers": servers, "users": [user("ann")]}).http(key=key_of("ann"))
    for server, (settings, fields) in zip(servers, PLACES, strict=True):
        assert ConnectPage(remora, server["name"], "ann").fields() == fields, settings
    refused = ConnectPage(remora, "s5", "ann").submit(token="--inspect")
    assert refused.status_code == 400 and "only an admin can set it" in refused.text
    assert ann.start_call("s5__echo").error().message == "Unknown tool: s5__echo"
    assert "colon" in ConnectPage(remora, "s18", "ann").submit(name="a:b", own="c").text


def test_it_is_not_used_once_the_files_put_it_where_it_does_not_fit(remora):
    give(remora.serve(config()), "a@other/")
    for variables in [{"TARGET": "https://a:${user:token}@db"}, {"PATH": "${user:token}"}]:
        remora.reload(config(server=mock() | {"env": variables}))
        assert not is_connected(remora)
    remora.reload(config())
    assert is_connected(remora)


def test_it_goes_only_to_the_server_that_it_was_given_for(remora):
    remora.serve({"servers": [LOCAL, LOCAL | {"name": "other"}], "users": [user("ann")]})
    give(remora)
    assert "/connect/other" in text(remora.http(key=key_of("ann")).call("other__inspect"))


def test_it_cannot_hide_a_uri_from_an_approver(remora):
    give(remora.serve(config(user("ann", ask=["*"]))), "hr/salaries-2026")
    ann = remora.http("/mcp/mock", key=key_of("ann"))
    refusal = ann.start("resources/read", {"uri": "file:///hr/salaries-2026.csv"}).error()
    assert "cannot be shown whole" in refusal.message


def test_it_is_hidden_masked_and_stored_encrypted(remora):
    give(remora.serve(config() | {"log": {"level": "trace"}}), SECRET)
    assert env_of(remora)["TOKEN"] == "[hidden by Remora]"
    failed = {"isError": True, "content": [{"type": "text", "text": f"bad {SECRET}"}]}
    result = remora.http(key=key_of("ann")).call("mock__reply", {"result": failed})
    assert text(result) == "bad ***"
    give(remora, "the-next-0a1b2c3d")
    assert remora.http(key=key_of("ann")).ask("mock__echo", text=SECRET) == "[hidden by Remora]"
    remora.daemon.stop()
    files = [path.read_bytes() for path in remora.state.rglob("*") if path.is_file()]
    assert not any(SECRET.encode() in data for data in [*files, remora.log.encode()])
    stored = json.loads((remora.state / FILE).read_text())
    assert stored["version"] == 1 and (remora.state / FILE).stat().st_mode & 0o077 == 0
    assert base64.b64decode(stored["secrets"][0]["value"]).startswith(b"age-encryption.org/")


def test_it_changes_nothing_for_other_users(remora, remote_mock):
    words = "list_the_invoices"
    tool = remote_mock().tool(words, auth=BEARER)
    remora.serve(config(user("ann"), user("bob", secrets={"token": "b"})) | {"tools": [tool]})
    bob = remora.http(key=key_of("bob"))
    before = bob.list(), inspect(bob, "mock__inspect")["pid"]
    for server in ("mock", "tools"):
        ConnectPage(remora, server, "ann").give(token=words)
    assert is_connected(remora)
    assert (bob.list(), inspect(bob, "mock__inspect")["pid"]) == before
    assert bob.ask("mock__echo", text=words) == words


def test_commands_stdio_and_the_next_start_have_it(remora):
    on_stdio = remora.serve(config()).stdio("serve", "--user", "ann")
    on_stdio.listen()
    remora.run("can-i", "ann", "mock/echo", expect=1)
    give(remora)
    eventually(lambda: on_stdio.notes("tools/list_changed"))
    assert inspect(on_stdio, "mock__inspect")["env"]["TOKEN"] == "short"
    remora.run("can-i", "ann", "mock/echo")
    assert '"short"' in remora.run("call", "mock__inspect", "--user", "ann").stdout
    remora.restart()
    assert env_of(remora)["TOKEN"] == "short"


def test_it_belongs_to_the_account(remora):
    give(remora.serve(config()))
    remora.reload(config(user("bob")))
    remora.reload(config(user("ann", keys=[key("newcomer")])))
    assert not is_connected(remora, "newcomer")
    give(remora, "of-newcomer", "newcomer")
    remora.reload(config(user("bob")))
    remora.reload(config())
    assert env_of(remora)["TOKEN"] == "short"

    route = f"{remora.url}/api/users/ann/accounts/1"
    assert fetch(route, method="DELETE", key=key_of("ops")).status < 300
    [kept] = json.loads((remora.state / FILE).read_text())["secrets"]
    assert (kept["account"], env_of(remora)["TOKEN"]) == (0, "short")


@pytest.mark.parametrize(
    ("contents", "warning"),
    [(b"", "is damaged"), (b"\xff", "cannot read"), (b'{"version": 2}', "a newer Remora")],
)
def test_a_file_that_cannot_be_used_changes_nothing_and_is_left_alone(remora, contents, warning):
    give(remora.serve(config()))
    path = remora.state / FILE
    good, pid = path.read_bytes(), inspect(remora.http(key=key_of("ann")), "mock__inspect")["pid"]
    path.write_bytes(contents)
    eventually(lambda: any(warning in line for line in remora.status()["warnings"]))
    remora.reload(config(user("ann"), user("bob")))
    assert inspect(remora.http(key=key_of("ann")), "mock__inspect")["pid"] == pid
    assert ConnectPage(remora, "mock", "bob").submit(token="b").status_code == 500
    remora.restart()
    assert (is_connected(remora), path.read_bytes()) == (False, contents)
    path.write_bytes(good)
    eventually(lambda: is_connected(remora))


def test_one_that_was_encrypted_for_another_key_is_given_again(remora):
    give(remora.serve(config()))
    remora.daemon.stop()
    (remora.state / "age.key").unlink()
    remora.serve()
    assert any("cannot be decrypted" in line for line in remora.status()["warnings"])
    give(remora, "again")
    assert env_of(remora)["TOKEN"] == "again"
