"""The helper beside each container with `egress`: its start, its end, and Remora in Compose."""

import json
import os
import signal
import subprocess

import pytest
import yaml

from harness import ERAS, ROOT, HttpClient, eventually, free_port, program
from harness.docker import SOCKET, containers, derive, docker, unique
from harness.egress import Echo, container_of, helpers, inside, reached
from harness.paths import BINARY
from harness.users import key_of, user


@pytest.fixture
def remora(box, remora):
    """Ordered so that Remora stops before what it may have left is cleared away."""
    return remora


@pytest.fixture
def on_stdio(box, image):
    command = ["python3", "-S", "/peers/mock_server.py", "{}"]
    return {"name": box, "type": "stdio", "image": image, "command": command, "egress": []}


@pytest.fixture
def on_http(on_stdio):
    command = ["python3", "-S", "/peers/container_server.py", "mock"]
    return on_stdio | {"type": "http", "command": command, "port": 8000, "health_check": "/api"}


@pytest.fixture(params=["on_stdio", "on_http"])
def either(request):
    return request.getfixturevalue(request.param)


def ids(box):
    return {container["Id"] for container in containers(box)}


def replaced(box, old):
    now = ids(box)
    return len(now) == 2 and now.isdisjoint(old)


def test_an_http_server_is_reached_by_remora_alone(remora, on_http, box):
    with Echo() as echo:
        # It has the server's own port, which must not be mistaken for it.
        settings = {"egress": [f"api.test:{echo.port}", "api.test:8000", "127.0.0.1:8000"]}
        settings["extra_hosts"] = ["api.test:127.0.0.1"]
        remora.serve({"servers": [on_http | settings], "docker": {"network": "bridge"}})
        remora.wait_for(box)
        assert reached(box, f"api.test:{echo.port}") == [f"api.test:{echo.port}"]
    large = "x" * (2 << 20)
    for era in ERAS:
        assert remora.http(f"/mcp/{box}", era).ask("echo", text=large) == large

    for container in containers(box):
        assert not container["NetworkSettings"]["Ports"]
        assert not any(it["IPAddress"] for it in container["NetworkSettings"]["Networks"].values())
    listening = subprocess.check_output([program("ss"), "-Hltpn"], text=True)
    assert listening.count(f"pid={remora.daemon.pid},") == 1
    [helper] = helpers(box)
    assert helper["HostConfig"]["LogConfig"]["Type"] == "none"
    assert helper["HostConfig"]["ReadonlyRootfs"]


def test_a_server_whose_helper_dies_is_cut_off_and_healed(remora, either, box):
    with Echo("127.0.0.2") as echo:
        target = f"127.0.0.2:{echo.port}"
        remora.serve({"servers": [either | {"egress": [target]}]}).wait_for(box)
        old = ids(box)
        # Remora is held still, so that the time between the two can be looked at.
        os.kill(remora.daemon.pid, signal.SIGSTOP)
        try:
            docker("kill", helpers(box)[0]["Id"])
            assert reached(box, target) == echo.opened == []
        finally:
            os.kill(remora.daemon.pid, signal.SIGCONT)
        eventually(lambda: replaced(box, old))
        remora.wait_for(box)
        assert "egress helper was lost" in remora.server(box)["last_error"]
        assert reached(box, target) == [target]
        assert remora.http(f"/mcp/{box}").ask("echo", text="hi") == "hi"


def test_no_helper_is_left_after_idling_an_exit_a_removal_or_a_stop(remora, either, box):
    remora.serve({"servers": [either | {"idle_timeout": "1s"}]}).wait_for(box, "idle")
    eventually(lambda: ids(box) == set())
    remora.reload({"servers": [either]})
    assert remora.http(f"/mcp/{box}").ask("echo", text="hi") == "hi"
    old = eventually(lambda: len(ids(box)) == 2 and ids(box))
    docker("kill", container_of(box)["Id"])
    eventually(lambda: replaced(box, old))
    remora.reload({"servers": []})
    eventually(lambda: ids(box) == set())
    remora.reload({"servers": [either]})
    remora.wait_for(box)
    remora.daemon.stop()
    assert ids(box) == set()


def test_after_a_crash_the_helper_exits_and_nothing_is_adopted(remora, on_http, box):
    remora.serve({"servers": [on_http]}).wait_for(box)
    old = ids(box)
    remora.daemon.kill()
    remora.daemon.wait()
    eventually(lambda: not helpers(box)[0]["State"]["Running"])
    remora.serve().wait_for(box)
    assert replaced(box, old)


