"""Prometheus metrics, and the daemon's own log."""

import json
import os
import pty
import subprocess
from datetime import datetime
from urllib.parse import urlencode

from harness import eventually, fetch, free_port, program
from harness.observing import OPS, metrics
from harness.peers import mock
from harness.process import Process
from harness.users import key_of, user

CONFIG = {"servers": [mock()], "users": [OPS, user("ann", allow=["*"], deny=["mock/spawn"])]}
CALLS = 'server="mock",method="tools/call"'
HOSTILE = "one\n2026-01-01T00:00:00Z ERROR forged \x1b[2J\u202e"


def test_calls_servers_and_reloads_are_counted(remora):
    client = remora.serve(CONFIG).http(key=key_of("ann"))
    client.ask("mock__echo")
    client.ask("mock__echo")
    client.start_call("mock__spawn").wait()
    client.call("mock__crash")
    eventually(lambda: remora.wait_for("mock")["restarts"])
    remora.write("servers: [")
    eventually(lambda: remora.status()["config_error"])

    expected = {
        f'remora_requests_total{{{CALLS},name="echo",status="ok"}}': 2,
        f'remora_requests_total{{{CALLS},name="spawn",status="denied"}}': 1,
        f'remora_requests_total{{{CALLS},name="crash",status="error"}}': 1,
        f"remora_request_errors_total{{{CALLS}}}": 2,
        f"remora_request_duration_seconds_count{{{CALLS}}}": 4,
        f'remora_request_duration_seconds_bucket{{{CALLS},le="+Inf"}}': 4,
        'remora_server_state{server="mock",state="ready"}': 1,
        'remora_server_restarts_total{server="mock"}': 1,
        'remora_reloads_total{result="error"}': 1,
    }
    seen = metrics(remora)
    assert {series: seen.get(series) for series in expected} == expected
    remora.reload(CONFIG | {"servers": [mock(), mock("more")]})
    assert (
        metrics(remora)['remora_reloads_total{result="ok"}']
        > seen['remora_reloads_total{result="ok"}']
    )


def test_metrics_need_their_scope_unless_they_are_public(remora):
    url = f"{remora.serve(CONFIG).url}/metrics"
    assert [fetch(url, key=key).status for key in (None, key_of("ann"))] == [401, 403]
    remora.reload(CONFIG | {"telemetry": {"public_metrics": True}})
    assert fetch(url).status == 200


def test_promtool_finds_no_fault_even_with_odd_names(remora):
    odd = 'a"b\\c\nd'
    client = remora.serve(CONFIG | {"servers": [mock(tools=[odd])]}).http(
        "/mcp/mock", "2025-11-25", key=key_of("ann")
    )
    client.ask(odd)
    text = fetch(f"{remora.url}/metrics", key=key_of("ops")).text
    assert r'name="a\"b\\c\nd"' in text
    done = subprocess.run(
        [program("promtool"), "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_prometheus_scrapes_it(remora):
    remora.serve(CONFIG).http(key=key_of("ann")).ask("mock__echo")
    job = {
        "job_name": "remora",
        "scrape_interval": "200ms",
        "authorization": {"credentials": key_of("ops")},
        "static_configs": [{"targets": [f"127.0.0.1:{remora.daemon.port}"]}],
    }
    address = f"127.0.0.1:{free_port()}"
    prometheus = Process(
        [
            program("prometheus"),
            f"--config.file={remora.write({'scrape_configs': [job]}, 'prometheus/config.yml')}",
            f"--storage.tsdb.path={remora.folder}/prometheus/data",
            f"--web.listen-address={address}",
        ]
    )
    try:
        eventually(lambda: "ready to receive web requests" in prometheus.log)
        query = urlencode({"query": 'remora_requests_total{name="echo"}'})
        url = f"http://{address}/api/v1/query?{query}"
        [series] = eventually(lambda: fetch(url).json()["data"]["result"])
        assert (series["metric"]["server"], series["value"][1]) == ("mock", "1")
    finally:
        prometheus.stop()


def provoke(remora, **log):
    """The log of a run in which a caller and a server both wrote hostile text."""
    remora.serve({"servers": [mock()], "log": {"level": "debug", **log}})
    client = remora.http(revision="2025-11-25")
    client.start_call(HOSTILE).wait()
    client.call("mock__crash", {"stderr": HOSTILE})
    eventually(lambda: remora.log.count("forged") >= 2)
    remora.daemon.stop()
    return remora.log


def test_callers_text_stays_text_in_the_log(remora):
    log = provoke(remora)
    assert "\x1b" not in log and "\u202e" not in log
    for line in log.splitlines():
        time, level = line.split()[:2]
        assert datetime.fromisoformat(time) and level in ("DEBUG", "INFO", "WARN")


def test_the_log_is_json_on_request(remora):
    lines = [json.loads(line) for line in provoke(remora, format="json").split("\n")[:-1]]
    assert all({"time", "level", "message"} <= line.keys() for line in lines)
    assert any(line.get("name") == HOSTILE for line in lines)
    assert any(line.get("server") == "mock" for line in lines)


def test_the_level_follows_the_file(remora):
    client = remora.serve({"servers": [mock()]}).http()
    client.ask("mock__echo")
    remora.reload({"servers": [mock()], "log": {"level": "debug"}})
    client.ask("mock__count")
    eventually(lambda: "mock__count" in remora.log)
    assert "mock__echo" not in remora.log


def test_only_a_terminal_gets_colour(remora):
    remora.env = {"NO_COLOR": ""}
    assert "\x1b" not in remora.serve({"servers": []}).log
    remora.daemon.stop()
    screen, terminal = pty.openpty()
    command = remora.command("serve", "--transport", "http", "--listen", "127.0.0.1:0")
    with subprocess.Popen(command, stderr=terminal, env=os.environ | remora.env) as daemon:
        os.close(terminal)
        with open(screen, "rb") as lines:
            first = lines.readline()
            daemon.terminate()
    assert b"\x1b[32mINFO" in first
