"""What `plan` and `validate` say of asks, marks and labels, with a lockfile and without one."""

import json

import pytest

from harness.browser import person
from harness.peers import remote
from harness.users import key, user

TOOLS = {"mail": ["read", "send_note"], "web": ["fetch"]}
LABELS = {"private": ["mail/read"], "untrusted": ["web/*"], "outbound": ["mail/send_*"]}
BOTH = ["private", "untrusted"]
LEAK = {"match": "label:outbound", "after": BOTH}
SEND = "mail/send_note"


@pytest.fixture(params=["locked", "unlocked"])
def write(request, remora):
    def write(folder=".", labels=LABELS, others=(), top=None, **rules):
        files = {
            "servers": [remote(name, "http://a.test") for name in TOOLS],
            "labels": labels,
            "roles": [{"name": "parents"}],
            "users": [person("ann", **{"allow": ["*"]} | rules), *others],
        }
        remora.write(files | (top or {}), f"{folder}/remora.yaml")
        if request.param == "locked":
            pins = {name: {"tools": {tool: {} for tool in tools}} for name, tools in TOOLS.items()}
            remora.write({"version": 1, "servers": pins}, f"{folder}/remora.lock")

    return write


def plan(remora):
    return json.loads(remora.run("plan", "--from", "before", "--json").stdout)


def changes(remora):
    """Ann's, for the tool that sends."""
    lines = [it for it in plan(remora)["access"] if it["user"] == "ann"]
    assert all(it["subject"].startswith("mail/send_") for it in lines), lines
    return {(it["change"], it.get("how")) for it in lines}


def ask(**fields):
    return {"ask": [{"match": SEND, **fields}]}


BOB, PARENT = person("bob"), person("bob", roles=["parents"])
AFTER = "after private and untrusted"
UNLABELLED = LABELS | {"outbound": []}
ON_A_CONDITION = LABELS | {"outbound": [{"match": "mail/send_*", "when": "args.n > 1"}]}
WEAKENINGS = {
    "an ask goes": (ask(), {}, "without approval"),
    "an ask of a label goes": ({"ask": [LEAK]}, {}, f"without approval {AFTER}"),
    "a deny after marks goes": ({"deny": [LEAK]}, {}, AFTER),
    "that deny becomes an ask": ({"deny": [LEAK]}, {"ask": [LEAK]}, AFTER),
    "it needs a mark": (ask(), ask(after="private"), "without approval"),
    "it needs more marks": (
        ask(after="private"),
        ask(after=BOTH),
        "without approval after private",
    ),
    "it gets a condition": (ask(), ask(when="args.n > 1"), "without approval"),
    "an approver is added": (
        ask(approvers=["ann"]) | {"others": [BOB]},
        ask(approvers=["ann", "bob"]) | {"others": [BOB]},
        "with the approval of bob",
    ),
    "the list of approvers goes": (
        ask(approvers=["ann"]),
        ask(),
        "with the approval of the admins",
    ),
    "somebody gets an approving role": (
        ask(approvers=["role:parents"]) | {"others": [BOB]},
        ask(approvers=["role:parents"]) | {"others": [PARENT]},
        "with the approval of bob",
    ),
    "a label goes": ({}, {"labels": UNLABELLED}, "without the label outbound"),
    "a label gets a condition": ({}, {"labels": ON_A_CONDITION}, "without the label outbound"),
}


@pytest.mark.parametrize("case", WEAKENINGS)
def test_a_weaker_guard_is_a_gain_and_a_stricter_one_a_loss(remora, write, case):
    strict, weak, how = WEAKENINGS[case]
    for before, after, change in [(strict, weak, "gains"), (weak, strict, "loses")]:
        write("before", **before)
        write(**after)
        assert changes(remora) == {(change, how)}


def test_a_guard_that_is_only_written_otherwise_changes_no_access(remora, write):
    write("before", ask=[LEAK])
    write(ask=[{"match": "mail/mail__send_*", "after": BOTH[::-1]}])
    assert plan(remora)["access"] == []


def test_a_gain_reads_well_and_sets_the_exit_code(remora, write):
    write("before", ask=[SEND])
    write()
    line = f"+ ann gains {SEND} without approval, no longer under `ask {SEND}` in user ann"
    for format in ["text", "markdown"]:
        done = remora.run("plan", "--from", "before", "--format", format, "--exit-code", expect=1)
        assert line in done.stdout and "1 permission gained" in done.stdout
    write("before", deny=[SEND])
    write(ask=[SEND])
    shown = remora.run("plan", "--from", "before").stdout
    assert f"+ ann gains {SEND} with approval, through user ann" in shown


