"""The memory that connections and admin requests take, and that it goes back to the system."""

import json
import signal

import pytest

from harness import eventually, fetch
from harness.admin_api import ROOT, api
from harness.browser import person
from harness.console import Console
from harness.crowd import Crowd, request
from harness.peers import inspect, mock
from harness.users import key_of, user

MIB = 1 << 20
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
HALF_A_LARGE_HEAD = b"GET / HTTP/1.1\r\nPadding: " + b"x" * 60_000


@pytest.fixture
def crowd(remora):
    """Closed before `remora` is stopped, which would wait for its requests."""
    with Crowd() as crowd:
        yield crowd


def serve(remora, **limits):
    users = [ROOT, person("ann"), user("bob")]
    return remora.serve({"users": users, "limits": limits}, rlimits={"as": 4 << 30}).daemon


def ping(remora, name, padding=0):
    body = json.dumps(PING) + " " * padding
    return fetch(remora.url + "/mcp", body, key=key_of(name)).read().status


@pytest.mark.parametrize("key", [None, key_of("ann")], ids=["strangers", "after a key"])
def test_unfinished_heads_that_come_at_once_stay_within_the_limit(remora, crowd, key):
    daemon = serve(remora, memory="32MiB")
    assert ping(remora, "bob") == 200
    before = daemon.peak_rss()
    links = [crowd.connect(daemon.port) for _ in range(1000)]
    if key:
        for link in links:
            assert link.say(request("POST", "/mcp", PING, key)).response().status == 200
    daemon.send_signal(signal.SIGSTOP)
    try:
        for link in links:
            link.say(HALF_A_LARGE_HEAD)
    finally:
        daemon.send_signal(signal.SIGCONT)
    eventually(lambda: sum(not link.is_closed() for link in links) < 300, timeout=20)
    assert fetch(remora.url + "/healthz").read().status == 200
    assert ping(remora, "bob") == 200
    assert daemon.peak_rss() - before < 48 * MIB


def test_strangers_take_none_of_the_memory_that_a_user_may_have(remora, crowd):
    daemon = serve(remora, memory="16MiB")
    for _ in range(300):
        crowd.connect(daemon.port, HALF_A_LARGE_HEAD)
    assert ping(remora, "bob", padding=12 * MIB) == 200


def test_a_user_whose_streams_fill_the_memory_keeps_nobody_out(remora, crowd):
    daemon = serve(remora, memory="16MiB")
    stream = request("GET", "/sse", key=key_of("ann"))
    responses = [crowd.connect(daemon.port, stream).response() for _ in range(900)]
    assert responses[500].status == 200
    assert responses[-1].status == 503 and "limits.memory (16.0 MiB)" in responses[-1].text
    assert fetch(remora.url + "/healthz").read().status == 200
    assert ping(remora, "bob") == 200
    assert api(remora, "GET", "status")["generation"] == 1


def test_memory_goes_back_to_the_system_after_many_connections(remora):
    daemon = serve(remora)
    assert ping(remora, "bob") == 200
    idle = daemon.memory()
    with Crowd() as crowd:
        for _ in range(3000):
            link = crowd.connect(daemon.port, request("GET", "/sse", key=key_of("ann")))
            assert link.response().status == 200
        assert daemon.memory() > idle + 24 * MIB
    eventually(lambda: daemon.memory() < idle + 8 * MIB, timeout=20)


def test_and_after_large_requests(remora):
    daemon = serve(remora)
    assert ping(remora, "bob") == 200
    idle = daemon.memory()
    for size in (24, 16, 16, 8):
        assert ping(remora, "bob", padding=size * MIB) == 200
    eventually(lambda: daemon.memory() < idle + 4 * MIB, timeout=20)


def test_many_cores_do_not_use_up_the_address_space(remora):
    # What tokio and glibc would choose on 64 cores.
    env = {"TOKIO_WORKER_THREADS": 64, "MALLOC_ARENA_MAX": 512}
    remora.serve({"servers": [mock()]}, env=env, rlimits={"as": 4 << 30})
    assert inspect(remora.http("/mcp/mock"))["name"] == "inspect"
    assert remora.daemon.address_space() < 1 << 30


def test_a_form_or_an_entry_is_charged_for_what_it_takes_once_parsed(remora):
    serve(remora, memory="16MiB")
    form = Console(remora, "ann").submit("/logout", **{f"f{n}": "" for n in range(80_000)})
    entry = fetch(remora.url + "/api/roles", {"allow": [{"": 0}] * 80_000}, key=key_of("root"))
    for response in (form, entry):
        assert response.status == 503 and "limits.memory" in response.text


def test_unfinished_admin_bodies_count_for_their_sender(remora, crowd):
    daemon = serve(remora, memory="16MiB")
    upload = request("POST", "/api/plan", bytes(8 * MIB), key_of("root"), Content_Length=9 * MIB)
    links = [crowd.connect(daemon.port, upload) for _ in range(2)]
    eventually(lambda: any(link.is_closed() for link in links), timeout=20)
    assert ping(remora, "bob") == 200


def test_files_for_a_plan_that_are_too_large_get_413(remora):
    serve(remora, request_size="4KiB")
    refused = api(remora, "POST", "plan", {"top": "x" * 5000}, expect=413)
    assert "4.0 KiB; raise limits.request_size" in refused["error"]


def test_a_query_has_at_most_256_parameters(remora):
    serve(remora)
    assert fetch(remora.url + "/login?" + "&".join("a" * 256)).read().status == 200
    refused = fetch(remora.url + "/login?" + "&".join("a" * 257))
    assert refused.status == 414 and "256 parameters" in refused.text
