"""`ask`, `after`, `approvers` and `labels` as rules: what they match, and where they are kept."""

import json

import pytest

from harness import RpcError, eventually, text
from harness.admin_api import ROOT, api
from harness.browser import person
from harness.console import Console
from harness.peers import mock, remote
from harness.users import key, key_of, user

SERVERS = [
    remote("mail", "http://a.test") | {"overrides": {"send": {"name": "post"}}},
    remote("web", "http://a.test"),
]
LABELS = {
    "private": ["mail/read", "mail/prompt:digest", "mail/resource:mail://inbox/*"],
    "untrusted": ["web/*"],
    "outbound": ["mail/post", {"match": "web/fetch", "when": "args.host != 'wiki'"}],
}
LEAK = {"match": "label:outbound", "after": ["private", "untrusted"]}
BOTH = ["--after", "private,untrusted"]


def write(remora, *users, **more):
    remora.write({"servers": SERVERS, "labels": LABELS, "users": list(users), **more})


def can(remora, *arguments):
    done = remora.run("can-i", *arguments, expect=None)
    verdict = done.stdout.split(":")[0]
    assert done.returncode == {"yes": 0, "no": 1, "ask": 3}[verdict]
    return verdict


def test_an_ask_grants_nothing_and_a_deny_beats_it(remora):
    write(remora, user("ann", allow=["mail/*"], deny=["mail/purge"], ask=["*"]))
    verdicts = [can(remora, "ann", call) for call in ["mail/read", "mail/purge", "web/fetch"]]
    assert verdicts == ["ask", "no", "no"]
    said = remora.run("can-i", "ann", "mail/read", expect=3).stdout
    assert said.startswith("ask: ask *, in user ann, remora.yaml:")


@pytest.mark.parametrize("name", ["send", "post", "mail__send", "mail__post"])
def test_an_ask_holds_under_every_name(remora, name):
    write(remora, user("ann", ask=[f"mail/{name}"]))
    assert [can(remora, "ann", call) for call in ["mail/send", "mail/read"]] == ["ask", "yes"]


def test_an_ask_holds_where_its_condition_cannot_be_evaluated(remora):
    write(remora, user("ann", ask=[{"match": "mail/send", "when": "args.count > 1"}]))
    calls = [{"count": 1}, {"count": 2}, {}, {"count": 1, "COUNT": 2}]
    verdicts = [can(remora, "ann", "mail/send", "--args", json.dumps(args)) for args in calls]
    assert verdicts == ["yes", "ask", "ask", "ask"]


def test_the_asks_of_a_role_a_user_and_a_key_all_hold(remora):
    ann = user("ann", roles=["r"], ask=["web/b"], keys=[key("k", ask=["web/c"])])
    write(remora, ann, roles=[{"name": "r", "allow": ["*"], "ask": ["web/a"]}])
    assert [can(remora, "ann", f"web/{tool}") for tool in "abc"] == ["ask", "ask", "yes"]
    assert [can(remora, "ann", f"web/{tool}", "--key", "k") for tool in "abc"] == ["ask"] * 3


@pytest.mark.parametrize(("effect", "verdict"), [("ask", "ask"), ("deny", "no")])
def test_after_needs_every_mark(remora, effect, verdict):
    write(remora, user("ann", **{effect: [LEAK]}))
    marks = [[], ["--after", "private"], BOTH, ["--after", "untrusted", "--after", "private"]]
    verdicts = [can(remora, "ann", "mail/send", *flags) for flags in marks]
    assert verdicts == ["yes", "yes", verdict, verdict]
    assert can(remora, "ann", "mail/read", *BOTH) == "yes"
    assert "the labels are" in remora.run("can-i", "ann", "a/b", "--after", "x", expect=2).stderr


