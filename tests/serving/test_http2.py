"""HTTP/2 with real clients, and the limits of docs/limits.md on TLS and on streams."""

import asyncio
import contextlib
import json
import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import httpx
import httpx2
import mcp
import pytest
from h2.settings import SettingCodes
from mcp.client.streamable_http import streamable_http_client

from harness import MODERN, HttpClient, eventually, fetch, program, text
from harness.admin_api import is_accepted
from harness.browser import PASSWORD, person
from harness.crowd import Crowd
from harness.http2 import Http2
from harness.peers import mock
from harness.tls import tls_for, trusting
from harness.users import key_of, user

MIB = 1 << 20
ADA, BOB = key_of("ada"), key_of("bob")
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


def serve(remora, server=None, rlimits=None, **limits):
    users = [person("ada"), user("bob")]
    config = {"users": users, "servers": [server or mock()], "limits": limits}
    return remora.serve(config | {"tls": tls_for(remora)}, rlimits=rlimits)


@pytest.fixture
def connect(remora):
    """Opens HTTP/2 connections, which are closed before `remora` is stopped."""
    with Crowd() as opened:
        yield lambda **options: opened.enter_context(Http2(remora.daemon.port, **options))


def start_call(link, key, name, **arguments):
    client = HttpClient("", MODERN)
    message = client.envelope("tools/call", {"name": name, "arguments": arguments})
    headers = [(name, value) for name, value in client.headers(message).items() if value]
    return link.start("POST", "/mcp/mock", message, key, headers)


def used(remora, resource):
    return remora.status()["capacity"][resource]["used"]


def curl(remora, *arguments):
    command = [program("curl"), "--disable", "--silent", "--show-error", "--noproxy", "*"]
    return [*command, "--cacert", remora.folder / "ca.pem", *arguments]


def curl_call(remora, name, *options, **arguments):
    body = PING | {"method": "tools/call", "params": {"name": name, "arguments": arguments}}
    sent = ["--oauth2-bearer", ADA, "--json", f"@{remora.write(json.dumps(body), 'body.json')}"]
    return curl(remora, *options, *sent, remora.url + "/mcp/mock")


@pytest.mark.parametrize(("flag", "version"), [("2", "2"), ("1.1", "1.1"), ("1.0", "1.1")])
def test_curl_sends_and_gets_more_than_a_window(remora, flag, version):
    options = [f"--http{flag}", "--write-out", "\n%{http_version}"]
    command = curl_call(serve(remora), "echo", *options, text="x" * 3 * MIB, times=2)
    answer, _, spoken = subprocess.check_output(command, text=True).rpartition("\n")
    assert text(json.loads(answer)["result"]) == "x" * 6 * MIB
    assert spoken[0] == version[0]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_python_sdk_calls_side_by_side_on_one_connection(remora, mode):
    serve(remora)
    versions, progress = set(), []

    async def note_version(response):
        versions.add(response.http_version)

    async def note_progress(value, *_):
        progress.append(value)

    async def tour():
        http = httpx2.AsyncClient(
            http2=True,
            verify=trusting(),
            trust_env=False,
            timeout=60,
            headers={"Authorization": f"Bearer {ADA}"},
            event_hooks={"response": [note_version]},
        )
        transport = streamable_http_client(remora.url + "/mcp/mock", http_client=http)
        async with http, mcp.Client(transport, mode=mode) as client:
            await client.call_tool("count", progress_callback=note_progress)
            calls = [client.call_tool("echo", {"text": str(number)}) for number in range(40)]
            results = await asyncio.gather(*calls)
            assert used(remora, "inbound") == 1
            return [result.content[0].text for result in results]

    assert asyncio.run(tour()) == [str(number) for number in range(40)]
    assert (versions, progress) == ({"HTTP/2"}, [1, 2, 3])


def test_httpx_gets_refusals_and_heads_and_keeps_its_connection(remora):
    serve(remora, request_size="1MiB")
    options = {"http2": True, "verify": trusting(), "trust_env": False, "base_url": remora.url}
    with httpx.Client(**options) as client:
        assert client.post("/mcp", json=PING).status_code == 401
        client.headers["Authorization"] = f"Bearer {ADA}"
        head = client.head("/healthz")
        assert (head.status_code, head.content, head.headers["Content-Length"]) == (200, b"", "15")
        answer = client.post("/mcp", json=PING)
        assert (answer.status_code, answer.http_version) == (200, "HTTP/2")
        assert answer.extensions["stream_id"] == 5


def test_a_body_that_is_too_large_is_refused_unread(remora, connect):
    serve(remora, request_size="1MiB")
    length = [("content-length", str(2 * MIB))]
    assert connect().fetch("POST", "/mcp", key=ADA, headers=length, end=False).status == 413


def test_the_authority_is_checked_as_the_host_is(remora, connect):
    serve(remora)
    link = connect()
    for headers in ([], [("host", link.authority)]):
        refused = link.fetch("POST", "/mcp", PING, ADA, headers, authority="evil.test")
        assert refused.status == 403 and b"evil.test" in refused.body
    for origin, status in ((remora.url, 200), ("https://127.0.0.1:1", 403)):
        assert link.fetch("POST", "/mcp", PING, ADA, [("origin", origin)]).status == status


