"""Too much of each thing. Each is refused while the load is still on, not queued behind it,
and only for the user who asks too much.
"""

import contextlib
import time

from .calls import Call
from .clients import Legacy
from .scene import BYSTANDER, GREEDY, until
from .wire import Link, Refused

# Far past the gateway's capacity, so reaching it means that there is none.
TOO_MANY_CALLS = 40_000


async def refusal(scene, client, status):
    """How many seconds it took to be refused with `status`."""
    for _ in range(20):
        began = time.monotonic()
        if await Call(scene.ledger, client, "rest").make() == status:
            return time.monotonic() - began
    raise AssertionError(f"no call was refused with {status}")


async def too_often(scene):
    with scene.client(user="guest") as client:
        return await refusal(scene, client, 429)


async def too_many_connections(scene, count):
    with contextlib.ExitStack() as crowd:
        for _ in range(count):
            with contextlib.suppress(Refused):
                await crowd.enter_context(scene.client(user=GREEDY)).listen()
        with scene.client(user=GREEDY) as client:
            wait = await refusal(scene, client, 503)
        assert await is_served(scene, BYSTANDER)
    await served_again(scene)
    return wait


async def too_many_calls(scene):
    """Batches of calls that never end, until there is no room for one more."""
    with (
        scene.client(Legacy, GREEDY) as hoarder,
        contextlib.ExitStack() as links,
    ):
        await hoarder.greet()
        size, held = 100, 0
        while size:
            calls = [
                Call(scene.ledger, hoarder, "stdio-legacy", hold=True) for _ in range(size - 1)
            ]
            # Its progress says that the batch is in.
            calls.append(Call(scene.ledger, hoarder, "stdio-legacy", hold=True, steps=1))
            link = links.enter_context(await Link.open(scene.port))
            began = time.monotonic()
            link.writer.write(hoarder.encode([call.message for call in calls]))
            try:
                await link.head()
                held += size
            except Refused:
                scene.ledger.refused.update(call.tag for call in calls)
                size, wait = size // 10, time.monotonic() - began
            assert held < TOO_MANY_CALLS, f"{held} calls at once, and none was refused"
        assert await is_served(scene, BYSTANDER)
        hoarder.hang_up()
        await hoarder.end_session()
    await served_again(scene)
    return wait


async def is_served(scene, user):
    with scene.client(user=user) as client:
        return await Call(scene.ledger, client, "rest").make() == "answered"


async def served_again(scene):
    await until(lambda: is_served(scene, GREEDY), "the overload had passed")
