"""Where a container's image comes from: a registry, a folder or Git."""

import base64
import contextlib
import json
import os
import re
import socket
import subprocess

import bcrypt
import pytest
import yaml
from playwright.sync_api import expect

from collector import Collector
from harness import Remora, eventually, free_port, program
from harness.browser import fill, follow, person, press
from harness.docker import (
    SHELL_SERVER,
    Relay,
    built_images,
    containers,
    docker,
    import_image,
    serving_files,
)
from harness.peers import inspect, mock
from harness.process import Process

MOCK = ["python3", "-S", "/peers/mock_server.py", "{}"]
PASSWORD = "hunter2-of-the-registry"


@pytest.fixture
def remora(box, remora):
    """Ordered so that Remora stops before its images are removed."""
    return remora


def server(box, **source):
    return {"name": box, "type": "stdio", **source}


def error_of(remora, box):
    return eventually(lambda: remora.server(box)["last_error"])


@contextlib.contextmanager
def registry(folder, **settings):
    port = free_port()
    storage = {"filesystem": {"rootdirectory": str(folder / "blobs")}}
    config = {"version": 0.1, "storage": storage, "http": {"addr": f"127.0.0.1:{port}"}}
    path = folder / f"{port}.yaml"
    path.write_text(yaml.safe_dump(config | settings))
    with Process([program("docker-registry"), "serve", path], stdout=subprocess.DEVNULL) as running:
        eventually(lambda: "listening on" in running.log)
        yield f"127.0.0.1:{port}"


@pytest.fixture
def publish(box, tmp_path):
    """Pushes a version of the shell server to an open registry, and keeps no copy of it."""
    (tmp_path / "server.sh").write_text(SHELL_SERVER)
    with registry(tmp_path) as host:

        def publish(version, tag="latest"):
            changes = [f"ENV VERSION={version}", 'CMD ["/bin/sh", "/server.sh"]']
            name = f"{host}/{box}:{tag}"
            docker("push", import_image(name, {"/server.sh": tmp_path / "server.sh"}, (), changes))
            docker("rmi", name)
            return name

        yield publish


def test_an_image_is_pulled_as_the_policy_says(remora, box, publish):
    def version(**policy):
        remora.write({"servers": [server(box, image=name.removesuffix(":latest"), **policy)]})
        return remora.run("call", f"{box}__version", expect=None).stdout

    name = publish(1)
    assert "`pull` is never" in version(pull="never")
    assert version() == "1\n"
    first = docker("images", "--quiet", name)
    docker("tag", first, box)
    publish(2)
    docker("tag", box, name)
    assert (version(), version(pull="always")) == ("1\n", "2\n")
    assert containers(box) == []


def private_registry(folder, password):
    """Has the images that were published from `folder`, for the user ada."""
    hashed = bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()
    (folder / "users").write_text(f"ada:{hashed}\n")
    return registry(folder, auth={"htpasswd": {"realm": "test", "path": str(folder / "users")}})


def test_a_private_registry_needs_its_login(remora, box, publish, tmp_path):
    publish(1)
    with private_registry(tmp_path, PASSWORD) as host:
        config = {"servers": [server(box, image=f"{host}/{box}")]}
        remora.serve(config, env={"PASSWORD": PASSWORD})
        assert "docker.registries" in error_of(remora, box)
        login = {"username": "ada", "password": "${PASSWORD}"}
        remora.reload(config | {"docker": {"registries": {host: login}}})
        remora.wait_for(box)
    assert remora.http().ask(f"{box}__version") == "1"
    assert PASSWORD not in remora.log


@pytest.mark.parametrize("step", ["pull", "build"])
@pytest.mark.parametrize(
    ("password", "written_as"),
    [("~~~???>>>", "{}"), ('a "b" \\c:d $e +/=', "http://{}/v2/"), ("pässwörd-ÿÿÿ-密码", "{}/")],
)
def test_any_password_reaches_the_registry(
    remora, box, publish, tmp_path, step, password, written_as
):
    publish(1)
    with private_registry(tmp_path, password) as host:
        remora.write(f"FROM {host}/{box}\nENV VERSION=built", "app/Dockerfile")
        source = {"image": f"{host}/{box}"} if step == "pull" else {"build": {"context": "./app"}}
        logins = {written_as.format(host): {"username": "ada", "password": "${PASSWORD}"}}
        remora.write({"servers": [server(box, **source)], "docker": {"registries": logins}})
        said = remora.run("call", f"{box}__version", env={"PASSWORD": password}).stdout
    assert said == ("1\n" if step == "pull" else "built\n")


