"""Servers that crash, hang, flood or linger, and what the status says of them."""

import json
import os
import signal
import sys

import pytest

from harness import ERAS, LEGACY, MODERN, alive, eventually, text
from harness.admin_api import ROOT, api
from harness.peers import inspect, local, mock, remote

NOTE = "mock://notes/a"


def serve(remora, server=None, **config):
    return remora.serve({"servers": [server or mock()], **config}).http("/mcp/mock")


def test_healthy_servers_are_listed_while_others_are_down_and_those_join_later(
    remora, gate, closed_port, remote_mock
):
    launcher = remora.folder / "not-yet"
    missing = mock("missing", tools=["c"])
    missing["command"][0] = str(launcher)
    servers = [
        mock("healthy", tools=["a"]),
        mock("mute", tools=["b"], hold=gate),
        missing,
        remote("absent", closed_port.url + "/mcp"),
    ]
    remora.serve({"servers": servers}).wait_for("healthy")
    client = remora.http()
    client.listen()
    assert client.names() == ["healthy__a"]
    assert "not-yet" in remora.wait_for("missing", "failed")["last_error"]
    assert "refused" in remora.wait_for("absent", "failed")["last_error"]

    gate.open()
    launcher.symlink_to(sys.executable)
    closed_port.close()
    remote_mock(tools=["d"], port=closed_port.port)
    eventually(lambda: client.names() == ["healthy__a", "mute__b", "missing__c", "absent__d"])
    assert eventually(lambda: client.notes("tools/list_changed"))


@pytest.mark.parametrize("revision", ERAS)
def test_a_crash_fails_every_call_with_its_cause_and_none_is_repeated(
    remora, gate, journal, revision
):
    client = serve(remora, mock(revision=revision, journal=journal))
    # A grandchild keeps the pipes open, so only the exit itself can tell.
    grandchild = int(client.ask("spawn"))
    held = gate.hold(client)
    for result in (client.call("crash", {"stderr": "out of ink"}), held.result()):
        assert result["isError"]
        assert "status 3" in text(result)
    assert eventually(lambda: client.ask("echo", text="back")) == "back"
    assert journal.calls() == ["spawn", "wait", "crash", "echo"]
    server = remora.server("mock")
    assert (server["state"], server["restarts"]) == ("ready", 1)
    assert "status 3" in server["last_error"]
    assert "out of ink" in str(server["stderr"])
    eventually(lambda: not alive(grandchild))


def test_a_server_that_dies_unused_is_restarted_with_its_subscriptions(remora, journal):
    client = serve(remora, mock(journal=journal))
    client.listen(NOTE)
    os.kill(inspect(client)["pid"], signal.SIGKILL)
    eventually(lambda: len(journal.params("resources/subscribe")) == 2)
    client.ask("announce", method="resources/updated", params={"uri": NOTE})
    assert eventually(lambda: client.notes("resources/updated"))
    assert "signal 9" in remora.server("mock")["last_error"]


def test_a_server_that_cannot_start_is_tried_ever_more_slowly(remora):
    script = "date +%s.%N >> starts; echo 'no such module' >&2; exit 7"
    broken = local("mock", ["sh", "-c", script]) | {"protocol_version": LEGACY[-1]}
    starts = remora.write("", "starts")
    client = serve(remora, broken)
    eventually(lambda: len(starts.read_text().split()) >= 5)
    times = [float(time) for time in starts.read_text().split()]
    # Jitter takes up to a quarter off each delay.
    assert times[4] - times[0] >= 0.75 * (0.1 + 0.2 + 0.4 + 0.8)
    server = remora.wait_for("mock", "failed")
    assert "status 7" in server["last_error"]
    assert "no such module" in str(server["stderr"])
    assert client.names() == []


def test_a_server_that_stops_answering_is_found_out_and_replaced(remora):
    client = serve(remora, mock() | {"timeout": "1s"})
    frozen = eventually(lambda: inspect(client))["pid"]
    os.kill(frozen, signal.SIGSTOP)
    assert client.call("echo")["isError"]
    eventually(lambda: inspect(client)["pid"] != frozen)
    assert not alive(frozen)


def test_a_call_that_takes_too_long_is_cancelled_and_the_server_stays(remora, gate, journal):
    client = serve(remora, mock(journal=journal), limits={"call_timeout": "1s"})
    remora.wait_for("mock")
    result = gate.hold(client).result()
    assert result["isError"]
    assert "timeout" in text(result)
    eventually(lambda: journal.params("notifications/cancelled"))
    assert [inspect(client)["pid"]] == journal.pids()


def test_an_idle_server_stops_keeps_its_list_and_wakes_once(remora, gate, journal):
    client = serve(remora, mock(journal=journal) | {"idle_timeout": "300ms"})
    remora.wait_for("mock", "idle")
    eventually(lambda: not any(map(alive, journal.pids())))
    assert "echo" in client.names()
    assert len(journal.pids()) == 1
    calls = [client.start_call("wait", {"gate": str(gate)}) for _ in range(10)]
    eventually(lambda: gate.arrivals() == 10)
    assert not calls[0].done.wait(0.6), "a server is not idle while it works"
    gate.open()
    assert {text(call.result()) for call in calls} == {"released"}
    assert len(journal.pids()) == 2
    assert remora.wait_for("mock", "idle")["restarts"] == 0


