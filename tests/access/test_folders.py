"""Rules about folders: `within`, and `startsWith` in its place."""

import json

import pytest

from harness.peers import mock
from harness.users import key_of, user

OWN = 'args.path.within("/srv/" + user.name)'
PREFIX = 'args.path.startsWith("/srv/" + user.name + "/")'
INSIDE = ["/srv/ann/a", "/srv/ann/a/../b/", "/srv/ann/..a", "/srv/ann/a\\b", "/srv/ann/100%"]
INSIDE_ONCE_RESOLVED = ["/srv/ann", "//srv/./ann//a", "/srv/bob/../ann/a", "/../srv/ann/"]
OUTSIDE = ["/srv/ann/../bob", "/srv/ann/..", "/srv/anna", "/srv", "/", "/srv/ann//../bob"]
UNCLEAR = [
    *("", "a", "srv/ann/a", "../ann/a", "~/a", "~ann", "$HOME/a", "file:///srv/ann/a"),
    *("/srv/ann/..\\bob", "/srv/bob/..\\ann", "/srv/ann/%2e%2e/bob", "/srv/ann/.. ", "/srv/ANN/a"),
    *("/srv/ann/a\0", "/srv/ann/a\\b/%2e%2e/%2e%2e/bob", 5, None, ["/srv/ann/a"]),
]
PATHS = INSIDE + INSIDE_ONCE_RESOLVED + OUTSIDE + UNCLEAR


@pytest.fixture(scope="module")
def served(module_remora):
    allow = [
        {"match": "mock/own", "when": OWN},
        {"match": "mock/not_own", "when": f"!{OWN}"},
        {"match": "mock/prefix", "when": PREFIX},
        {"match": "mock/docs", "when": 'args.path.within("./docs/")'},
        {"match": "mock/several", "when": 'args.paths.all(p, p.within("/srv/ann"))'},
        "mock/others",
    ]
    ann = user("ann", allow=allow, deny=[{"match": "mock/others", "when": OWN}])
    tools = ["own", "not_own", "prefix", "docs", "several", "others"]
    module_remora.serve({"servers": [mock(tools=tools)], "users": [ann]}).wait_for("mock")
    return module_remora


def let_through(gateway, tool, values, name="path"):
    ann = gateway.http("/mcp/mock", key=key_of("ann"))
    return [it for it in values if not ann.start_call(tool, {name: it}).is_denied()]


def test_an_allow_takes_only_what_is_surely_inside(gateway):
    assert let_through(gateway, "own", PATHS) == INSIDE + INSIDE_ONCE_RESOLVED
    lists = [INSIDE, [*INSIDE, "/srv/ann/../bob"], [*INSIDE, "~"]]
    assert let_through(gateway, "several", lists, "paths") == [INSIDE]


@pytest.mark.parametrize("tool", ["others", "not_own"])
def test_a_deny_or_a_negation_leaves_only_what_is_surely_outside(gateway, tool):
    assert let_through(gateway, tool, PATHS) == OUTSIDE


def test_a_relative_folder_holds_relative_paths(gateway):
    inside = ["docs/a", "./docs", "src/../docs/a"]
    others = ["docs/../a", "../docs/a", "/docs/a", "docs2", "~/../docs"]
    assert let_through(gateway, "docs", inside + others) == inside


def test_starts_with_lets_nothing_climb_out_and_validate_names_the_mend(gateway):
    assert let_through(gateway, "prefix", PATHS) == INSIDE
    done = gateway.run("validate", "--strict", expect=1)
    lines = gateway.config.read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if "startsWith" in line]
    assert f"remora.yaml:{number}:" in done.stdout + done.stderr
    assert "write `within`" in done.stdout + done.stderr


def test_starts_with_on_other_text_is_plain(remora):
    when = 'args.branch.startsWith("feature/") && args.text.startsWith("/help")'
    ann = user("ann", allow=[{"match": "mock/echo", "when": when}])
    remora.write({"servers": [mock()], "users": [ann]})
    remora.run("validate", "--strict")
    arguments = json.dumps({"branch": "feature/..", "text": "/help/.."})
    remora.run("can-i", "ann", "mock/echo", "--args", arguments)


def test_a_deny_by_starts_with_leaves_text_that_is_no_path(remora):
    deny = [{"match": "mock/echo", "when": 'args.command.startsWith("/bin/rm")'}]
    remora.write({"servers": [mock()], "users": [user("ann", allow=["*"], deny=deny)]})
    for command, status in [("ls -l", 0), ("", 0), ("/bin/./rm a", 1), ("../bin/rm a", 1)]:
        arguments = json.dumps({"command": command})
        remora.run("can-i", "ann", "mock/echo", "--args", arguments, expect=status)


@pytest.mark.parametrize("folder", ['"~/notes"', '"/srv/.."', '""', "5", "", '"/a", "/b"'])
def test_a_folder_that_could_hold_nothing_is_an_error(remora, folder):
    ann = user("ann", allow=[{"match": "mock/echo", "when": f"args.path.within({folder})"}])
    remora.write({"servers": [mock()], "users": [ann]})
    assert "`within`" in remora.run("validate", expect=1).stderr