@pytest.mark.parametrize("name", ["docker.io", "index.docker.io", "https://index.docker.io/v1/"])
def test_a_build_has_docker_hubs_login_where_the_engine_looks_for_it(remora, box, image, name):
    remora.write(f"FROM {image}\nENV BOX={box}", "app/Dockerfile")
    with Relay.to_engine() as relay:
        logins = {name: {"username": "ada", "password": "${PASSWORD}"}}
        built = server(box, build={"context": "./app"}, command=MOCK)
        remora.write({"servers": [built], "docker": {"host": relay.host, "registries": logins}})
        remora.run("call", f"{box}__echo", env={"PASSWORD": PASSWORD})
    [header] = re.findall(rb"(?i)x-registry-config: (\S+)", relay.passed)
    sent = json.loads(base64.urlsafe_b64decode(header))
    assert sent["https://index.docker.io/v1/"]["password"] == PASSWORD


def test_a_slow_or_failed_pull_leaves_the_old_container_serving(remora, box, publish):
    old, new = publish(1), publish(2, "next")
    client = remora.serve({"servers": [server(box, image=old)]}).http()
    assert client.ask(f"{box}__version") == "1"
    remora.reload({"servers": [server(box, image=new + "-typo")]})
    assert "cannot pull" in error_of(remora, box)
    assert (remora.server(box)["state"], client.ask(f"{box}__version")) == ("ready", "1")
    host, path = new.split("/")
    target = ("127.0.0.1", int(host.split(":")[1]))
    with Relay(socket.create_server(("127.0.0.1", 0)), target) as slow:
        slow.flowing.clear()
        delayed = server(box, image=f"127.0.0.1:{slow.port}/{path}")
        remora.reload({"servers": [delayed]})
        eventually(lambda: "pulling" in (remora.server(box)["progress"] or ""))
        remora.reload({"servers": [delayed, mock()]})
        assert client.ask("mock__echo", text="meanwhile") == "meanwhile"
        assert client.ask(f"{box}__version") == "1"
        slow.flowing.set()
        eventually(lambda: client.ask(f"{box}__version") == "2")
    assert f"pulling {delayed['image']}" in remora.log
    eventually(lambda: len(containers(box)) == 1)


def test_a_locked_server_runs_its_digest_whatever_the_tag_comes_to_mean(remora, box, publish):
    name = publish(1)
    remora.write({"servers": [server(box, image=name, pull="always")]})
    remora.run("lock")
    assert "sha256:" in (remora.folder / "remora.lock").read_text()
    publish(2)
    assert remora.run("call", f"{box}__version").stdout == "1\n"
    remora.run("lock", "--check", expect=1)
    remora.run("lock", box)
    assert remora.run("call", f"{box}__version").stdout == "2\n"


def test_a_folder_is_built_once_for_each_content(remora, box, image):
    def built():
        remora.run("call", f"{box}__echo")
        return set(docker("images", "--format", "{{.Tag}}", f"remora-build/{box}").split())

    steps = f"FROM {image}\nARG WORD\nENV WORD=$WORD\nCOPY . /app\nRUN test ! -e /app/a.log"
    remora.write(steps, "app/Containerfile")
    remora.write("*.log\n", "app/.dockerignore")
    build = {"context": "./app", "dockerfile": "Containerfile", "args": {"WORD": "built"}}
    remora.write({"servers": [server(box, build=build, command=MOCK)]})
    first = built()
    remora.write("ignored", "app/a.log")
    os.utime(remora.folder / "app/Containerfile", (1, 1))
    assert built() == first
    assert inspect(remora.serve().http(f"/mcp/{box}"))["env"]["WORD"] == "built"
    assert "building" not in remora.log
    remora.write("new", "app/source.py")
    assert len(built() - first) == 1


def test_a_built_image_is_removed_once_its_server_has_another_or_has_left(remora, box, image):
    def built_with(version):
        remora.write(f"FROM {image}\nENV VERSION={version}\nCOPY server.sh /", "app/Dockerfile")
        remora.write(SHELL_SERVER, "app/server.sh")
        settings = {"command": ["sh", "/server.sh"], "env": {"EDIT": version}}
        return server(box, build={"context": "./app"}, **settings)

    remora.serve({"servers": [built_with("1")]}).wait_for(box)
    [first] = built_images(box)
    second = built_with("2")
    remora.reload({"servers": [second]})
    [kept] = eventually(lambda: (now := built_images(box)) and first not in now and now)
    assert not docker("inspect", "--format", "{{.Id}}", first, check=False)

    # Another Remora's image is its own, and a server that is switched off keeps the one it had.
    (remora.folder / "other").mkdir()
    with Remora(remora.folder / "other") as other:
        other.serve({"servers": [second | {"build": {"context": "../app"}}]}).wait_for(box)
        remora.reload({"servers": [second | {"enabled": False}]})
        eventually(lambda: len(containers(box)) == 1)
        remora.restart()
        [others] = built_images(box) - {kept}
        assert built_images(box) == {kept, others}
    remora.reload({"servers": []})
    eventually(lambda: built_images(box) == {others})


