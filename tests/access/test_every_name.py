"""A `deny` or a `hide` holds under every name that a client sees, and an `allow` under one."""

import hashlib
import json

import pytest

from harness import eventually
from harness.peers import Journal, mock, remote
from harness.users import key, key_of, user

LONG = "l" * 70


def portable(name, start):
    return f"{start}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


# By the server's own name: the names at /mcp/m and at /mcp.
TOOLS = {
    "die": ("die", "m__die"),
    "old": ("new", "m__new"),
    "a.b": ("a.b", portable("m__a.b", "m__a_b")),
    LONG: (LONG, portable(f"m__{LONG}", f"m__{LONG}"[:55])),
    "stay": ("stay", "m__stay"),
}
# A name in a rule, and the tool that it stands for.
NAMES = [
    ("m__die", "die"),
    ("m__d*", "die"),
    ("*__die", "die"),
    ("old", "old"),
    ("new", "old"),
    ("ne*", "old"),
    ("m__new", "old"),
    ("m__old", "old"),
    (TOOLS["a.b"][1], "a.b"),
    ("m__a_b*", "a.b"),
    (TOOLS[LONG][1], LONG),
]
RENAME = {"overrides": {"old": {"name": "new"}}}
OFFLINE = remote("m", "http://127.0.0.1:1/mcp") | RENAME
PAGE = "mock://pages/{number}"


def server(**options):
    return mock("m", tools=list(TOOLS), prompts=["hello", "secret"], **options) | RENAME


def lock(*tools):
    return {"version": 1, "servers": {"m": {"tools": {name: {} for name in tools}}}}


@pytest.fixture(scope="module")
def served(module_remora):
    module_remora.seen = Journal(module_remora.folder / "journal")
    users = [user(f"u{n}", allow=["*"], deny=[f"m/{name}"]) for n, (name, _) in enumerate(NAMES)]
    others = ["m/prompt:m__secret", f"m/resource:{PAGE}"]
    users += [
        user("by-role", roles=["careful"]),
        user("by-key", allow=["*"], keys=[key("by-key", deny=["*/m__new"])]),
        user("by-condition", allow=["*"], deny=[{"match": "m/new", "when": "args.n > 1"}]),
        user("others", allow=["*"], deny=others),
        user("aliased", allow=["m/new", "m/m__*", "m/prompt:m__hello", "m/stay"]),
    ]
    roles = [{"name": "careful", "allow": ["*"], "deny": ["m/new"]}]
    config = {"servers": [server(journal=module_remora.seen)], "roles": roles, "users": users}
    module_remora.serve(config).wait_for("m")
    return module_remora


def assert_only_this_is_left_out(remora, own, **options):
    for route, path in enumerate(["/mcp/m", "/mcp"]):
        client = remora.http(path, **options)
        assert client.names() == [names[route] for tool, names in TOOLS.items() if tool != own]
        assert client.start_call(TOOLS[own][route]).error().code == -32602
    search = remora.http("/mcp/_search", **options)
    assert search.start_call("call_tool", {"name": TOOLS[own][1]}).error().code == -32602


@pytest.mark.parametrize(
    ("who", "own"),
    [(f"u{n}", own) for n, (_, own) in enumerate(NAMES)] + [("by-role", "old"), ("by-key", "old")],
)
def test_a_deny_holds_on_every_route_and_can_i_agrees(gateway, who, own):
    seen = gateway.seen.from_now()
    assert_only_this_is_left_out(gateway, own, key=key_of(who))
    assert seen.calls() == []
    assert "no: deny" in gateway.run("can-i", who, f"m/{own}", "--key", who, expect=1).stdout
    gateway.run("can-i", who, "m/stay", "--key", who)


def test_none_of_these_denies_is_taken_for_a_typo(gateway):
    assert "matches nothing" not in json.dumps(gateway.status())


def test_a_condition_holds_under_a_new_name(gateway):
    client = gateway.http(key=key_of("by-condition"))
    assert client.ask("m__new", n=1)
    assert client.start_call("m__new", {"n": 2}).is_denied()


def test_a_prompt_is_denied_by_its_prefixed_name_and_a_resource_by_its_template(gateway):
    client = gateway.http("/mcp/m", key=key_of("others"))
    assert client.names("prompts") == ["hello"]
    assert client.start("prompts/get", {"name": "secret"}).error().code == -32602
    assert client.list("resources/templates") == []
    assert client.start("resources/read", {"uri": "mock://pages/7"}).error()
    assert client.request("resources/read", {"uri": "mock://notes/a"})["contents"]


def test_an_allow_holds_under_the_servers_own_name_alone(gateway):
    client = gateway.http(key=key_of("aliased"))
    assert (client.names(), client.names("prompts")) == (["m__stay"], [])
    for name in ("old", "new", "m__new", "m__die"):
        gateway.run("can-i", "aliased", f"m/{name}", expect=1)


def test_hide_holds_under_every_name(remora):
    remora.serve({"servers": [server()]}).wait_for("m")
    for name, own in NAMES:
        remora.reload({"servers": [server() | {"hide": [name]}]})
        assert_only_this_is_left_out(remora, own)
        assert remora.server("m")["warnings"] == []
    remora.reload({"servers": [server() | {"hide": ["prompt:m__secret", f"resource:{PAGE}"]}]})
    client = remora.http()
    assert client.names("prompts") == ["m__hello"]
    assert client.start("resources/read", {"uri": "mock://pages/7"}).error()