def test_cookies_may_be_split_and_do_not_count_as_headers(remora, connect):
    serve(remora)
    form = urlencode({"username": "ada", "password": PASSWORD})
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    session = fetch(remora.url + "/login", form, headers=headers).read().headers["Set-Cookie"]
    others = [("cookie", f"other{number}=1") for number in range(150)]
    link = connect()
    assert link.fetch("GET", "/connect", headers=others).status != 200
    page = link.fetch("GET", "/connect", headers=[*others, ("cookie", session.split(";")[0])])
    assert page.status == 200 and f"{remora.url}/mcp".encode() in page.body


def test_a_head_has_the_limits_that_it_has_in_http1(remora, connect):
    serve(remora)
    link = connect()
    for headers, status in [
        ([("padding", "x" * 60_000)], 200),
        ([("padding", "x" * 70_000)], 431),
        ([("a", "b")] * 101, 431),
    ]:
        assert link.fetch("GET", "/healthz", headers=headers).status == status


def test_a_long_authority_is_charged(remora, connect):
    serve(remora)
    link = connect()
    link.fetch("GET", "/healthz")
    before = remora.status()["capacity"]["memory"]["used"]
    authority, headers = "localhost:" + "0" * 30_000, [("content-type", "application/json")]
    for _ in range(5):
        link.start("POST", "/mcp", key=ADA, headers=headers, authority=authority, end=False)
    eventually(lambda: remora.status()["capacity"]["memory"]["used"] > before + 5 * 50_000)


def test_a_reset_cancels_its_call_and_no_other(remora, connect, gate, journal):
    serve(remora, mock(journal=journal))
    link = connect()
    cancelled, kept = (start_call(link, ADA, "wait", gate=str(gate)) for _ in range(2))
    eventually(lambda: gate.arrivals() == 2)
    link.cancel(cancelled)
    eventually(lambda: journal.events("notifications/cancelled"))
    gate.open()
    assert text(link.finish(kept).json()["result"]) == "released"
    assert len(journal.events("notifications/cancelled")) == 1


def test_a_lost_connection_cancels_its_calls_and_gives_all_back(remora, connect, gate, journal):
    serve(remora, mock(journal=journal)).wait_for("mock")
    before = used(remora, "memory")
    link = connect()
    for key in (ADA, BOB):
        start_call(link, key, "wait", gate=str(gate))
        link.open("GET", "/sse", key=key)
    eventually(lambda: gate.arrivals() == 2)
    link.socket.close()
    eventually(lambda: len(journal.events("notifications/cancelled")) == 2)
    eventually(lambda: (used(remora, "inbound"), used(remora, "memory")) == (0, before))


def test_a_stream_past_the_limit_is_refused(remora, connect):
    serve(remora)
    link = connect()
    streams = [link.open("GET", "/sse", key=ADA) for _ in range(128)]
    assert {stream.status for stream in streams} == {200}
    assert link.h2.remote_settings.max_concurrent_streams == 128
    # As a client that ignores the setting.
    link.h2.remote_settings[SettingCodes.MAX_CONCURRENT_STREAMS] = 200
    link.h2.remote_settings.acknowledge()
    assert link.fetch("POST", "/mcp", PING, ADA).reset == 7
    link.cancel(streams[0])
    assert link.fetch("POST", "/mcp", PING, ADA).status == 200


def test_streams_that_are_reset_at_once_leave_nothing_behind(remora, connect):
    daemon = serve(remora, memory="16MiB").daemon
    assert is_accepted(remora, BOB)
    before = daemon.peak_rss()
    link = connect()
    for _ in range(10_000):
        link.cancel(link.start("GET", "/sse", key=ADA))
    assert is_accepted(remora, BOB)
    eventually(lambda: used(remora, "memory") < MIB)
    assert daemon.peak_rss() - before < 32 * MIB


def test_a_user_whose_streams_fill_their_share_leaves_room_on_the_same_connection(remora, connect):
    serve(remora, memory="8MiB")
    shared = connect()
    assert shared.open("GET", "/sse", key=ADA).status == 200
    refused = None
    while not refused:
        link = connect()
        streams = (link.open("GET", "/sse", key=ADA) for _ in range(128))
        refused = next((stream for stream in streams if stream.status != 200), None)
    assert refused.status == 503 and b"limits.memory" in link.finish(refused).body
    assert used(remora, "memory") < 7 * MIB
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    assert shared.fetch("POST", "/mcp", cancel, ADA).status == 202
    assert {shared.open("GET", "/sse", key=BOB).status for _ in range(10)} == {200}
    assert shared.fetch("GET", "/healthz").status == 200


