"""Plans, what a lockfile adds to `validate`, and the way from a commit to live and back."""

import json
import os
import random
import shutil
import subprocess

import jsonschema
import pytest
import yaml

from harness import ROOT, fetch, program
from harness.golden import GOLDEN, assert_golden
from harness.peers import mock, remote
from harness.users import key, key_of, user

EXAMPLE = ROOT / "examples/gitops"


def pins(**servers):
    """A lockfile that gives each server these tools. Those that start with `get` only read."""
    return {
        "version": 1,
        "servers": {
            server: {"tools": {t: {"annotations": {"readOnlyHint": t[:3] == "get"}} for t in tools}}
            for server, tools in servers.items()
        },
    }


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture
def example(remora):
    """The example repository as the configuration, and a copy of it to compare with."""
    shutil.copytree(EXAMPLE, remora.folder / "before")
    shutil.copytree(EXAMPLE, remora.folder, dirs_exist_ok=True)
    return remora


def plan(remora, *flags):
    return json.loads(remora.run("plan", "--from", "before", "--json", *flags).stdout)


def test_a_changed_openapi_operation_is_withheld_too(example):
    edit(example.folder / "servers/firewall.json", "Show one rule.", "Changed.")
    done = example.run("tools", env={"FIREWALL_KEY": "any-key"})
    assert "firewall__list_rules" in done.stdout and "firewall__get_rule" not in done.stdout
    assert "remora lock firewall" in done.stderr


def test_the_example_is_locked_tested_and_linted(example):
    example.run("validate", "--strict")
    example.run("test")
    example.run("lock", "--check", env={"FIREWALL_KEY": "any-key"})
    assert example.run("plan", "--from", "before", "--exit-code").stdout == "No changes.\n"


def test_the_workflow_passes_actionlint():
    subprocess.run([program("actionlint"), EXAMPLE / ".github/workflows/remora.yml"], check=True)


def test_a_plan_reads_well_in_every_format(example):
    folder = example.folder
    edit(
        folder / "roles.yaml", "    rate_limit: 60", "      - firewall/delete_*\n    rate_limit: 90"
    )
    edit(folder / "roles.yaml", "priority <= 3", "priority <= 4")
    edit(folder / "roles.yaml", "[firewall/reboot]", "[firewall/reboot, github/delete_*]")
    edit(folder / "users.yaml", "[firewall/list_*]", "[firewall/get_*]")
    edit(folder / "users.yaml", "  - name: bob", "  - {name: cy, allow: [time/*]}\n  - name: bob")
    edit(folder / "servers/firewall.yaml", "example.com/api", "example.com/v2")
    edit(folder / "servers/firewall.json", "Show one rule.", "Show one rule, by its number.")
    edit(folder / "remora.lock", "Show one rule.", "Show one rule, by its number.")
    edit(folder / "servers/pager.yaml", "default: 3", "default: 2")
    edit(folder / "remora.yaml", "transport: http", "transport: http\nlisten: 127.0.0.1:9000")
    time = {"name": "time", "type": "stdio", "command": ["uvx", "mcp-server-time"]}
    example.write({"servers": [time]}, "servers/time.yaml")
    for format, name in [("text", "plan.txt"), ("markdown", "plan.md"), ("json", "plan.json")]:
        done = example.run("plan", "--from", "before", "--format", format, "--exit-code", expect=1)
        assert_golden(done.stdout, GOLDEN / name)


