"""What is shipped for running Remora, checked by the programs that read it. No engine is needed."""

import functools
import json
import math
import os
import re
import shlex
import shutil
import subprocess
from urllib.parse import urlencode

import pytest
import yaml

from harness import ROOT, eventually, fetch, free_port, program, text
from harness.paths import BINARY
from harness.peers import local, mock
from harness.process import Process

DEPLOY = ROOT / "deploy"
MONITORING = DEPLOY / "compose/monitoring"
DASHBOARD = json.loads((MONITORING / "grafana/dashboards/remora.json").read_text())
REPOSITORY = "https://git.example.com/gateway.git"


def run(*command, env=None, cwd=ROOT, expect=0):
    done = subprocess.run(
        command, env=os.environ | (env or {}), cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def read_yaml(path):
    return yaml.safe_load(path.read_text())


@functools.cache
def compose_program():
    path = program("docker-compose")
    if run(path, "version", "--short").stdout.startswith("1."):
        pytest.skip("docker-compose is version 1")
    return path


class Homelab:
    """A copy of deploy/compose, with a plain file in place of the engine's socket."""

    def __init__(self, folder):
        self.folder = folder / "deploy/compose"
        private = shutil.ignore_patterns(".env", "secrets")
        shutil.copytree(DEPLOY / "compose", self.folder, ignore=private)
        self.socket = folder / "docker.sock"
        self.socket.touch()

    def set_up(self, expect=0):
        return run(self.folder / "setup", env={"DOCKER_SOCKET": str(self.socket)}, expect=expect)

    def secret(self, name):
        return (self.folder / "secrets" / name).read_text()

    def with_secrets(self, path):
        return path.read_text().replace("/run/secrets", str(self.folder / "secrets"))

    def compose(self, *overlays, expect=0, **env):
        names = ["compose.yaml", *(f"compose.{name}.yaml" for name in overlays)]
        command = [compose_program(), *(f"--file={name}" for name in names), "config"]
        env |= {"DOCKER_HOST": f"unix://{self.socket}"}
        return run(*command, env=env, cwd=self.folder, expect=expect)

    def services(self, *overlays, **env):
        return yaml.safe_load(self.compose(*overlays, **env).stdout)["services"]


@pytest.fixture
def homelab(tmp_path):
    homelab = Homelab(tmp_path)
    homelab.set_up()
    return homelab


def mounts(service):
    return {mount["target"]: mount for mount in service["volumes"]}


def test_setup_makes_private_secrets_once(homelab):
    def made():
        names = ["mcp_key", "admin_key", "metrics_key", "grafana_password", "../.env"]
        return [homelab.secret(name) for name in names]

    first = made()
    homelab.set_up()
    assert made() == first
    assert len({secret for secret in first if re.fullmatch("[0-9a-f]{64}", secret)}) == 4
    assert (homelab.folder / "secrets").stat().st_mode & 0o777 == 0o700


def test_a_missing_step_is_named(tmp_path):
    homelab = Homelab(tmp_path)
    homelab.socket.unlink()
    assert "start Docker" in homelab.set_up(expect=1).stderr
    assert "run ./setup first" in homelab.compose(expect=1).stderr


@pytest.mark.parametrize(
    "overlays",
    [[], ["monitoring"], ["git-sync"], ["monitoring", "git-sync", "valkey"]],
    ids="+".join,
)
def test_compose_accepts_the_files_and_finds_what_they_mount(homelab, overlays):
    project = yaml.safe_load(homelab.compose(*overlays, GIT_REPOSITORY=REPOSITORY).stdout)
    services = project["services"].values()
    paths = [it["source"] for one in services for it in one["volumes"] if it["type"] == "bind"]
    paths += [secret["file"] for secret in project["secrets"].values()]
    assert [path for path in paths if not os.path.exists(path)] == []
    assert {port["host_ip"] for one in services for port in one.get("ports", [])} == {"127.0.0.1"}
    assert project["services"]["remora"]["group_add"] == [str(homelab.socket.stat().st_gid)]


def test_git_sync_takes_the_place_of_the_folder(homelab):
    public = homelab.services("git-sync", GIT_REPOSITORY=REPOSITORY)
    checkout = mounts(public["git-sync"])["/git"]["source"]
    assert mounts(public["remora"])["/etc/remora"]["source"] == checkout
    assert public["git-sync"]["environment"]["GITSYNC_PASSWORD_FILE"] == ""
    private = homelab.services("git-sync", GIT_REPOSITORY=REPOSITORY, GIT_USERNAME="reader")
    assert private["git-sync"]["environment"]["GITSYNC_PASSWORD_FILE"] == "/run/secrets/git_token"


@pytest.mark.parametrize("others", [[], ["monitoring", "git-sync"]], ids=["alone", "with the rest"])
def test_caddy_is_the_only_way_in_and_the_only_proxy_that_is_trusted(homelab, others):
    env = {"GIT_REPOSITORY": REPOSITORY, "REMORA_DOMAIN": "mcp.example.com"}
    project = yaml.safe_load(homelab.compose(*others, "caddy", **env).stdout)
    remora, caddy = (project["services"][name] for name in ("remora", "caddy"))
    assert "ports" not in remora
    assert {port["published"] for port in caddy["ports"]} == {"80", "443"}
    assert re.fullmatch(r"caddy:\d+\.\d+\.\d+", caddy["image"])
    assert os.path.isfile(mounts(caddy)["/etc/caddy"]["source"] + "/Caddyfile")
    assert caddy["environment"] == {"REMORA_DOMAIN": "mcp.example.com"}

    [network] = caddy["networks"]
    members = {name for name, it in project["services"].items() if network in it["networks"]}
    assert members == {"remora", "caddy"}
    assert min(remora["networks"]) == "default"
    assert ("monitoring" in remora["networks"]) == bool(others)
    [addresses] = project["networks"][network]["ipam"]["config"]
    assert remora["environment"]["REMORA_TRUSTED_PROXY"] == addresses["subnet"]


def test_the_starter_file_takes_its_url_from_the_caddy_overlay(homelab, remora):
    assert "REMORA_DOMAIN" in homelab.compose("caddy", expect=1).stderr
    env = homelab.services("caddy", REMORA_DOMAIN="mcp.example.com")["remora"]["environment"]
    starter = homelab.with_secrets(homelab.folder / "config/remora.yaml")
    assert all(f"${{{name}:-" in starter for name in env)
    remora.serve(starter, env=env)
    assert remora.run("validate", "--strict").stderr == ""
    assert "https://mcp.example.com/mcp" in remora.run("client", "claude-code").stdout


def test_the_starter_file_serves_with_the_keys_of_setup(homelab, remora):
    port = free_port()
    starter = homelab.with_secrets(homelab.folder / "config/remora.yaml")
    remora.serve(starter.replace("8090", str(port)), listen=f"127.0.0.1:{port}")
    assert remora.run("validate", "--strict").stderr == ""
    remora.run("healthcheck")
    admin, metrics = homelab.secret("admin_key"), homelab.secret("metrics_key")
    for_clients = homelab.secret("mcp_key")
    assert json.loads(text(remora.http(key=for_clients).call("gateway_health"))) == {"status": "ok"}
    assert fetch(f"{remora.url}/api/status", key=for_clients).status == 403
    assert fetch(f"{remora.url}/api/status", key=admin).status == 200
    [job] = read_yaml(MONITORING / "prometheus.yaml")["scrape_configs"]
    as_prometheus = {"Host": job["static_configs"][0]["targets"][0]}
    assert fetch(f"{remora.url}/metrics", key=metrics, headers=as_prometheus).status == 200
    assert fetch(f"{remora.url}/metrics").status == 401


def test_the_dashboard_uses_the_provisioned_data_sources():
    provisioned = read_yaml(MONITORING / "grafana/datasources/remora.yaml")["datasources"]
    used = [panel["datasource"] for panel in DASHBOARD["panels"] if panel["type"] != "row"]
    assert {(it["type"], it["uid"]) for it in used} == {
        (it["type"], it["uid"]) for it in provisioned
    }


def test_every_dashboard_query_gives_data(homelab, remora, tmp_path):
    config = yaml.safe_load(homelab.with_secrets(homelab.folder / "config/remora.yaml"))
    remora.serve(config | {"tools": [], "servers": [mock(), local("broken", ["false"])]})
    client = remora.http(key=homelab.secret("mcp_key"))

    scraping = homelab.with_secrets(MONITORING / "prometheus.yaml").replace("15s", "250ms")
    scraping = scraping.replace("remora:8090", f"127.0.0.1:{remora.daemon.port}")
    (tmp_path / "prometheus.yaml").write_text(scraping)
    address = f"127.0.0.1:{free_port()}"
    flags = ["--config.file=prometheus.yaml", "--storage.tsdb.path=data"]

    def ask(path, fields):
        answer = fetch(f"http://{address}/api/v1/{path}?{urlencode(fields)}").json()
        if answer["status"] != "success":
            pytest.fail(f"{fields}: {answer}")
        return answer["data"]

    def gives_data(query, server):
        # A fallback would hide a query that finds nothing.
        query = query.removesuffix(" or vector(0)").replace("$server", server)
        found = ask("query", {"query": re.sub(r"\$__(rate_interval|range)", "1m", query)})
        return any(math.isfinite(float(series["value"][1])) for series in found["result"])

    [variable] = DASHBOARD["templating"]["list"]
    targets = [target for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    queries = [target["expr"] for target in targets if target.get("queryType") != "traceql"]
    assert queries

    def all_give_data():
        client.call("mock__echo")
        client.call("mock__reply", {"result": {"content": [], "isError": True}})
        for server in (variable["allValue"], "(mock|broken)"):
            assert [query for query in queries if not gives_data(query, server)] == []
        return True

    def shown(title):
        [panel] = [panel for panel in DASHBOARD["panels"] if panel["title"] == title]
        query = panel["targets"][0]["expr"].replace("$server", variable["allValue"])
        found = ask("query", {"query": query.replace("$__range", "1h")})["result"]
        return sum(float(series["value"][1]) for series in found)

    command = [program("prometheus"), *flags, f"--web.listen-address={address}"]
    with Process(command, cwd=tmp_path) as prometheus:
        eventually(lambda: "Server is ready" in prometheus.log)
        for total in (11, 22):
            for _ in range(11):
                client.call("mock__echo")
            eventually(lambda total=total: shown("Tool calls") == total)
        eventually(all_give_data)
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
        assert "mock" in ask(f"label/{label}/values", {"match[]": metric})


def test_docker_accepts_the_stack(closed_port):
    env = {
        "DOCKER_HOST": f"tcp://127.0.0.1:{closed_port.port}",
        "DOCKER_GID": "999",
        "GIT_REPOSITORY": REPOSITORY,
        "REMORA_IMAGE": "remora:local",
    }
    command = [program("docker"), "stack", "config", "--compose-file", DEPLOY / "swarm/stack.yaml"]
    services = yaml.safe_load(run(*command, env=env).stdout)["services"]
    service = services["remora"]
    assert (service["deploy"]["replicas"], service["user"]) == (2, "10001:999")
    key, password = service["secrets"]
    assert service["environment"]["REMORA_AGE_KEY_FILE"] == f"/run/secrets/{key['source']}"
    assert services["valkey"]["secrets"] == [password]


@pytest.mark.parametrize("deployment", ["compose", "swarm"])
def test_remora_reaches_valkey_with_the_shipped_settings(homelab, remora, tmp_path, deployment):
    port, env = free_port(), {}
    if deployment == "compose":
        services = homelab.services("valkey")
        command = shlex.join(services["valkey"]["command"])
        env = services["remora"]["environment"]
        env["REMORA_VALKEY_URL"] = env["REMORA_VALKEY_URL"].replace("@valkey", f"@127.0.0.1:{port}")
        files = homelab.with_secrets(homelab.folder / "config/remora.yaml")
    else:
        (homelab.folder / "secrets/remora_valkey_password").write_text("0123456789abcdef\n")
        stack = yaml.safe_load(homelab.with_secrets(DEPLOY / "swarm/stack.yaml"))
        command = stack["services"]["valkey"]["command"][-1].replace("$$", "$")
        files = homelab.with_secrets(DEPLOY / "swarm/remora.yaml")
        files = files.replace("@valkey", f"@127.0.0.1:{port}")
    command = command.removeprefix("exec ").replace("valkey-server", program("valkey-server"))
    with Process(["sh", "-c", f"exec {command} --bind 127.0.0.1 --port {port}"], cwd=tmp_path):
        remora.serve(files, env=env)
        eventually(lambda: remora.status()["shared_state"]["state"] == "up")
        assert "NOAUTH" in run(program("valkey-cli"), "-p", str(port), "ping").stdout
        assert list(tmp_path.glob("appendonlydir/*.aof"))


def test_the_replicas_file_is_valid(remora):
    password = remora.write("0123456789abcdef", "remora_valkey_password")
    remora.write(
        (DEPLOY / "swarm/remora.yaml").read_text().replace("/run/secrets", str(password.parent))
    )
    remora.run("validate", "--strict")


def test_systemd_accepts_the_unit_and_finds_it_hardened(tmp_path):
    unit = tmp_path / "remora.service"
    shipped = (DEPLOY / "systemd/remora.service").read_text()
    unit.write_text(shipped.replace("/usr/local/bin/remora", str(BINARY)))
    analyze = program("systemd-analyze")
    # An unknown key is only a warning, which names the file.
    assert unit.name not in run(analyze, "verify", unit).stderr
    run(analyze, "security", "--offline=true", "--threshold=20", unit)
    # Without it, `os.networkInterfaces()` throws in Node.js.
    assert re.search(r"^RestrictAddressFamilies=.*\bAF_NETLINK\b", shipped, re.M)


def test_the_workflow_passes_actionlint():
    run(program("actionlint"), *(ROOT / ".github/workflows").iterdir())


def test_the_homelab_example_is_valid_and_its_tests_hold(remora):
    remora.config = ROOT / "examples/homelab/remora.yaml"
    remora.run("validate", "--strict")
    assert "12 passed" in remora.run("test").stdout


def test_the_package_and_the_image_get_what_the_build_reads():
    listed = run(program("cargo"), "package", "--list", "--allow-dirty", "--offline").stdout
    packaged = {ROOT / name for name in listed.splitlines()}
    context = (ROOT / ".dockerignore").read_text()
    sent = [path for pattern in re.findall("^!(.*)", context, re.M) for path in ROOT.glob(pattern)]

    patterns = ["Cargo.*", "askama.toml", "LICENSE-*", "src/**/*.html"]
    needed = {path for pattern in patterns for path in ROOT.glob(pattern)}
    for source in ROOT.glob("src/**/*.rs"):
        embedded = re.findall(r'include_(?:str|bytes)!\("(.*?)"\)', source.read_text())
        needed |= {source, *((source.parent / name).resolve() for name in embedded)}
    assert needed - packaged == set()
    assert [path for path in needed if not any(map(path.is_relative_to, sent))] == []
    assert {path.relative_to(ROOT).parts[0] for path in packaged if path.parent != ROOT} == {"src"}


def test_tuning_refuses_another_llvm_before_it_builds(tmp_path):
    # As on Debian 12, whose own llvm-profdata is too old to read this compiler's counts.
    stand_ins = {
        "rustc": f'[ "$1" = -vV ] && echo "LLVM version: 22.1.2" || echo {tmp_path}',
        "llvm-profdata": "echo Debian LLVM version 14.0.6",
        "cargo": "exit 9",
    }
    for name, script in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    done = run("tests/bench/tune", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}, expect=1)
    assert "LLVM 22; run: rustup component add llvm-tools" in done.stderr
