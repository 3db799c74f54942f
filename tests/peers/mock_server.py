"""An MCP server that does as it is told, faults included. It needs no package, so it starts fast.

mock_server.py OPTIONS_AS_JSON      serves stdio; mock_http.py serves the same over HTTP
"""

import itertools
import json
import os
import queue
import signal
import sys
import threading
import time

from mock_tools import TOOLS, Refusal, until_exists

MODERN = "2026-07-28"
META = "io.modelcontextprotocol/"
INFO = {"name": "mock", "version": "1"}
FILTERS = {
    "notifications/tools/list_changed": "toolsListChanged",
    "notifications/prompts/list_changed": "promptsListChanged",
    "notifications/resources/list_changed": "resourcesListChanged",
}


class Mock:
    """The protocol, on any transport. Each attribute is an option."""

    revision = "2025-11-25"
    # Names or whole definitions. A tool that mock_tools does not have behaves as `inspect`.
    tools = tuple(TOOLS)
    # What a client that declares MCP Apps is listed instead.
    tools_with_apps = None
    prompts = ("hello",)
    resources = ("mock://notes/a", "mock://notes/b")
    templates = ("mock://pages/{number}",)
    instructions = "Use with care."
    capabilities = {
        "completions": {},
        "logging": {},
        "prompts": {"listChanged": True},
        "resources": {"listChanged": True, "subscribe": True},
        "tools": {"listChanged": True},
    }
    # Whether modern results carry resultType, ttlMs and cacheScope, and subscription ids keep
    # their type, as they must.
    thorough = True
    page_size = None
    # Or "stuck" (one cursor for ever), "overlap", "endless" or "empty_cursor".
    paging = "well"
    # Whether each tools/list has a tool that none has had before.
    restless = False
    # A file without which tools/list is not answered.
    hold_tools = None
    # By a list's method: a file without which it is not answered, and a result to send in its
    # place. A result of null is an error.
    hold_lists = wrong_lists = {}
    ttl_ms = 60000
    # Whether a request with a cursor gets an error.
    fails_later_pages = False
    # URIs that cannot be subscribed to.
    unwatchable = ()
    # What a legacy server does with server/discover; also "silent" or "crash".
    probe = "error"
    # Whether `initialize` for another revision is refused, instead of answered with this one.
    insists = False
    # Files: one that gains a line for each event, and one without which nothing is answered.
    journal = hold = None
    # Whether to outlive SIGTERM and the end of stdin.
    stubborn = False
    # A file that a process on stdio makes, and whose presence ends any other.
    lock = None

    def __init__(self, **options):
        assert all(hasattr(self, name) for name in options), options
        vars(self).update(options)
        self.sessions, self.listeners, self.questions = {}, {}, {}
        self.ids = itertools.count(1)
        self.record("start")

    @property
    def modern(self):
        return self.revision == MODERN

    def record(self, event, **details):
        if self.journal:
            with open(self.journal, "ab", buffering=0) as file:
                line = json.dumps({"event": event, "pid": os.getpid(), **details})
                file.write(f"{line}\n".encode())

    def receive(self, raw, link):
        """Notes a message, in the order of arrival. Returns it if it needs an answer."""
        message = json.loads(raw)
        self.record(message.get("method", "response"), message=message, headers=link.headers)
        if "method" not in message:
            self.questions.pop(message["id"]).put(message)
        elif message["method"] == "notifications/cancelled":
            self.listeners.pop((link, message["params"]["requestId"]), None)
        elif "id" in message:
            return Request(self, message, raw, link)
        return None

    def broadcast(self, method, params):
        """Sends a notification that belongs to no call, to whoever asked for its kind."""
        note = {"jsonrpc": "2.0", "method": method, "params": params}
        for session in list(self.sessions.values()):
            if "uri" not in params or params["uri"] in session["subscriptions"]:
                session["link"].send(note)
        for (link, id), wanted in list(self.listeners.items()):
            if wanted.get(FILTERS.get(method)) or params.get("uri") in wanted.get(
                "resourceSubscriptions", []
            ):
                link.send(note | {"params": params | self.tag(id)})

    def tag(self, subscription):
        id = subscription if self.thorough else str(subscription)
        return {"_meta": {META + "subscriptionId": id}}