def test_a_plan_says_that_a_secret_changed_and_never_how(remora):
    recipient = remora.run("secret", "keygen").stderr.split()[-1]
    ciphertexts = []
    for folder, secret in [("before", "old-marker"), (".", "new-marker")]:
        sealed = remora.run("secret", "encrypt", "-r", recipient, stdin=secret).stdout.strip()
        ciphertexts.append(sealed[-30:])
        bearer = {
            name: remote(name, "http://a.test") | {"auth": {"type": "bearer", "token": token}}
            for name, token in [("plain", secret), ("sealed", sealed), ("filed", "${file:token}")]
        }
        servers = [
            *bearer.values(),
            remote("private", f"http://a.test/{secret}") | {"auth": {"type": "private_url"}},
            remote("query", f"http://a.test/?key={secret}"),
            remote("own", "http://a.test") | {"headers": {"X-Who": "${user:token}"}},
            {"name": "flag", "type": "stdio", "command": ["serve", "--token", secret]},
            {"name": "env", "type": "stdio", "command": "serve", "env": {"A": f"${{A:-{secret}}}"}},
        ]
        backend = {"type": "rest", "url": "http://a.test", "params": {"appid": secret}}
        users = [user("ann", secrets={"token": secret}, keys=[{"name": "k", "key": secret}])]
        registries = {"a.test": {"username": "u", "password": secret}}
        files = {"servers": servers, "users": users, "docker": {"registries": registries}}
        remora.write(
            files | {"tools": [{"name": "t", "backend": backend}]}, f"{folder}/remora.yaml"
        )
        remora.write(secret, f"{folder}/token")
    changes = plan(remora)
    assert [server["action"] for server in changes["servers"]] == ["restart"] * 8
    assert len(changes["tools"]) == len(changes["settings"]) == 1 and len(changes["accounts"]) == 2
    shown = remora.run("plan", "--from", "before").stdout
    assert "auth.token: secret changed" in shown
    assert not any(part in shown + json.dumps(changes) for part in ["marker", *ciphertexts])


def test_a_new_digest_restarts_a_container_and_a_new_image_outruns_the_lock(remora):
    def write(folder, image, digest):
        server = {"name": "box", "type": "stdio", "image": image}
        pin = {"image": "example/box:1", "digest": f"example/box@sha256:{digest * 64}"}
        remora.write({"servers": [server]}, f"{folder}/remora.yaml")
        remora.write({"version": 1, "servers": {"box": pin}}, f"{folder}/remora.lock")

    write("before", "example/box:1", "a")
    write(".", "example/box:1", "b")
    [server] = plan(remora)["servers"]
    assert (server["action"], server["fields"][0]["field"]) == ("restart", "digest")
    write(".", "example/box:2", "a")
    assert "no digest for this image" in remora.run("validate", "--strict", expect=1).stderr


def test_what_a_server_says_stays_text(remora):
    said = "```\n<img src=x> @everyone\n````\n\x1b[2J\u202e\U000e0041"
    for folder, tools in [("before", {}), (".", {"a\n```": {"description": said}})]:
        remora.write({"servers": [remote("a", "http://a.test")]}, f"{folder}/remora.yaml")
        remora.write({"version": 1, "servers": {"a": {"tools": tools}}}, f"{folder}/remora.lock")
    comment = remora.run("plan", "--from", "before", "--format", "markdown").stdout
    assert r"\u{1b}[2J\u{202e}\u{e0041}" in comment
    fence, outside = None, ""
    for line in comment.splitlines():
        if fence:
            fence = None if line.strip().startswith(fence) else fence
        elif line.startswith("```"):
            fence = line.removesuffix("diff")
        else:
            outside += line
    assert "@everyone" in comment and not fence and not set(outside) & set("<@`")


def test_a_long_plan_fits_a_comment_and_says_what_it_left_out(remora):
    for folder, allow in [("before", []), (".", ["*"])]:
        users = [{"name": f"user{n}", "allow": allow} for n in range(40)]
        files = {"servers": [remote("a", "http://a.test")], "users": users}
        remora.write(files, f"{folder}/remora.yaml")
        remora.write(pins(a=[f"tool{n}" for n in range(100)]), f"{folder}/remora.lock")
    comment = remora.run("plan", "--from", "before", "--format", "markdown", "--full").stdout
    assert (
        len(comment) < 65536 and "4000 permissions gained" in comment and "did not fit" in comment
    )