def test_a_label_s_condition_joins_the_rule_s_own(remora):
    rule = {"match": "label:outbound", "when": "args.size > 9"}
    write(remora, user("ann", ask=[rule]), user("bob", allow=[rule]))
    for args, asked, allowed in [
        ({"host": "evil", "size": 10}, "ask", "yes"),
        ({"host": "wiki", "size": 10}, "yes", "no"),
        ({"host": "evil", "size": 1}, "yes", "no"),
        ({"size": 10}, "ask", "no"),
    ]:
        call = ["web/fetch", "--args", json.dumps(args)]
        assert [can(remora, name, *call) for name in ["ann", "bob"]] == [asked, allowed], args


def test_a_label_covers_prompts_and_uris_and_takes_read_only(remora):
    writes = {"match": "label:private", "read_only": False}
    write(remora, user("ann", ask=["label:private"]), user("bob", deny=[writes]))
    for call in ["prompt:digest", "resource:mail://inbox/7", "resource:MAIL://inbox/x/../7"]:
        assert [can(remora, name, f"mail/{call}") for name in ["ann", "bob"]] == ["ask", "yes"]
    assert can(remora, "ann", "mail/resource:mail://public/7") == "yes"
    assert can(remora, "bob", "mail/read") == "no"
    assert can(remora, "bob", "mail/read", "--read-only") == "yes"
    answer = json.loads(remora.run("can-i", "ann", "mail/read", "--json", expect=3).stdout)
    assert (answer["allowed"], answer["ask"], answer["labels"]) == (False, True, ["private"])


def test_tests_expect_ask(remora):
    tests = [
        {"user": "ann", "call": "mail/send", "expect": "allow"},
        {"user": "ann", "call": "mail/send", "after": ["private", "untrusted"], "expect": "ask"},
    ]
    write(remora, user("ann", ask=[LEAK]), tests=tests)
    assert "ann must ask to use mail/send after private, untrusted" in remora.run("test").stdout
    for expect in ["allow", "deny"]:
        write(remora, user("ann", ask=[LEAK]), tests=[tests[1] | {"expect": expect}])
        said = remora.run("test", expect=1).stdout
        assert "it needs approval: ask label:outbound (after: private, untrusted)" in said


@pytest.mark.parametrize(
    ("rules", "labels", "said"),
    [
        ({"allow": [LEAK]}, {}, "`after` belongs in a rule of `ask` or `deny`"),
        ({}, {"private": [{"match": "*", "after": "private"}]}, "`after` belongs in"),
        ({"deny": [{"match": "*", "approvers": ["ann"]}]}, {}, "`approvers` belongs in"),
        ({"ask": [{"match": "*", "approvers": ["anne"]}]}, {}, "there is no user `anne`"),
        ({"ask": [{"match": "*", "approvers": ["role:x"]}]}, {}, "there is no role `x`"),
        ({"ask": [{"match": "*", "after": ["secret"]}]}, {}, "one of private, untrusted"),
        ({"ask": ["label:secret"]}, {}, "the labels are private, untrusted, outbound"),
        ({"ask": ["mial/*"]}, {}, "there is no server `mial`"),
        ({}, {"private": ["mial/*"]}, "there is no server `mial`"),
        ({}, {"private": ["label:outbound"]}, "a label cannot name another"),
        ({}, {"secret": ["mail/*"]}, "`labels` has no key `secret`"),
    ],
)
def test_a_misplaced_or_unknown_name_is_an_error(remora, rules, labels, said):
    write(remora, user("ann", **rules), labels=LABELS | labels)
    assert said in remora.run("validate", expect=1).stderr


def test_a_label_that_nothing_has_is_a_warning_and_allows_nothing(remora):
    keys = [key("k", allow=["label:outbound"])]
    write(remora, user("ann", keys=keys, deny=[{"match": "*", "after": "private"}]), labels={})
    said = remora.run("validate", "--strict", expect=1).stderr
    assert "nothing has the label `outbound`, so this rule matches nothing" in said
    assert "nothing has the label `private`, so this rule never holds" in said
    assert can(remora, "ann", "mail/send", "--key", "k") == "no"