def test_a_dockerignore_that_cannot_be_read_fails_the_build(remora, box, image):
    remora.write(f"FROM {image}\nCOPY . /app", "app/Dockerfile")
    (remora.folder / "app/.dockerignore").mkdir()
    remora.serve({"servers": [server(box, build={"context": "./app"})]})
    assert ".dockerignore" in error_of(remora, box)


def test_a_failed_build_shows_its_last_words(remora, box, image):
    remora.write(f"FROM {image}\nRUN echo no such $((6 * 7)) && false", "app/Dockerfile")
    remora.serve({"servers": [server(box, build={"context": "./app"})]})
    assert "no such 42" in error_of(remora, box)


def test_a_build_gets_the_proxy_and_neither_its_image_nor_its_log_the_password(remora, box, image):
    proxy = f"http://ada:{PASSWORD}@127.0.0.1:9"
    remora.env |= {"HTTPS_PROXY": proxy, "no_proxy": "nas.test"}
    remora.write(f"FROM {image}\nRUN echo $HTTPS_PROXY $no_proxy && false", "app/Dockerfile")
    remora.serve({"servers": [server(box, build={"context": "./app"}, command=MOCK)]})
    error = error_of(remora, box)
    assert "@127.0.0.1:9 nas.test" in error
    assert "network: host" in error
    remora.write(f'FROM {image}\nRUN test -n "$HTTPS_PROXY" # {box}', "app/Dockerfile")
    remora.wait_for(box)
    [container] = containers(box)
    kept = docker("history", "--no-trunc", container["Image"]) + json.dumps(container)
    assert PASSWORD not in kept + error + remora.log


def test_a_git_repository_is_built_and_followed(remora, box, image, tmp_path):
    def commit(word):
        (tmp_path / "app.git/Dockerfile").write_text(f"FROM {image}\nENV WORD={word}\n")
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["add", "."], [*identity, "commit", "-qm", word], ["update-server-info"]):
            subprocess.run(["git", "-C", tmp_path / "app.git", *step], check=True)

    def word():
        return json.loads(remora.run("call", f"{box}__inspect").stdout)["env"]["WORD"]

    subprocess.run(["git", "init", "-q", "-b", "main", tmp_path / "app.git"], check=True)
    with serving_files(tmp_path) as url:
        context = f"{url}/app.git/.git#main"
        remora.write({"servers": [server(box, build={"context": context}, command=MOCK)]})
        for version in ("one", "two"):
            commit(version)
            assert word() == version
    assert word() == "two"


def test_pulls_and_builds_are_spans(remora, box, publish):
    name = publish(1)
    remora.write(f"FROM {name}\nENV VERSION=2", "app/Dockerfile")
    with Collector() as collector:
        traced = {"telemetry": {"otlp_endpoint": collector.url}}
        remora.serve(traced | {"servers": [server(box, image=name)]}).wait_for(box)
        remora.reload(traced | {"servers": [server(box, build={"context": "./app"})]})
        eventually(lambda: remora.http().ask(f"{box}__version") == "2")
        remora.daemon.stop()
        for step in ("pull", "build"):
            assert [span.attributes["remora.server"] for span in collector.named(step)] == [box]


def test_the_console_pulls_with_visible_progress_and_shows_the_outcome(remora, box, publish, tab):
    host, path = publish(1).split("/")
    remora.serve({"users": [person("ada", admin=True)]})
    target = ("127.0.0.1", int(host.split(":")[1]))
    with Relay(socket.create_server(("127.0.0.1", 0)), target) as slow:
        slow.flowing.clear()
        page = tab(remora, "ada", "/new/servers")
        page.get_by_label("stdio in Docker", exact=True).check()
        fill(page, name=box, image=f"127.0.0.1:{slow.port}/{path}")
        press(page, "Save and connect")
        expect(page.get_by_role("status")).to_contain_text("pulling")
        slow.flowing.set()
        expect(page.get_by_role("status")).to_contain_text("it works")


def test_the_console_adds_and_deletes_a_container_that_speaks_http(remora, box, image, tab):
    page = tab(remora.serve({"users": [person("ada", admin=True)]}), "ada", "/new/servers")
    page.get_by_label("HTTP in Docker", exact=True).check()
    fill(
        page, name=box, image=image, port="8000", command="python3 /peers/container_server.py mock"
    )
    press(page, "Save and connect")
    expect(page.get_by_role("status")).to_contain_text("it works")
    follow(page, "Edit")
    press(page, "Delete")
    eventually(lambda: containers(box) == [])
