"""An MCP client that hides nothing: it keeps every message and checks each against its schema."""

import itertools
import json
import threading

from . import schemas
from .waiting import PATIENCE, eventually

LEGACY = ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"]
MODERN = "2026-07-28"
REVISIONS = [*LEGACY, MODERN]
# One revision of each era, and one way in on each of the daemon's transports.
ERAS = [LEGACY[-1], MODERN]
WAYS_IN = [("sse", LEGACY[0]), ("http", LEGACY[-1]), ("http", MODERN)]
META = "io.modelcontextprotocol/"
INFO = {"name": "harness", "version": "1"}
CAPABILITY_FOR = {
    "elicitation/create": "elicitation",
    "roots/list": "roots",
    "sampling/createMessage": "sampling",
}
ARGUMENTS_DENIED = "These arguments are not allowed by the access rules"


def text(result):
    """The text of a tool's result."""
    return "".join(block.get("text", "") for block in result["content"])


class RpcError(AssertionError):
    def __init__(self, error):
        super().__init__(error)
        self.code, self.message, self.data = error["code"], error["message"], error.get("data")


class Call:
    """A request in flight. Over HTTP it also has a `response`, and the `messages` that it held."""

    def __init__(self, client, message):
        self.client, self.id, self.method = client, message["id"], message["method"]
        self.reply = self.exchange = self.response = None
        self.messages = []
        self.done = threading.Event()

    def wait(self):
        """Waits until there is a reply or there can be none."""
        assert self.done.wait(PATIENCE), f"no reply to {self.method}"
        self.client.check()
        return self

    def result(self):
        self.wait()
        assert self.reply, f"{self.method} ended with no reply ({self.status})"
        if "error" in self.reply:
            raise RpcError(self.reply["error"])
        return self.reply["result"]

    def error(self):
        assert "error" in (self.wait().reply or {}), f"expected an error, not {self.reply}"
        return RpcError(self.reply["error"])

    def is_denied(self):
        """Whether a condition has denied its arguments."""
        reply = self.wait().reply
        if "error" in reply:
            return reply["error"]["message"] == ARGUMENTS_DENIED
        return bool(reply["result"].get("isError")) and ARGUMENTS_DENIED in text(reply["result"])

    @property
    def status(self):
        return self.wait().response and self.response.status

    def cancel(self):
        self.client.cancel(self)


