"""Traces, as a collector receives them."""

import json
import socket
from pathlib import Path

import pytest

from collector import Collector
from harness import ERAS, MODERN, eventually
from harness.observing import OPS, entries
from harness.peers import RemoteMock, inspect, mock
from harness.users import key_of, user

TRACE, SPAN, OTHER_TRACE = "ab" * 16, "cd" * 8, "ef" * 16
PARENT = f"00-{TRACE}-{SPAN}-01"
PROMPTLY = {"OTEL_BSP_SCHEDULE_DELAY": "20"}


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


def serve(remora, collector, **config):
    config = {"servers": [mock()], "telemetry": {"otlp_endpoint": collector.url}} | config
    return remora.serve(config, env=PROMPTLY)


def call(client, name, meta=None, **options):
    result = client.start("tools/call", {"name": name, "_meta": meta or {}}, **options).result()
    return json.loads(result["content"][0]["text"])


def pair(collector, trace=TRACE):
    """The server span and the client span of a trace."""

    def both():
        spans = {span.kind: span for span in collector.spans if span.trace == trace}
        return len(spans) == 2 and (spans["SERVER"], spans["CLIENT"])

    return eventually(both)


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("carrier", ["meta", "header"])
def test_one_trace_runs_from_the_client_into_the_upstream(remora, collector, revision, carrier):
    serve(remora, collector, users=[OPS, user("ann")])
    client = remora.http(revision=revision, key=key_of("ann"))
    context = {"traceparent": PARENT, "tracestate": "vendor=1"}
    where = {"meta": context} if carrier == "meta" else {"headers": context}
    seen = call(client, "mock__inspect", id="call-1", **where)

    server, outgoing = pair(collector)
    assert (server.parent, outgoing.parent) == (SPAN, server.id)
    assert seen["meta"]["traceparent"] == f"00-{TRACE}-{outgoing.id}-01"
    assert seen["meta"]["tracestate"] == "vendor=1"
    assert (server.name, outgoing.name) == ("tools/call mock__inspect", "tools/call inspect")
    expected = {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": revision,
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "mock__inspect",
        "jsonrpc.request.id": "call-1",
        "network.transport": "tcp",
        "client.address": "127.0.0.1",
        "user.name": "ann",
    }
    assert {name: server.attributes.get(name) for name in expected} == expected
    assert ("mcp.session.id" in server.attributes) == (revision != MODERN)
    assert server.resource["service.name"] == "remora" and not server.failed
    assert [entry["name"] for entry in entries(remora, trace_id=TRACE)] == ["inspect"]


def test_a_backend_gets_the_trace_in_its_headers_and_the_http_context_is_a_link(remora, collector):
    with RemoteMock() as backend:
        client = serve(remora, collector, tools=[backend.tool("look")]).http()
        header = {"traceparent": f"00-{OTHER_TRACE}-{SPAN}-01"}
        seen = call(client, "look", {"traceparent": PARENT}, headers=header)
    server, outgoing = pair(collector)
    assert seen["traceparent"] == f"00-{TRACE}-{outgoing.id}-01"
    assert server.links == [OTHER_TRACE]


def test_a_call_with_no_usable_context_starts_a_trace(remora, collector):
    seen = call(serve(remora, collector).http(), "mock__inspect", {"traceparent": "nonsense"})
    server, _ = pair(collector, seen["meta"]["traceparent"].split("-")[1])
    assert server.parent == ""


def test_failures_are_marked_and_nothing_private_or_invented_is_in_a_name(remora, collector):
    client = serve(remora, collector).http()
    failed = {"content": [{"type": "text", "text": "private"}], "isError": True}
    client.call("mock__reply", {"result": failed})
    client.start_call("invented").wait()
    client.start("invented/method").wait()
    client.request("resources/read", {"uri": "mock://notes/a"})
    remora.daemon.stop()

    spans = [span for span in collector.spans if span.kind == "SERVER"]
    assert [(span.name, span.failed, span.attributes.get("error.type")) for span in spans] == [
        ("tools/call mock__reply", True, "tool_error"),
        ("tools/call", True, "-32602"),
        ("unknown", True, "-32601"),
        ("resources/read", False, None),
    ]
    assert spans[-1].attributes["mcp.resource.uri"] == "mock://notes/a"
    assert not any("private" in span.text for span in collector.spans)


def test_reconciles_and_starts_are_spans(remora, collector):
    broken = {"name": "broken", "type": "stdio", "command": ["/nowhere/program"]}
    serve(remora, collector, servers=[mock(), broken])

    def starts():
        return {
            (span.attributes["remora.server"], span.failed) for span in collector.named("start")
        }

    eventually(lambda: starts() == {("mock", False), ("broken", True)})
    before = len(eventually(lambda: collector.named("reconcile")))
    remora.reload({"telemetry": {"otlp_endpoint": collector.url}})
    eventually(lambda: len(collector.named("reconcile")) > before)