def test_the_access_in_a_plan_is_what_the_tests_decide(remora):
    chance = random.Random(10)
    tools = ["get_a", "get_b", "put_a", "put_b"]
    callers = [(name, key) for name in ("ann", "bob") for key in (None, "k")]
    questions = [(*caller, f"{s}/{t}") for caller in callers for s in "xy" for t in tools]

    def rules(most):
        patterns = ["*", "x/*", "y/get_*", "*/put_a", "x/*_b", {"match": "*", "read_only": True}]
        return chance.sample(patterns, chance.randint(0, most))

    def allowed(folder):
        servers = [remote(s, "http://a.test") | {"hide": chance.sample(tools, 1)} for s in "xy"]
        roles = [{"name": name, "allow": rules(3), "deny": rules(1)} for name in "pq"]
        users = [
            user(name, roles=chance.sample("pq", chance.randint(1, 2)), allow=rules(1))
            | {"keys": [key(name, allow=rules(3)) | {"name": "k"}]}
            for name in ("ann", "bob")
        ]
        tests = [
            {"user": name, "call": call, "expect": "allow"} | ({"key": key} if key else {})
            for name, key, call in questions
        ]
        files = {"servers": servers, "roles": roles, "users": users, "tests": tests}
        config = remora.write(json.dumps(files), f"{folder}/remora.yaml")
        remora.write(pins(x=tools, y=tools), f"{folder}/remora.lock")
        report = json.loads(remora.run("test", "--json", "-c", config, expect=None).stdout)
        return {q for q, test in zip(questions, report["tests"], strict=True) if test["passed"]}

    for _ in range(25):
        before, after = allowed("before"), allowed(".")
        planned = {
            (c["change"], (c["user"], c["key"], c["subject"])) for c in plan(remora)["access"]
        }
        assert planned == {("gains", q) for q in after - before} | {
            ("loses", q) for q in before - after
        }


def test_with_a_lockfile_names_that_match_nothing_or_break_clients_are_reported(remora):
    remora.write("""\
servers:
  - name: fw
    type: remote
    url: http://a.test
    hide: [delet_*]
    overrides: {reboot: {name: restart}}
  - {name: loose, type: remote, url: "http://a.test"}
users:
  - name: ann
    allow: [fw/*, loose/anything, fw/restart]
    deny: [fw/delete_rules, fw/restart, fw/prompt:*]
tests:
  - {user: ann, call: fw/delete_rules, expect: deny}
""")
    remora.run("validate", "--strict")
    remora.run("test")
    lock = pins(fw=["delete_rule", "reboot", "a.b", "n" * 62, *(f"t{n}" for n in range(130))])
    lock["servers"]["fw"]["tools"]["t0"]["inputSchema"] = {"anyOf": []}
    remora.write(lock, "remora.lock")
    assert_golden(remora.run("validate", "--strict", expect=1).stderr, GOLDEN / "lints.txt")
    done = remora.run("test", expect=1)
    assert "this rule matches nothing" in done.stderr and "it matches nothing" in done.stdout


def test_the_schema_can_carry_this_configuration_s_names(example):
    schema = json.loads(example.run("schema", "--names", "--included").stdout)
    definitions = schema["definitions"]
    assert {"firewall/get_rule", "github/*", "pager/page_on_call"} <= set(
        definitions["RuleOrMatch"]["anyOf"][0]["enum"]
    )
    roles = definitions["User"]["properties"]["roles"]["items"]
    assert roles["anyOf"][0]["enum"] == ["operator", "support"]
    assert "firewall/reboot" in definitions["Test"]["properties"]["call"]["anyOf"][0]["enum"]
    assert "get_rule" in json.dumps(
        definitions["Server"]["allOf"][-1]["then"]["properties"]["hide"]
    )
    validator = jsonschema.Draft7Validator(schema)
    validator.validate({"roles": [{"name": "new", "allow": ["firewall/get_*", "later/tool"]}]})
    validator.validate(yaml.safe_load((EXAMPLE / "servers/firewall.yaml").read_text()))
    assert not validator.is_valid({"roles": [{"name": "new", "allow": ["no slash"]}]})