BY_BOB = [{"match": "*", "approvers": ["bob"]}]
BY_ROLE = [{"match": "*", "approvers": ["role:r"]}]
ADMIN = {"name": "bob", "admin": True, "keys": [key("bob", scopes=["admin"])]}


@pytest.mark.parametrize(
    ("transport", "users", "is_decidable"),
    [
        ("http", [user("ann", ask=["*"])], False),
        ("http", [user("ann", keys=[key("k", ask=["*"])])], False),
        ("http", [person("ann", allow=["*"], ask=["*"])], True),
        ("http", [user("ann", ask=["*"]), ADMIN], True),
        ("http", [person("ann", allow=["*"], ask=BY_BOB), user("bob")], False),
        ("http", [user("ann", ask=BY_BOB), person("bob")], True),
        ("http", [user("ann", ask=BY_ROLE), ADMIN], False),
        ("http", [user("ann", ask=BY_ROLE), person("bob", roles=["r"], allow=["*"])], True),
        ("http", [user("ann", ask=[{"match": "*", "approvers": []}]), ADMIN], False),
        ("stdio", [user("ann", ask=["*"])], True),
        ("stdio", [user("ann", ask=BY_BOB), user("bob")], False),
    ],
)
def test_an_ask_that_nobody_could_decide_is_a_warning(remora, transport, users, is_decidable):
    write(remora, *users, transport=transport, labels={}, roles=[{"name": "r"}])
    said = remora.run("validate", "--strict", expect=0 if is_decidable else 1).stderr
    assert ("nobody could decide this for `ann`" in said) != is_decidable


def test_a_key_for_both_mcp_and_the_api_is_a_warning(remora):
    remora.write({"users": [ROOT]})
    assert "is above every rule" in remora.run("validate", "--strict", expect=1).stderr


def test_a_label_allows_by_own_names_and_denies_under_every_name(remora):
    server = mock("m", tools=["echo", "inspect", "die"]) | {"overrides": {"die": {"name": "end"}}}
    after = [{"match": "m/*", "after": ["private"]}]
    remora.serve(
        {
            "servers": [server, mock("other")],
            "labels": {"private": ["m/echo", "m/end", "m/resource:mock://pages/1*"]},
            "users": [
                user("ann", allow=["label:private"]),
                user("bob", allow=["m/*"], deny=["label:private"]),
                user("cy", allow=["m/*"], deny=after, ask=["m/echo"]),
            ],
        }
    ).wait_for("m")
    ann, bob, cy = (remora.http("/mcp/m", key=key_of(name)) for name in ["ann", "bob", "cy"])
    assert (ann.names(), bob.names()) == (["echo"], ["inspect"])
    assert sorted(cy.names()) == ["echo", "end", "inspect"]
    assert ann.ask("echo", text="a") == "a"
    for reader, refused, page in [(ann, bob, 12), (bob, ann, 2)]:
        uri = {"uri": f"mock://pages/{page}"}
        assert reader.request("resources/read", uri)["contents"]
        with pytest.raises(RpcError):
            refused.request("resources/read", uri)


def test_a_call_allowed_by_a_label_ends_with_the_label_and_not_with_its_server(remora, gate):
    def files(servers, labelled):
        users = [user("ann", allow=["label:private"])]
        return {"servers": servers, "labels": {"private": labelled}, "users": users}

    client = remora.serve(files([mock()], ["mock/*"])).http("/mcp/mock", key=key_of("ann"))
    call = gate.hold(client)
    remora.reload(files([mock()], ["mock/echo"]))
    assert call.error() and client.names() == ["echo"]

    remora.reload(files([mock()], ["mock/*"]))
    call = gate.hold(client)
    remora.reload(files([], []))
    gate.open()
    assert text(call.result()) == "released"


def test_an_ask_or_a_label_that_matches_nothing_is_a_warning_in_status(remora):
    deny = [{"match": "m/typo3", "after": ["private"]}]
    users = [user("ann", ask=["m/typo1", "m/echo", "label:private"], deny=deny)]
    labels = {"private": ["m/typo2", "m/echo"]}
    remora.serve({"servers": [mock("m")], "labels": labels, "users": users}).wait_for("m")
    eventually(lambda: len(remora.status()["warnings"]) == 3)
    found = str(remora.status()["warnings"])
    for rule in ["ask m/typo1", "private m/typo2", "deny m/typo3 (after: private)"]:
        assert f"`{rule}`" in found


