"""A greedy user and a hostile server do their worst, while a bystander makes small calls."""

import asyncio
import contextlib
import json
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from harness.hostile import SERVERS, send
from harness.users import key_of

from .bystander import time_small_calls
from .clients import Modern, rpc
from .scene import GREEDY, until
from .wire import Link, Refused, request

HEADERS = {"authorization": f"Bearer {key_of(GREEDY)}"}
PING = rpc("ping", {}, id=1)


def post(message, **headers):
    return request("POST", "/mcp", HEADERS | headers, message)


def call(name, arguments):
    return rpc("tools/call", {"name": name, "arguments": arguments}, id=1)


async def leave_open(port, data):
    """Sends `data` and reads nothing. If the gateway hangs up, it does so again."""
    while True:
        with contextlib.suppress(OSError), await Link.open(port) as link:
            link.writer.transport.pause_reading()
            await link.send(data)
            await link.writer.wait_closed()
        await asyncio.sleep(0.1)


async def repeat(port, data):
    """Sends `data` whenever the last has been answered or refused."""
    while True:
        with (
            contextlib.suppress(OSError, EOFError, Refused),
            await Link.open(port) as link,
        ):
            while True:
                await link.send(data)
                await link.skip_response()
        await asyncio.sleep(0.1)


def tactics(large, connections):
    """By name, what the greedy user does: the way, the bytes, and on how many connections."""

    def padded(size):
        return PING | {"params": {"padding": "x" * size}}

    def with_values(name):
        values = b'{"":0},' * (large // 7)
        body = json.dumps(call(name, {"labels": [None]})).encode().replace(b"null", values + b"0")
        return post(body)

    def of_each(what, size, count=1, servers=SERVERS):
        return [(repeat, post(send(server, what, size, count)), 2) for server in servers]

    def results(server, count):
        return post([send(server, "result", large, id=number) for number in range(count)])

    lists = [rpc("tools/list", {}, id=number) for number in range(100)]
    held = Modern(None, GREEDY).encode(call("http-modern__work", {"tag": "", "hold": True}))
    labels = call("stdio-modern__work", {"tag": "", "labels": ["label"] * 5000})
    return {
        "unfinished uploads": [(leave_open, post(padded(large // 4))[:-1], 70)],
        "large requests": [(repeat, post(padded(large)), 16)],
        "requests of many values": [
            (repeat, with_values(name), 4) for name in ("stdio-modern__work", "rest_work")
        ],
        "costly conditions": [(repeat, post(labels), 64)],
        "small requests": [(repeat, post(padded(50_000)), connections // 2)],
        "batches of lists": [(repeat, post(lists), 32), (leave_open, post(lists) * 100, 32)],
        "every connection": [(leave_open, request("GET", "/sse", HEADERS), connections)],
        "silent connections": [(leave_open, b"", connections)],
        "unread results": [(leave_open, results(name, 1), 4) for name in [*SERVERS, "rest"]],
        "batches of results": [(repeat, results(name, 20), 1) for name in ("json", "events")],
        "oversized results": of_each("result", 3 * large),
        "errors and values": of_each("error", large // 2) + of_each("values", large // 16),
        "logs": of_each("logs", 100, 20_000) + of_each("logs", large // 4, 4),
        "changed lists": of_each("changes", 0, 20_000),
        "junk": of_each("junk", large // 4, 4),
        "calls that never end": [(leave_open, held, connections)],
    }


async def besiege(scene, options, connections):
    """Returns the seconds that each of the bystander's calls took, by tactic."""
    waits, loop = {}, asyncio.get_running_loop()
    held_before = scene.memory_held()

    async def is_memory_free():
        return scene.memory_held() <= held_before + (1 << 20)

    # A process of its own, so that the time is the gateway's and not that of this event loop.
    with ProcessPoolExecutor(1, get_context("spawn")) as bystander:
        # This starts the bystander's own instances.
        await loop.run_in_executor(bystander, time_small_calls, scene.port, 0)
        for name, attacks in tactics(options.memory * 60_000, connections).items():
            tasks = [
                asyncio.create_task(way(scene.port, data))
                for way, data, count in attacks
                for _ in range(count)
            ]
            try:
                waits[name] = await loop.run_in_executor(
                    bystander, time_small_calls, scene.port, time.monotonic() + options.siege
                )
            except AssertionError as error:
                raise AssertionError(f"beside {name}: {error}") from error
            finally:
                for task in tasks:
                    task.cancel()
            ended = await asyncio.gather(*tasks, return_exceptions=True)
            assert all(isinstance(end, asyncio.CancelledError) for end in ended), ended
            await until(is_memory_free, f"the memory was free after {name}")
    return waits