def test_a_server_that_cannot_start_leaves_no_helper(remora, on_stdio, box):
    remora.write({"servers": [on_stdio | {"user": "nobody-here"}]})
    remora.run("call", f"{box}__echo", expect=1)
    assert ids(box) == set()


def test_a_new_egress_ends_the_open_container_even_if_its_own_cannot_start(remora, on_stdio, box):
    open_server = {key: value for key, value in on_stdio.items() if key != "egress"}
    remora.serve({"servers": [open_server]}).wait_for(box)
    remora.reload({"servers": [on_stdio], "docker": {"helper_image": "absent:1"}})
    eventually(lambda: ids(box) == set())
    assert "pull absent:1" in eventually(lambda: remora.server(box)["last_error"])


def test_helper_image_names_the_helpers_image(remora, on_stdio, box, image):
    derive(box, image, """ENTRYPOINT ["sh", "-c", "echo no such command >&2"]""")
    remora.serve({"servers": [on_stdio], "docker": {"helper_image": box}})
    assert "did not start: no such command" in eventually(lambda: remora.server(box)["last_error"])

    # As the shipped one is, with its user, health check and volume.
    shipped = ["USER 10001", "VOLUME /state", "HEALTHCHECK CMD false", 'CMD ["serve"]']
    own = f"{box}:own"
    (remora.folder / "context").mkdir()
    subprocess.run(["cp", BINARY, remora.folder / "context/remora"], check=True)
    lines = [f"FROM {image}", "COPY remora /usr/local/bin/", 'ENTRYPOINT ["remora"]', *shipped]
    remora.write("\n".join(lines), "context/Dockerfile")
    docker("build", "--quiet", "--tag", own, remora.folder / "context")
    remora.reload({"servers": [on_stdio | {"env": {"A": "1"}}], "docker": {"helper_image": own}})
    remora.wait_for(box)
    assert [helper["Config"]["Image"] for helper in helpers(box)] == [own]


def test_in_compose_a_server_reaches_one_neighbour_and_not_remora(remora, on_http, box, image):
    port, project = free_port(), unique("remora-test")
    stack = yaml.safe_load((ROOT / "deploy/compose/compose.yaml").read_text())
    gateway = stack["services"]["remora"]
    del gateway["build"], gateway["secrets"], stack["secrets"]
    gateway |= {"image": image, "user": "10001", "ports": [f"{port}:8090"]}
    gateway["group_add"] = [str(os.stat(SOCKET).st_gid)]
    gateway["volumes"] = ["./config:/etc/remora:ro", f"{SOCKET}:{SOCKET}", f"{BINARY}:/remora:ro"]
    own = ["/remora", "--config", "/etc/remora/remora.yaml", "--state-dir", "/tmp/state"]
    gateway["command"] = [*own, "serve", "--listen", "0.0.0.0:8090"]
    neighbour = {"image": image, "command": "nc -ll -p 7 -e cat", "stop_signal": "SIGKILL"}
    stack["services"] |= {"db": neighbour, "cache": neighbour}
    stack["services"]["nas"] = neighbour | {"networks": {"default": {"aliases": ["nas.home.test"]}}}
    remora.write(stack, "compose.yaml")
    targets = ["db:7", "cache:7", "nas.home.test:7", "remora:8090", f"host.test:{port}"]
    settings = {"egress": ["db:7", "*.home.test:7", *targets[3:]]}
    settings["extra_hosts"] = ["host.test:host-gateway"]
    remora.write({"servers": [on_http | settings], "users": [user("ada")]}, "config/remora.yaml")

    def compose(*arguments):
        command = [program("docker-compose"), "--project-name", project, *arguments]
        return subprocess.run(command, cwd=remora.folder, capture_output=True, text=True)

    def status():
        printed = compose("exec", "-T", "remora", *own, "status", "--json").stdout
        return json.loads(printed)["servers"][0] if printed else {}

    try:
        started = compose("up", "--detach")
        assert started.returncode == 0, started.stderr
        eventually(lambda: status().get("state") == "ready", timeout=120)
        client = HttpClient(f"http://127.0.0.1:{port}/mcp/{box}", key=key_of("ada"))
        assert client.ask("echo", text="hi") == "hi"
        assert reached(box, *targets) == ["db:7"]
        warnings = "\n".join(status()["warnings"])
        assert warnings.count("that is Remora itself") == 2
        assert "nas.home.test:7 once, because a wildcard does not cover the private" in warnings
        assert inside(box, "ls", "/sys/class/net") == "lo"
        compose("stop", "remora")
        assert ids(box) == set()
    finally:
        compose("down", "--timeout", "1")
