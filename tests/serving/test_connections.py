"""Who keeps a connection when there are too few for all."""

import contextlib
import itertools
import resource
import signal
import socket

import pytest

from harness import eventually, fetch
from harness.admin_api import ROOT, api
from harness.console import Console
from harness.crowd import Crowd, request
from harness.peers import local, mock
from harness.users import key_of, user

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
CONFIG = {"servers": [mock()], "users": [ROOT, user("ann"), user("bob")]}
# Half of the limit on open files.
CONNECTIONS = 512


@pytest.fixture
def crowd(remora):
    """Closed before `remora` is stopped, which would wait for its requests."""
    with Crowd() as crowd:
        yield crowd


@pytest.fixture
def port(remora):
    remora.serve(CONFIG, rlimits={"nofile": 2 * CONNECTIONS}).wait_for("mock")
    return remora.daemon.port


def ping(name):
    return request("POST", "/mcp", PING, key_of(name))


def open_streams(crowd, port, name):
    """As many as the user may. Returns them, and the connection and response of the refusal."""
    streams = []
    while True:
        link = crowd.connect(port, request("GET", "/sse", key=key_of(name)))
        if (response := link.response()).status != 200:
            return streams, link, response
        streams.append(link)


def assert_all_else_works(remora):
    assert fetch(remora.url + "/healthz").read().status == 200
    assert remora.http(key=key_of("bob")).ask("mock__echo", text="hi") == "hi"
    assert api(remora, "GET", "status")["generation"] == 1
    assert "mock" in Console(remora, "root").page("/")
    remora.reload(CONFIG | {"telemetry": {"public_metrics": True}})
    assert "remora_" in fetch(remora.url + "/metrics").text


STRANGERS = {
    "silent": b"",
    "half a head": b"POST /mcp HTTP/1.1\r\nHo",
    "a wrong key": ping("nobody"),
    "idle after a health check": request("GET", "/healthz"),
    "half a sign-in": request("POST", "/login", b"username=", Content_Length=100),
}


@pytest.mark.parametrize("sent", STRANGERS.values(), ids=STRANGERS)
def test_the_oldest_strangers_make_room(remora, crowd, port, sent):
    idle = crowd.connect(port, ping("ann"))
    assert idle.response().status == 200
    strangers = [crowd.connect(port, sent) for _ in range(2 * CONNECTIONS)]
    assert_all_else_works(remora)
    assert strangers[0].is_closed() and not strangers[-1].is_closed()
    assert idle.say(ping("ann")).response().status == 200
    assert "cannot accept" not in remora.log


def test_strangers_take_nothing_from_a_users_share(crowd, port):
    for _ in range(CONNECTIONS):
        crowd.connect(port)
    streams, _, _ = open_streams(crowd, port, "ann")
    assert len(streams) > 0.85 * CONNECTIONS


def test_thousands_who_arrive_at_once_are_all_answered(remora, crowd, port):
    remora.daemon.send_signal(signal.SIGSTOP)
    try:
        # Each user's fit their share, even if all are handled at once.
        sent = itertools.cycle([*[request("GET", "/healthz")] * 10, ping("ann"), ping("bob")])
        links = [crowd.connect(port, next(sent)) for _ in range(2000)]
    finally:
        remora.daemon.send_signal(signal.SIGCONT)
    assert {link.response().status for link in links} == {200}


def test_a_user_who_takes_all_they_can_leaves_room_for_everything_else(remora, crowd, port):
    streams, refused, response = open_streams(crowd, port, "ann")
    assert (response.status, response.headers["Retry-After"]) == (503, "1")
    assert "512 connections from clients that `ulimit -n` allows" in response.text
    eventually(refused.is_closed)

    # Nor does it help them to leave their key out.
    for _ in range(CONNECTIONS):
        crowd.connect(port)
    assert_all_else_works(remora)
    assert not any(stream.is_closed() for stream in streams)


