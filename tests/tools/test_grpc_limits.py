"""Protobuf that would be far larger in memory, or as JSON, than it is on the wire."""

import base64
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from harness.apis import answer, failure, tool
from harness.memory import MIB, growing_by_less_than

PROTO = """
syntax = "proto3";
import "google/protobuf/any.proto";
import "google/protobuf/field_mask.proto";
service Mirror { rpc Get(Request) returns (Node); }
message Request { bytes reply = 1; map<string, google.protobuf.FieldMask> masks = 2; }
message Node {
  repeated Node children = 1;
  repeated int32 numbers = 2;
  google.protobuf.Any any = 3;
  repeated Wide wide = 4;
}
message Wide { bool %s = 1; }
""" % ("w" * 400)


def field(number, content):
    length, left = b"", len(content)
    while left >= 0x80:
        length, left = length + bytes([left & 0x7F | 0x80]), left >> 7
    return bytes([number << 3 | 2]) + length + bytes([left]) + content


def in_any(node):
    return field(3, field(1, b"x/Node") + field(2, node))


class Mirror(grpc.GenericRpcHandler):
    """Answers with the request's first field. Its reflection answers with `files`."""

    files = b""

    def service(self, details):
        def reply(request, _):
            if "Reflection" in details.method:
                return field(4, self.files)
            length_end = next(at for at in range(1, 6) if request[at] < 0x80)
            return request[length_end + 1 :]

        return grpc.unary_unary_rpc_method_handler(reply)


@pytest.fixture
def mirror():
    mirror = Mirror()
    server = grpc.server(ThreadPoolExecutor(2), [mirror])
    mirror.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    yield mirror
    server.stop(0)


def serve(remora, mirror, **more):
    rpc = {"type": "grpc", "protocol": "grpc", "service": "Mirror", "method": "Get"}
    tools = [tool("get", address=f"http://{mirror.address}", **rpc, **more)]
    return remora.serve({"tools": tools, "limits": {"message_size": "4MiB"}}).http()


@pytest.fixture
def client(remora, mirror):
    return serve(remora, mirror, proto=[remora.write(PROTO, "mirror.proto")])


def replying(wire):
    return {"reply": base64.b64encode(wire).decode()}


def deep_in_any(depth):
    node = b""
    for _ in range(depth):
        node = in_any(node)
    return node


CHILDREN = field(1, field(1, b"")) * 200_000
REFUSED = {
    "messages": (CHILDREN, "more than 50000 messages"),
    "numbers": (field(2, bytes(2 * MIB)), "more than 500000 values"),
    "in_any": (in_any(CHILDREN), "more than 50000 messages"),
    "type_given_later": (
        field(3, field(2, CHILDREN)) + field(3, field(1, b"x/Node")),
        "more than 50000 messages",
    ),
    "deep": (deep_in_any(3000), "more than 100 levels"),
    "defaults": (field(4, b"") * 40_000, "limits.message_size"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_an_answer_past_a_limit_fails_with_that_limit(remora, client, case):
    wire, limit = REFUSED[case]
    with growing_by_less_than(remora, 50 * MIB):
        assert limit in failure(client, "get", **replying(wire))["error"]


def test_an_answer_within_the_limits_is_delivered(client):
    node = answer(client, "get", **replying(in_any(field(2, bytes(200_000)))))
    assert node["any"]["numbers"] == [0] * 200_000


def test_the_paths_of_a_field_mask_count_as_values(remora, client):
    with growing_by_less_than(remora, 40 * MIB):
        error = failure(client, "get", masks={"a": "a," * MIB})["error"]
    assert "more than 100000 values" in error


def described(package="", **message):
    method = {"name": "Get", "input_type": "SomeValue", "output_type": "SomeValue"}
    file = FileDescriptorProto(
        name="a.proto",
        package=package,
        message_type=[{"name": "SomeValue", **message}],
        service=[{"name": "Mirror", "method": [method]}],
    )
    return field(1, file.SerializeToString())


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        (field(1, field(4, b"") * 1_000_000), "more than 100000 messages"),
        (
            described("p" * 100_000, nested_type=[{"name": f"N{n}"} for n in range(2000)]),
            "512 bytes",
        ),
    ],
    ids=["messages", "names"],
)
def test_reflected_descriptors_are_bounded(remora, mirror, files, limit):
    mirror.files = files
    client = serve(remora, mirror)
    assert limit in failure(client, "get")["error"]


def test_a_reflected_wrapper_may_hold_itself(remora, mirror):
    itself = {"name": "value", "number": 1, "type": "TYPE_MESSAGE", "type_name": "SomeValue"}
    mirror.files = described("google.protobuf", field=[itself])
    rpc = {"type": "grpc", "protocol": "grpc", "service": "google.protobuf.Mirror", "method": "Get"}
    client = remora.serve(
        {"tools": [tool("get", address=f"http://{mirror.address}", **rpc)]}
    ).http()
    assert client.list()[0]["inputSchema"]["properties"]["value"]["type"] == "object"
