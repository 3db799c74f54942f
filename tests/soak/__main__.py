"""Soaks the gateway, on loopback. From tests/: python -m soak. REMORA_BIN names the binary.

It runs in rounds: load with upsets, overload, a siege, and then a rest in which memory and
descriptors are measured. The gateway has 4 GiB of address space.
The seed fixes what each client does; the scheduler decides how they interleave.
"""

import argparse
import asyncio
import collections
import contextlib
import resource
import sys
import tempfile
import time
from pathlib import Path
from random import Random

from . import overload
from .calls import TOOLS, Call, behave
from .clients import KINDS, Legacy, Modern
from .scene import USERS, Scene, until
from .siege import besiege

CLIENTS = 48
# In rounds.
SIEGE_INTERVAL = 3
MIB = 1 << 20


def headroom(options):
    """The connections that the gateway may have besides the idle streams."""
    return 400 + options.streams // 8


class Listeners:
    """The idle streams. Each must stay open, and hear when the list of tools changes."""

    def __init__(self, scene):
        self.scene, self.tasks, self.told = scene, [], set()

    async def open(self, count, group):
        for number in range(count):
            kind, user = KINDS[number % 3], USERS[number // 3 % 3]
            client = kind(self.scene.port, user)
            self.tasks.append(group.create_task(self.listen(number, client, await client.listen())))

    async def listen(self, number, client, events):
        with contextlib.closing(client):
            async for data in events:
                if b"tools/list_changed" in data:
                    self.told.add(number)
                else:
                    assert b"acknowledged" in data, f"an idle stream got {data[:300]}"
        raise AssertionError(f"idle stream {number} was ended")

    async def roll_call(self):
        async def all_are_told():
            return len(self.told) == len(self.tasks)

        self.told.clear()
        self.scene.rewrite("rest")
        await until(all_are_told, "every idle stream had heard of a change")


async def caller(scene, random, kind, pause, end):
    with scene.client(kind, random.choice(USERS)) as client:
        await client.greet()
        due = time.monotonic()
        while max(due := due + random.expovariate(1 / pause), time.monotonic()) < end:
            await asyncio.sleep(due - time.monotonic())
            await behave(scene.ledger, client, random)


async def slow_reader(scene, random, kind, copies, end):
    while time.monotonic() < end:
        with scene.client(kind) as client:
            await client.greet()
            call = Call(scene.ledger, client, random.choice(list(TOOLS)), copies=copies, steps=2)
            await call.make(read_pause=0.05)


async def stalled(scene, cut, copies, end):
    """Sends a request up to `cut`, and then neither sends nor reads."""
    with scene.client() as client:
        call = Call(scene.ledger, client, "http-modern", copies=copies)
        (await client.connect()).writer.write(client.encode(call.message)[:cut])
        await asyncio.sleep(end - time.monotonic())


async def upsets(scene, random, end):
    while time.monotonic() + (pause := random.uniform(0.2, 1.5)) < end:
        await asyncio.sleep(pause)
        if random.random() < 0.4:
            await scene.kill(random.choice(list(TOOLS)))
        else:
            scene.rewrite(random.choice([*TOOLS, None]))


async def load(scene, random, seconds, options):
    end, pause = time.monotonic() + seconds, CLIENTS / options.rate
    # A copy of a tag takes 8 bytes.
    copies = options.largest * MIB // 8
    async with asyncio.TaskGroup() as group:
        for number in range(CLIENTS):
            own = Random(random.random())
            group.create_task(caller(scene, own, KINDS[number % 3], pause, end))
        for kind in (Modern, Legacy):
            group.create_task(slow_reader(scene, Random(random.random()), kind, copies, end))
        for cut in (20, -20, None):
            group.create_task(stalled(scene, cut, copies, end))
        group.create_task(upsets(scene, Random(random.random()), end))


async def rest(scene, listeners, most_files):
    """Returns the gateway's memory and descriptors once nothing is going on."""
    await until(scene.is_at_rest, "the servers had no call left")
    await listeners.roll_call()
    # This empties the pools of connections, which would blur the count.
    await asyncio.gather(*(scene.kill(name) for name in scene.ports))

    async def has_few_files():
        return scene.daemon.open_files() <= most_files

    await until(has_few_files, f"the gateway had at most {most_files} descriptors")
    return scene.daemon.memory(), scene.daemon.open_files()


async def soak(scene, options):
    random, listeners, waits, rests = Random(options.seed), Listeners(scene), [], []
    sieges = collections.defaultdict(list)
    scene.ledger.upsets.update(TOOLS.keys())
    await asyncio.gather(*(scene.recovery(name) for name in TOOLS))
    most_files = scene.daemon.open_files() + options.streams + 16
    rounds = max(3, round(options.seconds / 60))
    async with asyncio.TaskGroup() as group:
        await listeners.open(options.streams, group)
        for number in range(rounds):
            await load(scene, random, options.seconds / rounds, options)
            waits.append(await overload.too_often(scene))
            waits.append(await overload.too_many_connections(scene, headroom(options)))
            waits.append(await overload.too_many_calls(scene))
            if options.siege and number % SIEGE_INTERVAL == 0:
                for name, seconds in (await besiege(scene, options, headroom(options))).items():
                    sieges[name] += seconds
            rests.append(await rest(scene, listeners, most_files))
            memory, files = rests[-1]
            print(f"round {number + 1}: {memory / MIB:.1f} MiB, {files} descriptors", flush=True)
        for task in listeners.tasks:
            task.cancel()
    return waits, sieges, [memory for memory, _ in rests]


def judge_sieges(sieges, most_seconds):
    p99 = {name: sorted(waits)[len(waits) * 99 // 100] for name, waits in sieges.items()}
    for name, waits in sieges.items():
        print(f"beside {name}: {len(waits)} calls, none failed, p99 {p99[name] * 1000:.0f} ms")
    slow = [name for name in p99 if p99[name] > most_seconds]
    assert not slow, f"a bystander's calls were slow beside {slow}"


def conclude(scene, options, waits, sieges, memory):
    ran, counts = scene.ledger.check(scene.journal), scene.ledger.counts
    print(
        f"calls: {counts['answered']} answered, {counts['failed']} failed with a killed server, "
        f"{counts['cancelled']} cancelled, {counts['vanished']} clients vanished\n"
        f"upsets: {counts['kills']} kills, {counts['rewrites']} rewrites, "
        f"beside {options.streams} idle streams\n"
        f"overload: {counts[429]} x 429, {counts[503]} x 503, "
        f"the slowest in {max(waits) * 1000:.0f} ms\n"
        f"no answer crossed or lost; {ran} calls ran, none twice"
    )
    assert "panicked at" not in scene.daemon.log
    peak = scene.daemon.peak_rss()
    print(f"RSS was at most {peak / MIB:.0f} MiB, with limits.memory at {options.memory} MiB")
    assert peak < 2 * options.memory * MIB + scene.memory_at_start
    judge_sieges(sieges, options.p99 / 1000)
    # The allocator gives memory back with a delay, so the last rounds' best is held against the
    # first rounds' worst.
    third = len(memory) // 3
    early, late = max(memory[: third + 1]), min(memory[-third:])
    assert late <= early * 1.1 + 32 * MIB, f"memory grew from {early} to {late} bytes"
    print(f"memory and descriptors are flat; seed {options.seed}")


def main():
    parser = argparse.ArgumentParser(prog="python -m soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="of load, in all rounds")
    parser.add_argument("--rate", type=float, default=300, help="calls a second")
    parser.add_argument("--streams", type=int, default=5000, help="that stay open and idle")
    parser.add_argument("--largest", type=int, default=8, help="MiB of a slow reader's result")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--memory", type=int, default=512, help="MiB of limits.memory")
    parser.add_argument("--siege", type=float, default=5, help="seconds of each tactic in a siege")
    parser.add_argument("--p99", type=float, default=100, help="ms that a bystander may wait")
    options = parser.parse_args()
    # The gateway inherits this, and takes half as many connections.
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * (options.streams + headroom(options)),) * 2)
    with tempfile.TemporaryDirectory() as folder, Scene(Path(folder), options.memory) as scene:
        scene.start()
        try:
            conclude(scene, options, *asyncio.run(soak(scene, options)))
        except Exception:
            print(scene.daemon.log[-4000:], file=sys.stderr)
            raise


if __name__ == "__main__":
    main()
