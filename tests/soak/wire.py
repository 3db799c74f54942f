"""HTTP/1.1 by hand, so that a client can be cheap, slow or rude."""

import asyncio
import json
import socket
import struct


class Refused(Exception):
    """The gateway said 429 or 503."""

    def __init__(self, status):
        self.status = status


class Link:
    """One connection to the gateway."""

    @classmethod
    async def open(cls, port):
        self = cls()
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", port)
        # How long to pause between two pieces, for a slow reader.
        self.pause = 0
        return self

    def close(self):
        """With a reset, which leaves no port waiting."""
        if not self.writer.is_closing():
            linger = struct.pack("ii", 1, 0)
            ours = self.writer.get_extra_info("socket")
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            self.writer.transport.abort()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    async def send(self, data):
        """In pieces, so that the event loop keeps no copy of a large request."""
        for start in range(0, len(data), 1 << 18):
            self.writer.write(data[start : start + (1 << 18)])
            await self.writer.drain()

    async def skip_response(self):
        await self.head()
        if "content-length" in self.headers:
            await self.skip(int(self.headers["content-length"]))
            return
        while size := int(await self.reader.readuntil(b"\r\n"), 16):
            await self.skip(size + 2)
        await self.skip(2)

    async def skip(self, size):
        while size:
            size -= len(await self.reader.readexactly(min(size, 1 << 16)))

    async def head(self):
        first, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
        self.status = int(first.split()[1])
        fields = (line.split(": ", 1) for line in lines)
        self.headers = {name.lower(): value for name, value in fields}
        if self.status in (429, 503):
            assert int(self.headers["retry-after"]) > 0, self.headers
            raise Refused(self.status)
        assert self.status in (200, 202), f"HTTP {self.status}: {await self.body()}"

    async def read(self, size):
        pieces = []
        while self.pause and size > 1 << 16:
            pieces.append(await self.reader.readexactly(1 << 16))
            size -= 1 << 16
            await asyncio.sleep(self.pause)
        return b"".join([*pieces, await self.reader.readexactly(size)])

    async def body(self):
        return await self.read(int(self.headers["content-length"]))

    async def events(self):
        """The data of each event."""
        unread = b""
        while size := int(await self.reader.readuntil(b"\r\n"), 16):
            *events, unread = (unread + (await self.read(size + 2))[:-2]).split(b"\n\n")
            for event in events:
                if data := event.partition(b"data: ")[2]:
                    yield data
        await self.reader.readexactly(2)

    async def messages(self):
        """Those of the next response, whether it is plain or a stream."""
        await self.head()
        if "content-length" not in self.headers:
            async for data in self.events():
                yield json.loads(data)
        elif body := await self.body():
            yield json.loads(body)

    async def exchange(self, request):
        self.writer.write(request)
        return [message async for message in self.messages()]


def request(method, path, headers, message=None):
    body = json.dumps(message).encode() if isinstance(message, dict | list) else message or b""
    headers = {
        "host": "127.0.0.1",
        "accept": "application/json, text/event-stream",
        "content-type": "application/json",
        "content-length": len(body),
        **headers,
    }
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + body