def test_a_plan_against_the_daemon_needs_an_admin_and_knows_managed_users(remora):
    root = user("root", admin=True, keys=[key("root", scopes=["admin"]), key("plain")])
    files = {"servers": [mock(tools=["echo"]) | {"env": {"A": "${A}"}}], "users": [root]}
    remora.write({"version": 1, "users": [{"name": "bob", "roles": ["r"]}]}, "state/managed.yaml")
    remora.serve(files | {"roles": [{"name": "r"}]}, env={"A": "only-the-daemon-has-it"})
    del remora.env["A"]
    assert remora.run("plan").stdout == "No changes.\n"

    roles = [{"name": "r", "allow": ["mock/echo"]}]
    proposal = remora.write(files | {"roles": roles}, "proposal/remora.yaml")
    flags = ["plan", "-c", proposal, "--url", remora.url]
    shown = remora.run(*flags, env={"REMORA_KEY": key_of("root")}).stdout
    assert "bob gains mock/echo, through role r" in shown and "restarts" not in shown
    remora.run(*flags, env={"REMORA_KEY": key_of("plain")}, expect=1)


def test_files_that_are_sent_for_a_plan_cannot_read_the_daemon_s(remora):
    root = user("root", admin=True, keys=[key("root", scopes=["admin"])])
    private = remora.write({"users": [{"name": "marker"}]}, "private.yaml")
    remora.serve({"users": [root]}, env={"PRIVATE": "marker"})
    for include in [str(private), "./private.yaml", "${PRIVATE}"]:
        bundle = {"top": "remora.yaml", "files": {"remora.yaml": json.dumps({"include": include})}}
        reply = fetch(f"{remora.url}/api/plan", bundle, key=key_of("root"))
        assert reply.status == 400 and "marker" not in reply.text


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self.git("init", "--quiet")

    def git(self, *arguments):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        command = [program("git"), "-C", self.folder, *who, *arguments]
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--message", "Change the gateway")

    def publish(self, link):
        """As git-sync does: a checkout for each commit, and a link that is swapped."""
        checkout = link.with_name(self.git("rev-parse", "HEAD").strip())
        self.git("worktree", "add", "--detach", checkout)
        link.with_name("next").symlink_to(checkout)
        link.with_name("next").replace(link)


def test_a_change_goes_from_commit_to_plan_to_live_and_back(remora, journal):
    work, live = remora.folder / "work", remora.folder / "live"
    remora.write("A gateway.\n", "work/README")
    repository = Repository(work)
    repository.commit()
    shutil.copytree(EXAMPLE, work / "gateway")
    server = mock(journal=journal.path) | {"isolation": "shared"}
    remora.write({"servers": [server]}, "work/gateway/servers/mock.yaml")
    remora.config = work / "gateway/remora.yaml"
    remora.env |= {"FIREWALL_KEY": "any-key", "BOB_KEY": key_of("bob")}
    remora.run("lock")
    assert "+ mock starts" in remora.run("plan", "--from-git", "HEAD").stdout
    repository.commit()
    repository.publish(live)

    proposal = ["-c", remora.config]
    remora.config = live / "gateway/remora.yaml"
    bob = remora.serve().http(key=key_of("bob"))
    remora.wait_for("mock")
    journal = journal.from_now()
    before = bob.names()
    assert "firewall__get_rule" in before and "mock__echo" not in before

    edit(work / "gateway/roles.yaml", "    rate_limit", "      - mock/ech*\n    rate_limit")
    repository.commit()
    revisions = ["--from-git", "HEAD~1", "--to-git", "HEAD"]
    shown = remora.run("plan", *proposal, *revisions).stdout
    assert "+ bob gains mock/echo, through role support, roles.yaml:11 [writes]\n" in shown
    assert "restarts" not in shown and remora.run("plan", *proposal).stdout == shown
    assert repository.git("status", "--porcelain") == ""

    with remora.reloading():
        repository.publish(live)
    assert bob.ask("mock__echo", text="live") == "live"
    remora.run("plan", *proposal, "--exit-code")

    repository.git("revert", "--no-edit", "HEAD")
    assert "- bob loses mock/echo" in remora.run("plan", *proposal).stdout
    with remora.reloading():
        repository.publish(live)
    assert bob.names() == before and not journal.events("start")
    assert (
        "cannot read the revision"
        in remora.run("plan", *proposal, "--from-git", "nope", expect=1).stderr
    )