def test_an_admin_whose_share_is_full_can_still_use_the_api_and_the_console(remora, crowd, port):
    open_streams(crowd, port, "root")
    assert_all_else_works(remora)


def test_on_an_open_gateway_all_callers_have_one_share(remora, crowd):
    port = remora.serve({"servers": []}, rlimits={"nofile": 256}).daemon.port
    statuses = [crowd.connect(port, request("GET", "/sse")).response().status for _ in range(128)]
    assert statuses == [200] * 111 + [503] * 17
    assert fetch(remora.url + "/healthz").read().status == 200


def test_a_users_own_idle_connections_go_before_their_request_is_refused(crowd, port):
    def idle(name):
        link = crowd.connect(port, ping(name))
        assert link.response().status == 200
        return link

    bob = idle("bob")
    links = [idle("ann") for _ in range(CONNECTIONS)]
    eventually(links[0].is_closed)
    assert not links[-1].is_closed() and not bob.is_closed()


def test_a_connection_whose_answer_is_unread_is_not_idle(crowd, port):
    # More than the sockets between them hold.
    params = {"name": "mock__echo", "arguments": {"text": "x" * 1024, "times": 12 << 10}}
    call = PING | {"method": "tools/call", "params": params}
    slow = crowd.connect(
        port, request("POST", "/mcp", call, key_of("ann"), Accept="application/json")
    )
    assert slow.recv(1, socket.MSG_PEEK)
    open_streams(crowd, port, "ann")
    assert len(slow.response().text) > 12 << 20


def test_a_proxys_connection_belongs_to_whoever_used_it_last(crowd, port):
    shared = crowd.connect(port, ping("ann"))
    assert shared.response().status == 200
    assert shared.say(ping("bob")).response().status == 200
    open_streams(crowd, port, "ann")
    # It was not closed as one of Ann's idle ones, and is no way around her limit.
    assert shared.say(ping("bob")).response().status == 200
    assert shared.say(ping("ann")).response().status == 503


def test_a_request_with_no_key_does_not_hide_behind_the_user_before_it(crowd, port):
    shared = crowd.connect(port, ping("ann"))
    assert shared.response().status == 200
    shared.say(STRANGERS["half a sign-in"])
    for _ in range(2 * CONNECTIONS):
        crowd.connect(port)
    eventually(shared.is_closed, timeout=20)


def test_health_checks_are_answered_when_descriptors_run_out(remora, crowd, port):
    pid = remora.daemon.pid
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (remora.daemon.open_files() + 8, limits[1]))
    _, _, response = open_streams(crowd, port, "ann")
    assert response.status == 503 and "`ulimit -n`" in response.text
    for _ in range(20):
        crowd.connect(port)
    for _ in range(10):
        assert fetch(remora.url + "/healthz").read().status == 200
    assert remora.log.count("cannot accept a connection") == 1

    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
    assert_all_else_works(remora)


def test_the_state_folders_socket_keeps_few_connections(remora, crowd, port):
    before = remora.daemon.open_files()
    with contextlib.chdir(remora.state):
        links = [crowd.connect("remora.sock") for _ in range(60)]
    assert remora.status()["generation"] == 1
    assert links[0].is_closed()
    assert remora.daemon.open_files() <= before + 20


def test_the_limit_on_open_files_is_raised_before_the_first_load_and_any_server(remora):
    script = 'ulimit -n >own; echo "$AT_LOAD" | grep "open files" >at-load; mv own done; exec cat'
    server = local("limits", ["sh", "-c", script]) | {
        "env": {"AT_LOAD": "${file:/proc/self/limits}"},
        "working_dir": remora.folder,
    }
    remora.serve({"servers": [server]}, rlimits={"nofile": "100:900"})
    eventually((remora.folder / "done").exists)
    assert (remora.folder / "done").read_text() == "900\n"
    assert (remora.folder / "at-load").read_text().split()[3:5] == ["900", "900"]
