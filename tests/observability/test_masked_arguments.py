"""Arguments that a server repeats stay out of the logs and the spans."""

import json
from urllib.parse import quote_plus

import pytest

from collector import Collector
from harness import ERAS, LEGACY_BIN, RpcError, eventually, text
from harness.observing import OPS, entries
from harness.peers import local, mock
from harness.users import key_of, user

PASSWORD = 'hunter2 "sésame"/&-and-a-long-tail-that-is-cut-xyzzy'
USERS = [OPS | {"allow": ["*"]}, user("ann", allow=["*"])]
# The SDK's own errors and tracebacks, which quote arguments as pydantic does.
SERVER = """
import logging
from mcp.server.fastmcp import FastMCP

server = FastMCP("db")

@server.tool()
def connect(login: dict, port: int) -> str:
    logging.error("connecting with %r", login)
    print("stray", login, flush=True)
    raise ValueError(f"1 attempt as {login} was refused")

@server.prompt()
def greet(word: str) -> str:
    raise ValueError(f"no greeting for {word}")

server.run()
"""


def serve(remora, *servers, **log):
    remora.serve({"log": {"level": "debug", **log}, "servers": servers, "users": USERS})


def last_error(remora):
    return eventually(lambda: entries(remora, status="error"))[0]["error"]


def fail_with(upstream, message):
    def intercept(request):
        if request.get("method") in ("tools/call", "completion/complete"):
            error = {"code": 1, "message": message}
            return 200, {"jsonrpc": "2.0", "id": request["id"], "error": error}
        return None

    upstream.intercept = intercept


@pytest.fixture
def client(remora):
    serve(remora, local("db", [LEGACY_BIN / "python", "-c", SERVER]))
    return remora.http("/mcp/db", key=key_of("ann"))


def test_a_tools_error_and_stderr_are_masked_but_not_the_answer(remora, client):
    result = client.call("connect", {"login": {"password": PASSWORD, "retry": True}, "port": 1})
    assert "hunter2" in text(result)
    assert "1 attempt as {'password': '***', 'retry': True} was refused" in last_error(remora)
    eventually(lambda: "connecting with" in remora.run("logs", "db").stdout)
    remora_log = eventually(lambda: "was refused" in remora.log and remora.log)
    assert "hunter2" not in remora_log + remora.run("logs", "db").stdout + json.dumps(
        remora.status()
    )


def test_a_value_that_pydantic_cuts_is_masked(remora, client):
    answer = text(client.call("connect", {"login": {"w": PASSWORD}}))
    assert "hunter2" in answer and "..." in answer and "xyzzy" in answer
    assert "input_value={'login': {'w': '***...***'}}" in last_error(remora)


def test_a_prompts_error_is_masked(remora, client):
    with pytest.raises(RpcError, match="hunter2"):
        client.request("prompts/get", {"name": "greet", "arguments": {"word": PASSWORD}})
    assert last_error(remora).endswith("no greeting for ***")


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("path", ["/mcp", "/mcp/_search"])
def test_every_way_in_is_masked(remora, remote_mock, revision, path):
    upstream = remote_mock()
    serve(remora, upstream.entry())
    remora.wait_for("mock")
    fail_with(upstream, f"no /x?p={quote_plus(PASSWORD)} or {json.dumps(PASSWORD)}")
    name, arguments = "mock__echo", {"text": PASSWORD}
    if path.endswith("_search"):
        name, arguments = "call_tool", {"name": name, "arguments": json.dumps(arguments)}
    with pytest.raises(RpcError, match="hunter2"):
        remora.http(path, revision, key=key_of("ann")).call(name, arguments)
    assert 'no /x?p=*** or "***"' in last_error(remora)


def test_a_remote_servers_log_message_is_masked_where_it_is_stored(remora, remote_mock):
    upstream = remote_mock()
    serve(remora, upstream.entry())
    remora.http(key=key_of("ann")).call("mock__inspect", {"password": PASSWORD})

    def stored():
        upstream.broadcast("notifications/message", {"level": "info", "data": f"tried {PASSWORD}"})
        return "tried" in remora.log

    eventually(stored)
    assert "tried ***" in remora.log and "hunter2" not in remora.log


def test_a_completion_is_masked(remora, remote_mock):
    upstream = remote_mock()
    serve(remora, upstream.entry())
    remora.wait_for("mock")
    fail_with(upstream, f"no {PASSWORD} here")
    params = {
        "ref": {"type": "ref/prompt", "name": "hello"},
        "argument": {"name": "a", "value": PASSWORD},
    }
    with pytest.raises(RpcError, match="hunter2"):
        remora.http("/mcp/mock", key=key_of("ann")).request("completion/complete", params)
    assert "no *** here" in last_error(remora)


def test_log_arguments_unmasks_the_request_log_alone(remora):
    with Collector() as collector:
        remora.env |= {
            "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
            "OTEL_BSP_SCHEDULE_DELAY": "20",
        }
        serve(remora, mock(), arguments=True)
        with pytest.raises(RpcError):
            remora.http(key=key_of("ann")).call(
                "mock__reply", {"error": {"code": 1, "message": PASSWORD}}
            )
        span = eventually(lambda: [span for span in collector.spans if "reply" in span.name])[0]
    assert 'message: "***"' in span.text and "hunter2" not in span.text
    assert last_error(remora) == PASSWORD
    eventually(lambda: "error=***" in remora.log)
    assert "hunter2" not in remora.log