def test_an_answer_that_is_not_read_stays_charged_and_holds_up_no_other(remora, connect):
    serve(remora)
    link = connect(window=1000)
    unread = start_call(link, ADA, "echo", text="x", times=8 * MIB)
    link.until(lambda: len(unread.body) == 1000)
    assert used(remora, "memory") > 8 * MIB
    assert link.fetch("POST", "/mcp", PING, BOB).status == 200
    link.cancel(unread)
    eventually(lambda: used(remora, "memory") < MIB)


def test_a_client_that_stops_reading_its_socket_later_gets_every_answer_whole(remora, connect):
    serve(remora)
    link = connect(window=1 << 30)
    calls = [start_call(link, ADA, "echo", text=letter, times=12 * MIB) for letter in "ab"]
    eventually(lambda: used(remora, "memory") > 24 * MIB)
    assert is_accepted(remora, BOB)
    for call, letter in zip(calls, "ab", strict=True):
        assert text(link.finish(call).json()["result"]) == letter * 12 * MIB
    eventually(lambda: used(remora, "memory") < MIB)


def test_a_revoked_key_loses_its_stream_and_another_on_the_connection_stays(remora, connect):
    serve(remora)
    link = connect()
    ada, bob = (link.open("GET", "/sse", key=key) for key in (ADA, BOB))
    remora.reload({"tls": tls_for(remora), "users": [user("bob")]})
    link.finish(ada)
    assert link.fetch("POST", "/mcp", PING, BOB).status == 200 and not bob.is_over


def test_strangers_streams_stay_within_their_budget_and_cut_no_callers(remora, connect):
    daemon = serve(remora, memory="32MiB").daemon
    shared = connect(window=0)
    stream = shared.open("GET", "/sse", key=ADA)
    before, charged = daemon.peak_rss(), used(remora, "memory")
    # Neither their bodies nor their answers can ever finish.
    form = [("content-type", "application/x-www-form-urlencoded"), *[("a", "b" * 30)] * 90]
    oldest = shared.start("POST", "/login", headers=form, end=False)
    for _ in range(30):
        with contextlib.suppress(OSError):
            link = connect(window=0)
            for _ in range(100):
                link.start("POST", "/login", headers=form, end=False)
    assert shared.finish(oldest).reset is not None
    assert shared.open("POST", "/mcp", PING, BOB).status == 200 and not stream.is_over
    assert is_accepted(remora, BOB)
    assert used(remora, "memory") - charged < MIB
    assert daemon.peak_rss() - before < 24 * MIB


def client_hello():
    sent = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        trusting().wrap_bio(ssl.MemoryBIO(), sent, server_hostname="127.0.0.1").do_handshake()
    return sent.read()


@pytest.mark.parametrize("size", [4, None], ids=["part of a hello", "a hello"])
def test_unfinished_handshakes_keep_nobody_out_and_time_out(remora, connect, size):
    serve(remora, rlimits={"nofile": 256})
    link = connect()
    stream = link.open("GET", "/sse", key=ADA)
    with Crowd() as crowd:
        hello = client_hello()[:size]
        halves = [crowd.connect(remora.daemon.port, hello) for _ in range(400)]
        assert is_accepted(remora, BOB)
        assert halves[0].is_closed() and not halves[-1].is_closed()
        eventually(halves[-1].is_closed, timeout=25)
    assert link.fetch("POST", "/mcp", PING, ADA).status == 200 and not stream.is_over


def test_a_users_idle_connections_make_room_for_their_next(remora, connect):
    serve(remora, rlimits={"nofile": 128})
    busy = connect()
    stream = busy.open("GET", "/sse", key=ADA)
    links = []
    for _ in range(100):
        links.append(connect())
        assert links[-1].fetch("POST", "/mcp", PING, ADA).status == 200
    links[0].until(lambda: links[0].is_closed)
    assert busy.fetch("POST", "/mcp", PING, ADA).status == 200 and not stream.is_over


def test_a_shutdown_finishes_calls_and_waits_for_no_idle_client(remora, connect, gate):
    daemon = serve(remora, drain_timeout="10m").daemon
    idle, busy, deaf = (connect() for _ in range(3))
    for link in (idle, deaf):
        assert link.fetch("POST", "/mcp", PING, ADA).status == 200
    held = start_call(busy, ADA, "wait", gate=str(gate))
    body = PING | {"method": "tools/call", "params": {"name": "wait"}}
    body["params"]["arguments"] = {"gate": str(gate)}
    options = {"http2": True, "verify": trusting(), "trust_env": False, "timeout": 60}
    with httpx.Client(**options) as client, ThreadPoolExecutor() as threads:
        client.headers["Authorization"] = f"Bearer {ADA}"
        call = threads.submit(client.post, remora.url + "/mcp/mock", json=body)
        eventually(lambda: gate.arrivals() == 2)
        daemon.send_signal(signal.SIGTERM)
        idle.until(lambda: idle.has_goaway)
        assert busy.fetch("GET", "/readyz").status == 503
        busy.until(lambda: busy.has_goaway)
        gate.open()
        assert text(call.result().json()["result"]) == "released"
        assert text(busy.finish(held).json()["result"]) == "released"
        assert daemon.wait(20) == 0