@pytest.fixture
def managed(remora):
    labels = {"private": ["mock/inspect"]}
    return remora.serve(
        {"servers": [mock(tools=["echo", "inspect", "die"])], "labels": labels, "users": [ROOT]}
    )


def test_the_api_and_the_console_keep_asks(managed):
    ask = ["mock/echo", {"match": "label:private", "approvers": ["root", "role:r"]}]
    deny = [{"match": "mock/die", "after": ["private"]}]
    api(managed, "POST", "roles", {"name": "r", "allow": ["*"], "ask": ask, "deny": deny}, 201)
    api(managed, "POST", "users", {"name": "ann", "roles": ["r"]}, 201)
    api(managed, "POST", "users/ann/keys", {"name": "k", "ask": ["mock/die"]}, 201)
    assert can(managed, "ann", "mock/die", "--key", "k") == "ask"
    managed.wait_for("mock")

    console = Console(managed, "root")
    grid = console.page("/access")
    assert "cell asked" in grid and "ask mock/echo" in grid
    assert "deny mock/die (after: private)" in grid
    assert "mock/echo" in console.page("/roles/r/edit").split('name="ask"')[1]
    for subject in ["mock/echo", "mock/die"]:
        for allow in [False, True]:
            console.submit("/access", switch=json.dumps(["r", subject, allow]))
            assert (can(managed, "ann", subject) != "no") == allow
    role = api(managed, "GET", "roles/r")
    assert (role["ask"], role["deny"]) == (ask, deny)

    ann = api(managed, "GET", "users/ann")
    ann["keys"][0]["ask"] = []
    assert "cannot be changed" in str(api(managed, "PUT", "users/ann", ann, 400))


def test_an_ask_outlives_its_server_and_keeps_its_approver(managed):
    server = remote("later", "http://127.0.0.1:1") | {"enabled": False}
    api(managed, "POST", "servers", server, 201)
    api(managed, "POST", "users", {"name": "bob"}, 201)
    ask = [{"match": "later/*", "approvers": ["bob"]}]
    api(managed, "POST", "users", {"name": "ann", "allow": ["*"], "ask": ask}, 201)
    assert "there is no user `bob`" in str(api(managed, "DELETE", "users/bob", expect=400))
    api(managed, "DELETE", "servers/later", expect=204)
    assert api(managed, "GET", "users/ann")["ask"] == ask
    assert "`ask later/*` matches nothing" in str(managed.status())


@pytest.mark.parametrize(("section", "approver"), [("users", "bob"), ("roles", "role:bob")])
def test_a_newcomer_cannot_take_the_name_of_an_approver_who_left(remora, section, approver):
    files = {"servers": [mock()], "users": [ROOT]}
    remora.serve(files | {"users": [ROOT, person("bob")], "roles": [{"name": "bob"}]})
    ask = [{"match": "mock/echo", "approvers": [approver]}]
    api(remora, "POST", "roles", {"name": "r", "ask": ask}, 201)
    remora.reload(files)
    refusal = str(api(remora, "POST", section, {"name": "bob"}, 409))
    assert f"role `r` still name an earlier `{approver}`" in refusal
    api(remora, "DELETE", "roles/r", expect=204)
    api(remora, "POST", section, {"name": "bob"}, 201)


def test_a_wildcard_labels_a_server_from_the_console(remora):
    ann = user("ann", deny=["label:private"])
    remora.serve({"labels": {"private": ["later*/read"]}, "users": [ROOT, ann]})
    api(remora, "POST", "servers", remote("later", "http://127.0.0.1:1"), 201)
    assert [can(remora, "ann", call) for call in ["later/read", "later/list"]] == ["no", "yes"]