def exposed(remora):
    said = remora.run("validate").stderr
    lines = [line.removeprefix("warning: ") for line in said.splitlines() if "all three" in line]
    return [line.split(" can reach")[0] for line in lines]


def after(match, *marks):
    return {"match": match, "after": list(marks)}


EXPOSURES = {
    "no guard": ({}, True),
    "an ask after both": ({"ask": [LEAK]}, False),
    "a deny after both": ({"deny": [LEAK]}, False),
    "an ask after one": ({"ask": [after("label:outbound", "untrusted")]}, False),
    "a plain ask on what is private": ({"ask": ["mail/read"]}, False),
    "nothing untrusted is allowed": ({"allow": ["mail/*"]}, False),
    "a guard on another tool": ({"ask": [after("mail/send_other", *BOTH)]}, True),
    "a guard that also waits for outbound": ({"ask": [after("*", *BOTH, "outbound")]}, True),
    "a guard on the arguments": ({"ask": [LEAK | {"when": "args.n > 1"}]}, True),
    "a guard for this user": ({"ask": [LEAK | {"when": "user.name == 'ann'"}]}, False),
    "a guard for another": ({"ask": [LEAK | {"when": "user.name == 'bob'"}]}, True),
    "a guard on read-only tools": ({"ask": [LEAK | {"read_only": True}]}, True),
    "a guard on the label's condition": ({"ask": [LEAK], "labels": ON_A_CONDITION}, False),
    "one order is guarded": ({"ask": [after("mail/read", "untrusted")]}, True),
    "both orders are": (
        {"ask": [after("mail/read", "untrusted"), after("web/*", "private")]},
        False,
    ),
    "patterns that only overlap": ({"allow": ["mail/read", "web/*", "mail/*_note"]}, True),
    "an allow on a condition": ({"allow": [{"match": "*", "when": "args.n > 1"}]}, True),
}


@pytest.mark.parametrize("case", EXPOSURES)
def test_a_guard_counts_only_if_it_stops_the_way_out(remora, write, case):
    rules, is_exposed = EXPOSURES[case]
    write(**rules)
    assert exposed(remora) == ["ann"] * is_exposed


def test_every_kind_of_caller_is_reported_with_examples_and_the_mend(remora, write):
    keys = [key("safe", ask=[LEAK]), key("narrowed", deny=["web/x"]), key("plain")]
    top = {
        "roles": [{"name": "all", "allow": ["*"]}, {"name": "careful", "allow": ["web/*"]}],
        "anonymous": "all",
        "oidc": {"issuer": "https://a.test", "audience": "a", "roles_claim": "groups"},
    }
    write(keys=keys, top=top, others=[user("bob", deny=[LEAK])])
    callers = ["anonymous", "anyone whose token has the role all", "ann", "ann's key narrowed"]
    assert exposed(remora) == callers
    said = remora.run("validate", "--strict", expect=1).stderr
    assert "mail/read is private, web/" in said and "untrusted and mail/send_" in said
    assert 'ask: [{match: "label:outbound", after: [private, untrusted]}]' in said


def test_a_plan_reports_exposure_which_alone_is_no_change(remora, write):
    write("before", ask=[LEAK])
    write()
    [found] = plan(remora)["exposed"]
    assert (found["user"], found["private"], found["is_new"]) == ("ann", "mail/read", True)
    write("before")
    for format, mark in [("text", "~"), ("markdown", "!")]:
        shown = remora.run("plan", "--from", "before", "--format", format, "--exit-code").stdout
        assert f"{mark} ann can reach all three labels" in shown and "No changes." in shown


def test_uris_behind_a_locked_template_count(remora):
    pins = {"mail": {"tools": {"send_note": {}}, "resource_templates": {"mail://{box}/{id}": {}}}}
    inbox = "mail/resource:mail://inbox/*"
    labels = {"private": [inbox], "untrusted": [inbox], "outbound": [SEND]}
    for folder, asks in [("before", [inbox]), (".", [])]:
        users = [person("ann", allow=["*"], ask=asks)]
        files = {"servers": [remote("mail", "http://a.test")], "labels": labels, "users": users}
        remora.write(files, f"{folder}/remora.yaml")
        remora.write({"version": 1, "servers": pins}, f"{folder}/remora.lock")
    assert exposed(remora) == ["ann"]
    assert [(it["change"], it["subject"]) for it in plan(remora)["access"]] == [("gains", inbox)]


def test_a_tool_that_reads_and_sends_needs_a_guard_after_untrusted(remora, write):
    labels = LABELS | {"private": ["mail/read", SEND]}
    write(labels=labels, deny=[LEAK])
    said = remora.run("validate", "--strict", expect=1).stderr
    assert f"guard {SEND} with `after: [untrusted]`" in said
    write(labels=labels, deny=[LEAK, after(SEND, "untrusted")])
    assert exposed(remora) == []