class Request:
    def __init__(self, server, message, raw, link):
        self.server, self.raw, self.link = server, raw, link
        self.id, self.method = message["id"], message["method"]
        self.params = message.get("params", {})
        self.meta = self.params.get("_meta", {})
        self.session = server.sessions.get(link.session)

    @property
    def capabilities(self):
        return (self.session or {}).get("capabilities", self.meta.get(META + "clientCapabilities"))

    def notify(self, method, params):
        self.link.send({"jsonrpc": "2.0", "method": method, "params": params})

    def ask(self, question):
        id = next(self.server.ids)
        answers = self.server.questions[id] = queue.Queue()
        self.link.send({"jsonrpc": "2.0", "id": id} | question)
        return answers.get()

    def answer(self):
        until_exists(self.server.hold)
        try:
            result = self.result()
        except Refusal as refusal:
            self.link.send({"jsonrpc": "2.0", "id": self.id, "error": refusal.error})
            return
        if isinstance(result, dict):
            if self.server.modern and self.server.thorough:
                result = {"resultType": "complete"} | result
                if self.method.endswith(("/list", "/read", "/discover")):
                    result |= {"ttlMs": self.server.ttl_ms, "cacheScope": "public"}
            result = json.dumps(result)
        if result:
            self.link.send(f'{{"jsonrpc":"2.0","id":{json.dumps(self.id)},"result":{result}}}')

    def result(self):
        server, params = self.server, self.params
        about = {"capabilities": server.capabilities, "instructions": server.instructions}
        if server.modern:
            if self.meta.get(META + "protocolVersion") != MODERN:
                versions = {"supported": [MODERN], "requested": params.get("protocolVersion", "")}
                raise Refusal(-32022, "Unsupported protocol version", versions)
        elif self.method == "server/discover" and server.probe != "error":
            return os._exit(1) if server.probe == "crash" else None
        elif self.method == "initialize":
            if self.session:
                raise Refusal(-32600, "Already initialized")
            if server.insists and params["protocolVersion"] != server.revision:
                raise Refusal(-32602, "Unsupported protocol version")
            server.sessions[self.link.open_session()] = {
                "capabilities": params["capabilities"],
                "link": self.link.standalone(),
                "subscriptions": set(),
            }
            return about | {"protocolVersion": server.revision, "serverInfo": INFO}
        elif not self.session:
            raise Refusal(-32601, "Method not found")

        until_exists(server.hold_lists.get(self.method))
        if server.fails_later_pages and "cursor" in self.params:
            raise Refusal(-32603, "The database is locked")
        if self.method in server.wrong_lists:
            if server.wrong_lists[self.method] is None:
                raise Refusal(-32603, "The database is locked")
            return server.wrong_lists[self.method]

        match self.method, server.modern:
            case "server/discover", True:
                meta = {META + "serverInfo": INFO}
                return about | {"supportedVersions": [MODERN], "_meta": meta}
            case "subscriptions/listen", True:
                return self.listen()
            case "ping" | "logging/setLevel", False:
                return {}
            case "resources/subscribe", False:
                self.check_watchable([params["uri"]])
                self.session["subscriptions"].add(params["uri"])
                return {}
            case "resources/unsubscribe", False:
                self.session["subscriptions"].discard(params["uri"])
                return {}
            case "tools/list", _:
                until_exists(server.hold_tools)
                tools = [*server.tools, f"new{self.id}"] if server.restless else server.tools
                if server.tools_with_apps and META + "ui" in self.capabilities.get(
                    "extensions", {}
                ):
                    tools = server.tools_with_apps
                return self.page("tools", tools, "name", inputSchema={"type": "object"})
            case "prompts/list", _:
                return self.page("prompts", server.prompts, "name")
            case "resources/list", _:
                return self.page("resources", server.resources, "uri", name="note")
            case "resources/templates/list", _:
                return self.page("resourceTemplates", server.templates, "uriTemplate", name="page")
            case "tools/call", _:
                if params["name"] not in TOOLS:
                    return TOOLS["inspect"](self)
                return TOOLS[params["name"]](self, **params.get("arguments", {}))
            case "prompts/get", _:
                return self.prompt()
            case "resources/read", _:
                return self.read()
            case "completion/complete", _:
                return {"completion": {"values": [params["ref"].get("name", "template")]}}
        raise Refusal(-32601, "Method not found")

    def check_watchable(self, uris):
        if any(uri in self.server.unwatchable for uri in uris):
            raise Refusal(-32603, "That cannot be watched")

    def listen(self):
        self.check_watchable(self.params["notifications"].get("resourceSubscriptions", []))
        wanted = self.server.listeners[self.link, self.id] = self.params["notifications"]
        self.notify(
            "notifications/subscriptions/acknowledged",
            {"notifications": wanted} | self.server.tag(self.id),
        )
        self.link.linger()

    def prompt(self):
        arguments = self.params.get("arguments", {})
        content = {"type": "text", "text": " ".join([self.params["name"], *arguments.values()])}
        if "ask" in arguments:
            asked = TOOLS["ask"](self, json.loads(arguments["ask"]))
            if "content" not in asked:
                return asked
            [content] = asked["content"]
        elif "content" in arguments:
            content = json.loads(arguments["content"])
        return {"messages": [{"role": "user", "content": content}]}

    def read(self):
        uri = self.params["uri"]
        if "missing" in uri:
            raise Refusal(-32602 if self.server.modern else -32002, "Not found", {"uri": uri})
        body = {"blob": "AAEC"} if uri.endswith(".bin") else {"text": f"contents of {uri}"}
        return {"contents": [{"uri": uri, "mimeType": "text/plain", **body}]}

    def page(self, field, entries, key, **rest):
        entries = [{key: entry, **rest} if isinstance(entry, str) else entry for entry in entries]
        size, paging = self.server.page_size, self.server.paging
        if not size:
            return {field: entries}
        cursor = self.params.get("cursor")
        start = 0 if cursor is None else int(cursor or size)
        page, end = {field: entries[start : start + size]}, start + size
        if paging == "endless" or end < len(entries):
            following = {"overlap": end - 1, "empty_cursor": end if start else ""}
            page["nextCursor"] = str(following.get(paging, end))
        elif paging == "stuck":
            page["nextCursor"] = str(start)
        return page


class Pipe:
    """The one link of a stdio server."""

    session, headers, closed = "stdio", {}, False
    writing = threading.Lock()

    def send(self, message):
        with self.writing:
            print(message if isinstance(message, str) else json.dumps(message), flush=True)

    def open_session(self):
        return self.session

    def standalone(self):
        return self

    def linger(self):
        pass


def main(kind=Mock):
    server, pipe = kind(**json.loads(sys.argv[1])), Pipe()
    if server.lock:
        os.close(os.open(server.lock, os.O_CREAT | os.O_EXCL))
    if server.stubborn:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    for line in sys.stdin:
        if request := server.receive(line, pipe):
            threading.Thread(target=request.answer, daemon=True).start()
    if server.stubborn:
        time.sleep(300)
    os._exit(0)


if __name__ == "__main__":
    main()
