"""What a container keeps in volumes, and which folder a path names, on the real engine."""

import contextlib
import json
import shutil

import pytest

from harness import LEGACY, eventually, fetch
from harness.docker import SOCKET, containers, derive, docker, volumes
from harness.paths import BINARY
from harness.peers import inspect
from harness.users import key, key_of, user

ANN, BOB = user("ann", allow=["*"]), user("bob", allow=["*"])
OPS = {"name": "ops", "admin": True, "keys": [key("ops", scopes=["admin"])]}
# Each start adds a mark to a file, and the server gets the file as a variable.
COUNT_STARTS = 'printf x >> /data/starts; STARTS=$(cat /data/starts) exec "$@"'


@pytest.fixture
def remora(box, remora):
    """Ordered so that Remora stops before what it may have left is cleared away."""
    return remora


@pytest.fixture
def plain(box, image):
    command = ["python3", "-S", "/peers/mock_server.py", "{}"]
    entrypoint = ["sh", "-c", COUNT_STARTS, "-"]
    entry = {"name": box, "type": "stdio", "image": image}
    return entry | {"entrypoint": entrypoint, "command": command}


@pytest.fixture
def declaring(plain, box, image):
    return plain | {"image": derive(box, image, "VOLUME /data/")}


def starts(remora, box, name=None, **options):
    client = remora.http(f"/mcp/{box}", key=name and key_of(name), **options)
    return len(inspect(client)["env"]["STARTS"])


def test_a_container_follows_a_checkout_whose_old_folder_is_deleted(remora, box, plain):
    def check_out(commit, marks):
        remora.write({"servers": [plain | {"volumes": ["./data:/data"]}]}, f"{commit}/remora.yaml")
        remora.write(marks, f"{commit}/data/starts")
        (remora.folder / commit / "data/starts").chmod(0o666)
        (remora.folder / "next").symlink_to(commit)
        (remora.folder / "next").replace(remora.folder / "current")

    check_out("first", "")
    remora.config = remora.folder / "current/remora.yaml"
    assert starts(remora.serve(), box) == 1
    check_out("second", "xxxx")
    shutil.rmtree(remora.folder / "first")
    eventually(lambda: starts(remora, box) == 5)


@pytest.mark.parametrize("named_by", ["image", "file"])
def test_a_volume_lasts_until_its_server_leaves_the_files(remora, box, request, plain, named_by):
    is_in_file = named_by == "file"
    server = plain | {"volumes": ["/data"]} if is_in_file else request.getfixturevalue("declaring")
    remora.serve({"servers": [server]})
    assert starts(remora, box) == 1
    remora.restart()
    assert starts(remora, box) == 2
    remora.reload({"servers": [server | {"enabled": False}]})
    eventually(lambda: not containers(box))
    remora.reload({"servers": [server | {"env": {"VERSION": "2"}}]})
    assert starts(remora, box) == 3
    assert len(volumes(box)) == 1
    remora.reload({"servers": []})
    eventually(lambda: not volumes(box))


def test_the_volume_of_a_server_that_left_while_remora_was_down_goes(remora, box, declaring):
    remora.serve({"servers": [declaring]}).wait_for(box)
    remora.daemon.stop()
    assert volumes(box)
    remora.serve({"servers": []})
    eventually(lambda: not volumes(box))


def test_each_user_has_a_volume_of_their_own(remora, box, declaring):
    remora.serve({"servers": [declaring], "users": [ANN]})
    assert starts(remora, box, "ann") == 1
    remora.daemon.stop()
    remora.serve({"servers": [declaring], "users": [ANN, BOB]})
    assert (starts(remora, box, "ann"), starts(remora, box, "bob")) == (2, 1)
    # The container that only listed the tools keeps nothing.
    assert len(volumes(box)) == 2


def test_a_users_volume_stays_with_their_account_until_that_is_erased(remora, box, declaring):
    def serve_for(*users):
        remora.reload({"servers": [declaring], "users": [OPS, *users]})

    remora.serve({"servers": [declaring], "users": [OPS, ANN]})
    assert starts(remora, box, "ann") == 1
    [anns] = volumes(box)
    serve_for()
    serve_for(BOB | {"name": "ann"})
    assert starts(remora, box, "bob") == 1
    assert anns in volumes(box)
    erase = f"{remora.url}/api/users/ann/accounts/0"
    assert fetch(erase, method="DELETE", key=key_of("ops")).status == 204
    eventually(lambda: anns not in volumes(box))
    assert len(volumes(box)) == 1