SAFE = key("safe", deny=[LEAK])
WAYS_IN = {
    "only a guarded key": (user("bob", keys=[SAFE]), {}, False),
    "a plain key too": (user("bob", keys=[SAFE, key("plain")]), {}, True),
    "a password": (person("bob", keys=[SAFE]), {}, True),
    "stdio": (user("bob", keys=[SAFE]), {"transport": "stdio"}, True),
    "a provider": (
        user("bob", keys=[SAFE]),
        {"oidc": {"issuer": "https://a.test", "audience": "a"}},
        True,
    ),
}


@pytest.mark.parametrize("case", WAYS_IN)
def test_a_user_is_exposed_only_by_a_way_in_that_they_have(remora, write, case):
    bob, top, is_exposed = WAYS_IN[case]
    write(deny=[LEAK], others=[bob], top={"transport": "http"} | top)
    assert exposed(remora) == ["bob"] * is_exposed


def write_mail(remora, folder, pin=None, labels=None, overrides=None, **rules):
    """One server, which is locked if it has a `pin`."""
    server = remote("mail", "http://a.test") | {"overrides": overrides or {}}
    files = {"servers": [server], "labels": labels or {}, "users": [person("ann", **rules)]}
    remora.write(files, f"{folder}/remora.yaml")
    if pin:
        remora.write({"version": 1, "servers": {"mail": pin}}, f"{folder}/remora.lock")


def gains(remora):
    lines = plan(remora)["access"]
    assert all(it["change"] == "gains" for it in lines), lines
    return [it["subject"] for it in lines]


INBOX = "mail/resource:mail://inbox/*"
PIN = {"tools": {"send_note": {}}}
WITH_TEMPLATE = PIN | {"resource_templates": {"mail://{box}/{id}": {}}}
HIDDEN_GAINS = {
    "an ask that overlaps": (None, "mail/*_note", {"ask": ["mail/send_*"]}, "mail/send_*_note"),
    "a deny that overlaps": (None, "mail/*_note", {"deny": ["mail/send_*"]}, "mail/send_*_note"),
    "a label that overlaps": (
        None,
        "mail/*_note",
        {"labels": {"outbound": ["mail/send_*"]}},
        "mail/send_*_note",
    ),
    "an allow behind a template": (WITH_TEMPLATE, INBOX, {"ask": ["mail/*"]}, INBOX),
    "a deny behind a template": (WITH_TEMPLATE, "mail/*", {"deny": [INBOX]}, INBOX),
    "an ask on unlisted URIs": (PIN, "mail/*", {"ask": [INBOX]}, INBOX),
    "URIs that overlap": (PIN, "mail/resource:mail://*/1", {"ask": [INBOX]}, f"{INBOX}/1"),
}


@pytest.mark.parametrize("case", HIDDEN_GAINS)
def test_a_limit_that_goes_is_a_gain_where_no_list_has_its_subject(remora, case):
    pin, allow, limit, subject = HIDDEN_GAINS[case]
    write_mail(remora, "before", pin, allow=[allow], **limit)
    write_mail(remora, ".", pin, allow=[allow])
    assert subject in gains(remora)


def test_an_allow_behind_a_locked_template_can_expose(remora):
    labels = {"private": ["mail/resource:*"], "untrusted": ["mail/resource:*"], "outbound": [SEND]}
    write_mail(remora, ".", WITH_TEMPLATE, labels, allow=[INBOX, SEND])
    assert exposed(remora) == ["ann"]


@pytest.mark.parametrize(
    ("allow", "overridden", "subject"),
    [("*", "send", "send"), ("*", "send_*", "send_*"), ("*_note", "send_*", "send_*_note")],
)
def test_an_override_that_lifts_an_ask_is_a_gain(remora, allow, overridden, subject):
    rules = {"allow": [f"mail/{allow}"], "ask": [{"match": "mail/*", "read_only": False}]}
    write_mail(remora, "before", **rules)
    write_mail(remora, ".", overrides={overridden: {"annotations": {"read_only": True}}}, **rules)
    assert gains(remora) == [f"mail/{subject}"]


def test_an_mcp_key_that_opens_the_admin_api_is_a_gain(remora, write):
    plain = {"admin": True, "keys": [key("k")]}
    above = {"admin": True, "keys": [key("k", scopes=["mcp", "admin"])]}
    for before, after, line in [
        (plain, above, "+ ann's key k gains the admin API"),
        (above | {"admin": False}, above, "+ ann's key k gains the admin API"),
        (above, plain, "- ann's key k loses the admin API"),
    ]:
        write("before", **before)
        write(**after)
        assert line in remora.run("plan", "--from", "before").stdout