@pytest.mark.parametrize("way", ["daemon", "stdio", "call"])
def test_the_standard_variables_work_and_spans_are_flushed_on_exit(remora, collector, way):
    remora.write({"servers": [mock()]})
    remora.env |= {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=home",
        "OTEL_SERVICE_NAME": "gateway",
        "OTEL_RESOURCE_ATTRIBUTES": "site=attic",
        "OTEL_BSP_SCHEDULE_DELAY": "600000",
    }
    if way == "call":
        remora.run("call", "mock__echo")
    else:
        client = remora.stdio() if way == "stdio" else remora.serve().http()
        client.ask("mock__echo")
        assert not collector.spans
        (client.process if way == "stdio" else remora.daemon).stop()
    [span] = collector.named("tools/call mock__echo")
    assert span.attributes["network.transport"] == ("tcp" if way == "daemon" else "pipe")
    assert (span.resource["service.name"], span.resource["site"]) == ("gateway", "attic")
    path, headers = collector.requests[0]
    assert (path, headers["x-team"]) == ("/v1/traces", "home")


def test_the_ratio_decides_for_callers_who_have_not(remora, collector):
    telemetry = {"otlp_endpoint": collector.url, "sample_ratio": 0}
    client = serve(remora, collector, telemetry=telemetry).http()
    assert call(client, "mock__inspect")["meta"]["traceparent"].endswith("-00")
    call(client, "mock__inspect", {"traceparent": PARENT})
    remora.daemon.stop()
    assert [span.trace for span in collector.spans] == [TRACE, TRACE]


def threads(remora):
    return [path.read_text() for path in Path(f"/proc/{remora.daemon.pid}/task").glob("*/comm")]


def test_with_tracing_off_nothing_runs_and_a_reload_switches_it_on(remora, collector):
    client = remora.serve({"servers": [mock()]}, env=PROMPTLY).http()
    assert "traceparent" not in inspect(client, "mock__inspect")["meta"]
    assert call(client, "mock__inspect", {"traceparent": PARENT})["meta"]["traceparent"] == PARENT
    assert not any("OpenTelemetry" in name for name in threads(remora))

    remora.reload({"servers": [mock()], "telemetry": {"otlp_endpoint": collector.url}})
    call(client, "mock__inspect", {"traceparent": PARENT})
    pair(collector)
    assert any("OpenTelemetry" in name for name in threads(remora))


def test_a_collector_that_never_answers_holds_up_no_call_and_no_exit(remora):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        env = PROMPTLY | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600000", "OTEL_BSP_MAX_QUEUE_SIZE": "8"}
        remora.serve({"servers": [mock()], "telemetry": {"otlp_endpoint": endpoint}}, env=env)
        client = remora.http()
        with silent.accept()[0]:
            assert [client.ask("mock__echo", text="hi") for _ in range(50)] == ["hi"] * 50
            assert remora.daemon.stop() == 0


def test_one_users_spans_do_not_push_out_anothers(remora, collector):
    remora.env |= {"OTEL_BSP_MAX_QUEUE_SIZE": "32", "OTEL_EXPORTER_OTLP_TIMEOUT": "600000"}
    collector.is_open.clear()
    serve(remora, collector, users=[user("ann"), user("bob")])
    ann, bob = (remora.http(key=key_of(name)) for name in ("ann", "bob"))
    eventually(lambda: collector.requests)
    for _ in range(40):
        ann.ask("mock__echo")
    bob.ask("mock__count")
    collector.is_open.set()
    eventually(lambda: "spans are dropped" in remora.log)
    eventually(lambda: collector.named("tools/call mock__count"), timeout=20)
    assert len(collector.named("tools/call mock__echo")) < 40


def test_a_dead_collector_is_reported_once_and_without_its_password(remora, closed_port):
    endpoint = closed_port.url.replace("//", "//ann:hunter2hunter2@")
    config = {"servers": [mock()], "telemetry": {"otlp_endpoint": endpoint}}
    client = remora.serve(config, env=PROMPTLY).http()
    eventually(lambda: client.ask("mock__echo", text="hi") and "do not reach" in remora.log)
    client.ask("mock__echo")
    remora.daemon.stop()
    assert remora.log.count("do not reach") == 1 and "hunter2" not in remora.log


def test_a_redirect_is_a_failed_export_and_is_not_followed(remora, collector):
    collector.refusals.append(307)
    client = serve(remora, collector).http()
    eventually(lambda: "status code: 307" in remora.log)
    client.ask("mock__echo")
    eventually(lambda: "reach the collector again" in remora.log)
    assert {path for path, _ in collector.requests} == {"/v1/traces"}


def test_an_export_that_a_busy_collector_refuses_is_sent_again(remora, collector):
    collector.refusals.append(503)
    serve(remora, collector, servers=[])
    eventually(lambda: collector.named("reconcile"))
    assert not collector.refusals and "do not reach" not in remora.log


def test_an_export_gives_up_after_its_timeout(remora):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        env = PROMPTLY | {"OTEL_EXPORTER_OTLP_TIMEOUT": "100"}
        remora.serve({"telemetry": {"otlp_endpoint": endpoint}}, env=env)
        eventually(lambda: "do not reach" in remora.log, timeout=8)


@pytest.mark.parametrize(
    ("headers", "expected"), [("", "Basic YW5uOmFAYg=="), ("authorization=Token", "Token")]
)
def test_a_password_in_the_url_is_sent_unless_a_header_replaces_it(
    remora, collector, headers, expected
):
    endpoint = collector.url.replace("//", "//ann:a%40b@")
    env = PROMPTLY | {"OTEL_EXPORTER_OTLP_HEADERS": headers}
    remora.serve({"telemetry": {"otlp_endpoint": endpoint}}, env=env)
    [(_, sent), *_] = eventually(lambda: collector.requests)
    assert sent.get_all("Authorization") == [expected]
