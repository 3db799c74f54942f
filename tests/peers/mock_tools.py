"""The mock server's tools. Each returns a result as a dict, or as JSON text to be sent as it is."""

import json
import os
import sys
import time

TOOLS = {}


class Refusal(Exception):
    def __init__(self, code, message, data=None):
        self.error = {"code": code, "message": message} | ({"data": data} if data else {})


def tool(function):
    TOOLS[function.__name__] = function
    return function


def said(value):
    text = value if isinstance(value, str) else json.dumps(value)
    return {"content": [{"type": "text", "text": text}]}


def until_exists(path, unless=lambda: False):
    while path and not os.path.exists(path) and not unless():
        time.sleep(0.01)


@tool
def echo(request, text="", times=1):
    return said(text * times)


@tool
def inspect(request, **_):
    """Says who was called, and with what."""
    return said(
        {
            "name": request.params["name"],
            "arguments": request.params.get("arguments"),
            "raw": request.raw,
            "meta": request.meta,
            "capabilities": request.capabilities,
            "headers": request.link.headers,
            "session": request.link.session,
            "pid": os.getpid(),
            "cwd": os.getcwd(),
            "env": {} if request.link.headers else dict(os.environ),
        }
    )


@tool
def reply(request, result=None, error=None, notes=()):
    """Sends the notifications and then the outcome that it is given."""
    for method, params in notes:
        request.notify(method, params)
    if error:
        raise Refusal(**error)
    return result or said("replied")


@tool
def count(request, steps=(1, 2, 3), text="counted"):
    if "progressToken" in request.meta:
        for step in steps:
            note = {"progressToken": request.meta["progressToken"], "progress": step}
            request.notify("notifications/progress", note | {"message": text})
    return said(text)


@tool
def wait(request, gate, text="released", then=None):
    """Reports progress and answers once the file `gate` exists, even if cancelled meanwhile."""
    with open(f"{gate}.reached", "a") as arrivals:
        arrivals.write(".")
    until_exists(gate, unless=lambda: request.link.closed)
    if request.link.closed:
        request.server.record("disconnect")
    return TOOLS[then["name"]](request, **then["arguments"]) if then else count(request, [1], text)


@tool
def ask(request, rounds, stateless=False):
    """Puts rounds of named questions in the way of its era, and returns all the answers."""
    if not request.server.modern:
        answers = {}
        for questions in rounds:
            count(request, [1 + len(answers)])
            for key, question in questions.items():
                response = request.ask(question)
                answers[key] = response.get("result", response)
        return said(answers)
    answers = json.loads(request.params.get("requestState", "{}"))
    answers |= request.params.get("inputResponses") or {}
    for questions in rounds:
        if not questions.keys() <= answers.keys():
            count(request, [1])
            state = {} if stateless else {"requestState": json.dumps(answers)}
            return {"resultType": "input_required", "inputRequests": questions} | state
    return said(answers)


@tool
def announce(request, method, params=None, repeat=1, until=None, **changes):
    """Changes the server's options, then sends a notification that belongs to no call.

    With `until`, it goes on sending until that file exists.
    """
    vars(request.server).update(changes)
    for _ in range(repeat):
        request.server.broadcast(f"notifications/{method}", params or {})
    while until and not os.path.exists(until):
        request.server.broadcast(f"notifications/{method}", params or {})
        time.sleep(0.002)
    return said("announced")


@tool
def shout(request, stdout=None, stderr="", times=1):
    if stdout is not None:
        request.link.send(stdout)
    print(f"{stderr}\n" * times, end="", file=sys.stderr, flush=True)
    return said("shouted")


@tool
def crash(request, status=3, stderr="giving up"):
    shout(request, stderr=stderr)
    os._exit(status)


@tool
def spawn(request):
    """Starts a grandchild that ignores SIGTERM and holds the server's pipes."""
    command = ["sh", "-c", "trap '' TERM; exec sleep 300"]
    return said(os.posix_spawnp("sh", command, os.environ))