def test_a_sessions_container_keeps_nothing(remora, box, declaring):
    remora.serve({"servers": [declaring | {"isolation": "session"}]})
    assert [starts(remora, box, revision=LEGACY[-1]) for _ in range(2)] == [1, 1]
    assert not volumes(box)


def test_a_replacement_waits_for_the_volume_that_the_image_declares(remora, box, declaring):
    alone = 'mkdir /data/lock || exit; trap : TERM; "$@"; rmdir /data/lock'
    server = declaring | {"entrypoint": ["sh", "-c", alone, "-"]}
    remora.serve({"servers": [server]}).wait_for(box)
    client = remora.http(f"/mcp/{box}")
    remora.reload({"servers": [server | {"env": {"VERSION": "2"}}]})
    eventually(lambda: inspect(client)["env"].get("VERSION") == "2")
    assert remora.server(box)["last_error"] is None


def test_a_source_takes_the_place_of_the_images_volume_and_is_shared(remora, box, declaring):
    (remora.folder / "data").mkdir()
    (remora.folder / "data").chmod(0o777)
    remora.serve({"servers": [declaring | {"volumes": ["./data:/data"]}], "users": [ANN, BOB]})
    assert (starts(remora, box, "ann"), starts(remora, box, "bob")) == (1, 1)
    assert (remora.folder / "data/starts").read_text() == "x"
    assert (len(containers(box)), volumes(box)) == (1, [])


def test_users_do_not_share_a_container_whose_volume_is_read_only(remora, box, plain, tmp_path):
    server = plain | {"volumes": [f"{tmp_path}:/notes:z,ro", "/data"]}
    remora.serve({"servers": [server], "users": [ANN, BOB]})
    assert (starts(remora, box, "ann"), starts(remora, box, "bob")) == (1, 1)
    assert len(volumes(box)) == 2


@contextlib.contextmanager
def remora_in_a_container(folder, image):
    """Mounts `folder` as Compose does. Gives the server's status once it is ready or has failed."""
    state = ["--state-dir", "/tmp/state"]
    gateway = docker(
        *("run", "--detach", "--network", "none", "--tmpfs", "/etc/remora/memory"),
        *("--volume", f"{BINARY}:/remora:ro", "--volume", f"{SOCKET}:{SOCKET}"),
        *("--volume", f"{folder}:/etc/remora:ro", image),
        *("/remora", *state, "--config", "/etc/remora/remora.yaml"),
        *("serve", "--listen", "127.0.0.1:8090"),
    )

    def settled():
        output = docker("exec", gateway, "/remora", *state, "status", "--json", check=False)
        servers = json.loads(output)["servers"] if output else []
        return next((it for it in servers if it["state"] in ("ready", "failed")), None)

    try:
        yield eventually(settled)
    finally:
        docker("stop", "--time", 30, gateway)
        docker("rm", "--force", gateway)


@pytest.fixture
def folder(remora):
    for name in ("notes", "memory"):
        (remora.folder / name).mkdir()
        (remora.folder / name).chmod(0o777)
    (remora.folder / "link").symlink_to("/etc/remora/notes")
    return remora.folder


@pytest.mark.parametrize("source", ["./notes", "../remora/link"])
def test_a_path_is_followed_through_remoras_own_mounts(remora, plain, image, folder, source):
    remora.write({"servers": [plain | {"volumes": [f"{source}:/data"]}]})
    with remora_in_a_container(folder, image) as server:
        assert server["state"] == "ready", server
    assert (folder / "notes/starts").read_text() == "x"


@pytest.mark.parametrize("source", ["../elsewhere", "./memory/notes"])
def test_a_path_that_only_remoras_container_has_fails(remora, plain, image, folder, source):
    remora.write({"servers": [plain | {"volumes": [f"{source}:/data"]}]})
    with remora_in_a_container(folder, image) as server:
        assert "is inside Remora's own container" in server["last_error"]
        assert "absolute path on the engine's host" in server["last_error"]