def test_clients_that_vanish_leave_one_process_and_one_handshake(remora, journal):
    serve(remora, mock(journal=journal)).ask("echo")
    files, children = remora.daemon.open_files(), remora.daemon.children()
    for number in range(200):
        client = remora.sse() if number % 4 == 0 else remora.http("/mcp", ERAS[number % 2])
        if number % 4:
            client.listen()
        client.ask("mock__echo")
    remora.close_clients()
    assert len(journal.pids()) == len(journal.events("initialize")) == 1
    assert remora.daemon.children() == children
    eventually(lambda: remora.daemon.open_files() <= files + 2)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=str)
def test_no_child_or_grandchild_outlives_the_gateway(remora, ending):
    client = serve(remora, mock(stubborn=True))
    pids = [inspect(client)["pid"], int(client.ask("spawn")), *remora.daemon.children()]
    remora.daemon.send_signal(ending)
    remora.daemon.wait(30)
    eventually(lambda: not any(map(alive, pids)))


def test_a_removed_server_is_reaped_with_its_grandchild(remora):
    client = serve(remora, mock(stubborn=True))
    pids = [inspect(client)["pid"], int(client.ask("spawn"))]
    remora.reload({"servers": []})
    eventually(lambda: not any(map(alive, pids)) and remora.daemon.children() == [])


def test_noise_on_stdout_is_logged_and_a_flood_on_stderr_is_drained(remora):
    client = serve(remora)
    for noise in ("Starting up, please wait", "", "[1, 2]", '{"jsonrpc":"2.0","id":0,"result":{}}'):
        assert client.ask("shout", stdout=noise) == "shouted"
    eventually(lambda: "Starting up, please wait" in remora.log)
    assert client.ask("shout", stderr="x" * 999, times=4000) == "shouted"
    assert client.ask("shout", stderr="y" * 500_000) == "shouted"
    client.ask("shout", stderr="last words")
    eventually(lambda: "last words" in str(remora.server("mock")["stderr"][-1:]))
    assert len(json.dumps(remora.server("mock"))) < 1_000_000
    assert remora.server("mock")["restarts"] == 0


def test_a_long_line_is_delivered_and_one_over_the_limit_fails_alone(remora, gate):
    client = serve(remora, limits={"message_size": "6MiB"})
    pid, bystander = inspect(client)["pid"], gate.hold(client)
    assert len(client.ask("echo", text="x" * 1024, times=5 * 1024)) == 5 * 2**20
    result = client.call("echo", {"text": "x" * 1024, "times": 7 * 1024})
    assert result["isError"]
    assert "message_size" in text(result)
    gate.open()
    assert text(bystander.result()) == "released"
    assert inspect(client)["pid"] == pid


def test_an_unreadable_answer_fails_its_call_at_once(remora):
    client = serve(remora)
    for result in ("42", '{"content": [], "content": []}', '{"a":' + "[" * 200 + "]" * 200 + "}"):
        assert client.call("reply", {"result": result})["isError"]
    assert remora.server("mock")["restarts"] == 0


def test_a_process_gets_its_own_variables_and_folder_and_little_else(remora):
    (remora.folder / "work").mkdir()
    remora.env |= {"OTHER_SECRET": "not for it", "TOKEN": "sesame"}
    seen = inspect(serve(remora, mock() | {"env": {"KEY": "${TOKEN}"}, "working_dir": "./work"}))
    assert (seen["env"]["KEY"], seen["env"]["PATH"]) == ("sesame", os.environ["PATH"])
    assert not {"OTHER_SECRET", "TOKEN"} & seen["env"].keys()
    assert seen["cwd"] == str(remora.folder / "work")


def test_status_describes_each_server(remora):
    servers = [
        mock("new", revision=MODERN, tools=["a", "b"]),
        mock("off") | {"enabled": False},
        mock("keyless") | {"env": {"KEY": "${NOT_SET}"}},
        local("broken", ["/nonexistent/program"]),
    ]
    server = remora.serve({"servers": servers}).wait_for("new")
    assert (server["revision"], server["tools"], server["restarts"]) == (MODERN, 2, 0)
    assert not server["last_error"]
    assert remora.server("off")["state"] == "disabled"
    assert "NOT_SET" in remora.wait_for("keyless", "disabled")["last_error"]
    remora.wait_for("broken", "failed")
    shown = remora.run("status", expect=None).stdout
    for word in ("new", "ready", MODERN, "disabled", "failed", "/nonexistent/program"):
        assert word in shown


def test_a_server_is_ready_only_once_its_tools_are_served(remora):
    """So many tools keep the gateway busy between the server's answer and serving them."""
    names = [f"t{number}" for number in range(5000)]
    remora.serve({"servers": [], "users": [ROOT]})
    remora.write({"servers": [mock(tools=names)], "users": [ROOT]})

    def ready():
        servers = api(remora, "GET", "status")["servers"]
        return [server for server in servers if server["state"] == "ready"]

    assert eventually(ready)[0]["tools"] == len(names)


def test_status_says_so_when_no_daemon_runs(remora):
    remora.write({"servers": []})
    assert "no daemon" in remora.run("status", expect=1).stderr


def test_a_second_daemon_leaves_the_state_folder_to_the_first(remora):
    client = serve(remora)
    done = remora.run("serve", "--transport", "http", "--listen", "127.0.0.1:0", expect=1)
    assert str(remora.state) in done.stderr
    assert client.ask("echo", text="hi") == "hi"
    assert remora.server("mock")["state"] == "ready"
