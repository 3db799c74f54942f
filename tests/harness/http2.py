"""One HTTP/2 connection, on the `h2` package, whose streams and windows a test controls."""

import contextlib
import json
import socket
from dataclasses import dataclass, field

from h2 import events
from h2.config import H2Configuration
from h2.connection import ConnectionInputs, ConnectionState, H2Connection
from h2.settings import SettingCodes

from .tls import trusting
from .waiting import PATIENCE


@dataclass
class Stream:
    id: int
    headers: dict = field(default_factory=dict)
    body: bytearray = field(default_factory=bytearray)
    is_over: bool = False
    reset: int | None = None

    @property
    def status(self):
        return int(self.headers.get(":status", 0))

    def json(self):
        return json.loads(self.body)


class Http2:
    """It reads only inside `until`. With `window`, no stream's window is ever opened further."""

    def __init__(self, port, window=None):
        self.authority, self._is_reading = f"127.0.0.1:{port}", window is None
        plain = socket.create_connection(("127.0.0.1", port), PATIENCE)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = trusting("h2").wrap_socket(plain, server_hostname="127.0.0.1")
        assert self.socket.selected_alpn_protocol() == "h2"
        config = H2Configuration(header_encoding="utf-8", validate_outbound_headers=False)
        self.h2 = H2Connection(config)
        # As it comes, `h2` takes no frame after GOAWAY.
        machine = self.h2.state_machine
        goaway = (ConnectionState.CLIENT_OPEN, ConnectionInputs.RECV_GOAWAY)
        machine._transitions = machine._transitions | {goaway: (None, ConnectionState.CLIENT_OPEN)}
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(1 << 30)
        if window is not None:
            self.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: window})
        self.streams, self.is_closed, self.has_goaway = {}, False, False
        self.flush()

    def flush(self):
        # The gateway may have hung up already.
        with contextlib.suppress(OSError):
            self.socket.sendall(self.h2.data_to_send())

    def start(self, method, path, body=None, key=None, headers=(), authority=None, end=True):
        """Sends a request, of which a dict is the JSON. `headers` is a list of pairs."""
        stream = Stream(self.h2.get_next_available_stream_id())
        self.streams[stream.id] = stream
        head = [(":method", method), (":scheme", "https"), (":path", path)]
        head += [(":authority", authority or self.authority), *headers]
        if key:
            head.append(("authorization", f"Bearer {key}"))
        self.h2.send_headers(stream.id, head, end_stream=end and body is None)
        if body is not None:
            self.h2.send_data(stream.id, json.dumps(body).encode(), end_stream=end)
        self.flush()
        return stream

    def fetch(self, *request, **options):
        return self.finish(self.start(*request, **options))

    def open(self, *request, **options):
        """Returns once the response has begun."""
        stream = self.start(*request, **options)
        self.until(lambda: stream.headers or stream.is_over)
        return stream

    def finish(self, stream):
        self.until(lambda: stream.is_over)
        return stream

    def cancel(self, stream):
        self.h2.reset_stream(stream.id, error_code=8)
        self.flush()

    def until(self, condition):
        while not condition():
            assert not self.is_closed, "the connection was closed"
            try:
                data = self.socket.recv(1 << 16)
            except ConnectionError:
                data = b""
            self.is_closed = not data
            for event in self.h2.receive_data(data):
                self._note(event)
            self.flush()

    def _note(self, event):
        stream = self.streams.get(getattr(event, "stream_id", None))
        match event:
            case events.ResponseReceived():
                stream.headers = dict(event.headers)
            case events.DataReceived():
                stream.body += event.data
                if self._is_reading:
                    self.h2.acknowledge_received_data(event.flow_controlled_length, stream.id)
            case events.StreamEnded():
                stream.is_over = True
            case events.StreamReset():
                stream.is_over, stream.reset = True, event.error_code
            case events.ConnectionTerminated():
                self.has_goaway = True

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()