class Client:
    """The part that all transports share.

    `answers` maps a method that a server may ask to a result, or to a function of its params;
    the matching capabilities are declared unless `capabilities` says otherwise.
    """

    def __init__(self, revision=MODERN, answers=None, capabilities=None):
        self.revision = revision
        self.answers = answers or {}
        self.capabilities = capabilities or {CAPABILITY_FOR[method]: {} for method in self.answers}
        self.received, self.raw, self.questions = [], [], []
        self.greeting = None
        self._faults, self._calls = [], {}
        self._ids = itertools.count(1)
        self._log_level = None

    @property
    def modern(self):
        return self.revision >= MODERN

    def shake_hands(self):
        if not self.modern:
            params = {
                "protocolVersion": self.revision,
                "capabilities": self.capabilities,
                "clientInfo": INFO,
            }
            self.greeting = self.request("initialize", params)
            assert self.greeting["protocolVersion"] == self.revision
            self.notify("notifications/initialized")
        return self

    def describe(self):
        """The server's capabilities and instructions, whichever the era."""
        return self.request("server/discover") if self.modern else self.greeting

    def envelope(self, method, params=None, id=None):
        """A request as this client would send it."""
        params = dict(params or {})
        if self.modern:
            meta = {
                META + "protocolVersion": self.revision,
                META + "clientCapabilities": self.capabilities,
                META + "clientInfo": INFO,
            }
            if self._log_level:
                meta[META + "logLevel"] = self._log_level
            params["_meta"] = meta | params.get("_meta", {})
        id = next(self._ids) if id is None else id
        return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}

    def submit(self, message, **options):
        """Sends a ready request, and does not wait."""
        call = self._calls[message["id"]] = Call(self, message)
        self.send(message, call, **options)
        return call

    def start(self, method, params=None, id=None, **options):
        return self.submit(self.envelope(method, params, id), **options)

    def start_call(self, name, arguments=None, progress=None, **options):
        params = {"name": name, "arguments": arguments or {}}
        if progress is not None:
            params["_meta"] = {"progressToken": progress}
        return self.start("tools/call", params, **options)

    def request(self, method, params=None):
        """The result, after any rounds of questions. Raises RpcError."""
        result = self.start(method, params).result()
        while result.get("resultType") == "input_required":
            result = self.start(method, params | self.responses(result)).result()
        return result

    def responses(self, interim):
        """What a retry adds to its params to answer an `input_required` result."""
        asked = interim.get("inputRequests", {})
        retry = {"inputResponses": {key: self._answer(ask) for key, ask in asked.items()}}
        if "requestState" in interim:
            retry["requestState"] = interim["requestState"]
        return retry

    def call(self, name, arguments=None, progress=None):
        params = {"name": name, "arguments": arguments or {}}
        if progress is not None:
            params["_meta"] = {"progressToken": progress}
        return self.request("tools/call", params)

    def ask(self, name, /, **arguments):
        """The text of a tool call that must succeed."""
        result = self.call(name, arguments)
        assert not result.get("isError"), result
        return text(result)

    def list(self, kind="tools"):
        """Every page of `tools`, `prompts`, `resources` or `resources/templates`."""
        field = "resourceTemplates" if "/" in kind else kind
        page = self.request(f"{kind}/list")
        entries = page[field]
        while "nextCursor" in page:
            page = self.request(f"{kind}/list", {"cursor": page["nextCursor"]})
            entries = entries + page[field]
        return entries

    def names(self, kind="tools"):
        return [entry["name"] for entry in self.list(kind)]

    def notify(self, method, params=None):
        self.send({"jsonrpc": "2.0", "method": method, "params": params or {}})

    def cancel(self, call):
        self.notify("notifications/cancelled", {"requestId": call.id})

    def set_log_level(self, level):
        if self.modern:
            self._log_level = level
        else:
            self.request("logging/setLevel", {"level": level})

    def listen(self, *uris):
        """Asks for list changes and updates to `uris`. Returns the stream, if it has its own."""
        if not self.modern:
            for uri in uris:
                self.request("resources/subscribe", {"uri": uri})
            return None
        wanted = {f"{kind}ListChanged": True for kind in ("tools", "prompts", "resources")}
        if uris:
            wanted["resourceSubscriptions"] = uris
        before = len(self.notes("subscriptions/acknowledged"))
        call = self.start("subscriptions/listen", {"notifications": wanted})
        eventually(lambda: len(self.notes("subscriptions/acknowledged")) > before or call.reply)
        assert not call.reply
        return call

    def notes(self, kind):
        """The params of each `notifications/{kind}` so far."""
        self.check()
        method = f"notifications/{kind}"
        return [note.get("params", {}) for note in self.received if note.get("method") == method]

    def check(self):
        assert not self._faults, "\n".join(self._faults)

    def _answer(self, question):
        self.questions.append(question)
        answer = self.answers[question["method"]]
        return answer(question.get("params", {})) if callable(answer) else answer

    def _reply_to(self, question):
        reply = {"jsonrpc": "2.0", "id": question["id"]}
        if question["method"] == "ping":
            self.send(reply | {"result": {}})
        elif question["method"] in self.answers:
            self.send(reply | {"result": self._answer(question)})
        else:
            self.questions.append(question)
            self.send(reply | {"error": {"code": -32601, "message": "Method not found"}})

    def _receive(self, raw, carrier=None):
        """Takes one message or batch. `carrier` is the call whose HTTP response held it."""
        self.raw.append(raw)
        try:
            parsed = json.loads(raw)
        except ValueError:
            self._faults.append(f"not JSON: {raw[:500]!r}")
            return
        for message in parsed if isinstance(parsed, list) else [parsed]:
            call = None if "method" in message else carrier or self._calls.get(message.get("id"))
            self._faults += schemas.faults(self.revision, message, call and call.method)
            self.received.append(message)
            if carrier:
                carrier.messages.append(message)
            if call:
                if "result" in message and message.get("id") != call.id:
                    self._faults.append(f"request {call.id!r} was answered with {raw[:500]}")
                call.reply = message
                call.done.set()
            elif "method" in message and "id" in message:
                threading.Thread(target=self._reply_to, args=[message], daemon=True).start()

    def _hang_up(self):
        for call in list(self._calls.values()):
            call.done.set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
        self.check()