@pytest.mark.parametrize("is_locked", [False, True])
def test_a_question_may_use_any_name(remora, is_locked):
    calls = ["m/old", "m/new", "m/m__new", "m/die", "m/m__die"]
    tests = [{"user": "ann", "call": call, "expect": "deny"} for call in calls]
    tests.append({"user": "ann", "call": "m/m__stay", "expect": "allow"})
    ann = user("ann", allow=["m/stay", "m/old", "m/die"], deny=["m/old", "m/m__die"])
    remora.write({"servers": [OFFLINE], "users": [ann], "tests": tests})
    if is_locked:
        remora.write(lock("old", "die", "stay"), "remora.lock")
    assert "6 passed, 0 failed" in remora.run("test").stdout
    remora.run("validate", "--strict")
    answer = remora.run("can-i", "ann", "m/m__new", expect=1).stdout
    assert "deny m/old" in answer and "stands for `m/old`" in answer


@pytest.mark.parametrize("is_locked", [False, True])
def test_a_plan_names_what_is_lost_under_any_name(remora, is_locked):
    def files(folder, *deny):
        config = {"servers": [OFFLINE], "users": [user("ann", allow=["*"], deny=list(deny))]}
        if is_locked:
            remora.write(lock("old", "die", "stay"), f"{folder}/remora.lock")
        return remora.write(config, f"{folder}/remora.yaml")

    before = files("before", "m/die")
    files(".", "m/m__die", "m/new")
    plan = json.loads(remora.run("plan", "--from", before.parent, "--json").stdout)
    assert [(line["change"], line["subject"]) for line in plan["access"]] == [("loses", "m/old")]


def test_validate_names_a_pattern_that_covers_more_than_it_seems_to(remora):
    def warnings(hide=(), deny=()):
        users = [user("ann", allow=["*"], deny=list(deny))]
        remora.write({"servers": [OFFLINE | {"hide": list(hide)}], "users": users})
        return remora.run("validate").stderr

    remora.write(lock("old", "new", "mail", "die_now", "to_die"), "remora.lock")
    assert "also matches `m/die_now`" in warnings(deny=["*/*_die*"])
    assert "write `m__*_die*`" in warnings(hide=["*_die*"])
    assert "warning" not in warnings(hide=["new"], deny=["m/m*", "m/m__m*", "m/m__*_die*"])


def test_a_pattern_does_not_match_by_a_part_of_the_prefix(remora):
    postgres = mock("postgres", tools=["query", "post_note", "grep"]) | {"hide": ["*gre*"]}
    users = [
        user("ann", allow=["*"], deny=["*/post*", "*/postg*"]),
        user("bob", allow=["*"], deny=["*/postgres__*"]),
        user("cy", allow=["*"], deny=["*/post*__*"]),
    ]
    remora.serve({"servers": [postgres], "users": users}).wait_for("postgres")
    assert remora.http(key=key_of("ann")).names() == ["postgres__query"]
    remora.run("can-i", "ann", "postgres/query")
    for name in ("bob", "cy"):
        assert remora.http(key=key_of(name)).names() == []
    [warning] = eventually(lambda: remora.status()["warnings"])
    assert "`deny */postg*`" in warning


@pytest.mark.parametrize("is_locked", [False, True])
@pytest.mark.parametrize("hidden", ["new", "*ew"])
def test_hiding_a_tool_makes_way_for_one_that_takes_its_name(remora, journal, is_locked, hidden):
    entry = mock("m", tools=["new", "old"], journal=journal) | RENAME | {"hide": [hidden]}
    config = {"servers": [entry], "users": [user("ann", allow=["*"])]}
    remora.write(config)
    if is_locked:
        remora.run("lock")
    remora.serve(config).wait_for("m")
    assert remora.http(key=key_of("ann")).ask("m__new")
    assert journal.calls() == ["old"]
    assert remora.server("m")["warnings"] == []
    remora.run("can-i", "ann", "m/old")


def test_a_lockfile_shows_that_hide_means_the_renamed_tool(remora):
    remora.write({"servers": [OFFLINE | {"hide": ["new"]}], "users": [user("ann", allow=["*"])]})
    remora.write(lock("old"), "remora.lock")
    assert "`hide`" in remora.run("can-i", "ann", "m/old", expect=1).stdout


@pytest.mark.parametrize("is_locked", [False, True])
def test_an_own_name_may_start_with_the_prefix(remora, is_locked):
    allow = ["m/git_status", "m/git_reset"]
    users = [user("ann", allow=allow, deny=["*/status", "m/git_git_reset"])]
    remora.write({"servers": [OFFLINE | {"prefix": "git_"}], "users": users})
    if is_locked:
        remora.write(lock("git_status", "git_reset", "old"), "remora.lock")
    answer = remora.run("can-i", "ann", "m/git_status").stdout
    assert ("`remora lock`" in answer) != is_locked
    assert "no: deny" in remora.run("can-i", "ann", "m/git_reset", expect=1).stdout
    assert "stands for `m/old`" in remora.run("can-i", "ann", "m/git_new", expect=1).stdout
    assert "`m/git_status`" in remora.run("can-i", "ann", "git_git_status", expect=2).stderr


def test_nobody_may_use_a_disabled_server(remora):
    tests = [{"user": "ann", "call": "m/die", "expect": "allow"}]
    config = {"users": [user("ann", allow=["*"])], "tests": tests}
    remora.write(config | {"servers": [OFFLINE]})
    remora.run("test")
    remora.write(config | {"servers": [OFFLINE | {"enabled": False}]})
    assert "the server is disabled" in remora.run("can-i", "ann", "m/die", expect=1).stdout
    assert "the server is disabled" in remora.run("test", expect=1).stdout
    assert "this test's server is disabled" in remora.run("validate").stderr
