"""The processes of a benchmark. What is measured has one core; the rest share the other."""

import base64
import contextlib
import hashlib
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

MODERN, LEGACY = "2026-07-28", "2025-11-25"
META = "io.modelcontextprotocol/"
KEY = "key-of-the-benchmark-0123456789abcdef"
MEASURED, OTHER = (["taskset", "-c", str(core)] for core in sorted(os.sched_getaffinity(0))[:2])

CHECK = """
wrk.method, wrk.body = "POST", [==[%s]==]
good, bad = 0, 0
local threads = {}
function setup(thread) table.insert(threads, thread) end
function response(status, _, body)
  local is_right = status == 200 and body:find("pong", 1, true) and body:find('"id":7', 1, true)
  if is_right then good = good + 1 else bad = bad + 1 end
end
function done(summary, latency)
  local e, thread = summary.errors, threads[1]
  local lost = thread:get("bad") + e.connect + e.read + e.write + e.timeout
  print("RESULT", thread:get("good"), lost, summary.duration, latency:percentile(50))
end
"""

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
  access_log off; keepalive_requests 1000000000;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .;
  scgi_temp_path .;
  upstream behind { server 127.0.0.1:%d; keepalive 64; keepalive_requests 1000000000; }
  server {
    listen 127.0.0.1:%d;
    location / { proxy_pass http://behind; proxy_http_version 1.1; proxy_set_header Connection ""; }
  }
}
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(check, patience=60):
    deadline = time.monotonic() + patience
    while True:
        with contextlib.suppress(OSError):
            if value := check():
                return value
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.0005)


@dataclass
class Load:
    rate: float
    p50_us: float
    cpu_us: float
    calls: int


class Server(subprocess.Popen):
    def __init__(self, command, port, **options):
        self.port, self.bearer = port, KEY
        super().__init__([str(word) for word in command], stdout=subprocess.DEVNULL, **options)
        until(lambda: socket.create_connection(("127.0.0.1", port)).close() or True)

    def __exit__(self, *_):
        self.terminate()
        self.wait()

    def mib(self, field="VmRSS"):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024

    def descriptors(self):
        # Remora is not dumpable, so only root may list them. From Linux 6.2, the size counts them.
        folder = f"/proc/{self.pid}/fd"
        return os.stat(folder).st_size or len(os.listdir(folder))

    def cpu_seconds(self):
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(") ")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def http(self, method, path, body=None, headers=None):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, path, body, headers or {"Authorization": f"Bearer {KEY}"})
            response = connection.getresponse()
            return response, response.read()

    def status(self):
        return json.loads(self.http("GET", "/api/status")[1])

    def sign_in(self):
        """From here on its calls carry a token of its own OAuth server, in place of the key."""

        def post(path, **form):
            headers = {"Content-Type": "application/x-www-form-urlencoded"}
            return self.http("POST", path, urlencode(form), headers)

        client = json.dumps({"redirect_uris": ["http://127.0.0.1/"]})
        client_id = json.loads(self.http("POST", "/oauth/register", client)[1])["client_id"]
        verifier = "v" * 43
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())[:43]
        query = {"client_id": client_id, "response_type": "code", "code_challenge": challenge}
        page = f"/oauth/authorize?{urlencode(query)}&code_challenge_method=S256"
        proof = re.search(rb'name="proof" value="(.*?)"', post(page, key=KEY)[1])[1]
        location = post(page, proof=proof, decision="allow")[0].getheader("Location")
        form = {"code": re.search(r"code=(\w+)", location)[1], "code_verifier": verifier}
        _, tokens = post(
            "/oauth/token", grant_type="authorization_code", client_id=client_id, **form
        )
        self.bearer = json.loads(tokens)["access_token"]

    def request(self, method, params, era=MODERN, path="/mcp"):
        """The body and headers of a request, in a new session if its era has them."""
        headers = {
            "Authorization": f"Bearer {self.bearer}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "MCP-Protocol-Version": era,
        }

        def envelope(method, params):
            message = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
            return json.dumps(message, separators=",:")

        if era == MODERN:
            meta = {META + "protocolVersion": era, META + "clientCapabilities": {}}
            headers |= {"Mcp-Method": method, "Mcp-Name": params.get("name", "none")}
            return envelope(method, params | {"_meta": meta}), headers
        client = {"capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
        greeting = envelope("initialize", client | {"protocolVersion": era})
        if session := self.http("POST", path, greeting, headers)[0].getheader("Mcp-Session-Id"):
            headers["Mcp-Session-Id"] = session
        return envelope(method, params), headers

    def ask(self, method, params, path="/mcp"):
        return self.http("POST", path, *self.request(method, params))[1]

    def start_load(self, tool, era, seconds, connections=32):
        params = {"name": tool, "arguments": {"text": "ping"}}
        body, headers = self.request("tools/call", params, era)
        flags = [word for header in headers.items() for word in ("-H", ": ".join(header))]
        command = [*OTHER, "wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "10s"]
        script = Path(f"{self.port}-{tool}.lua")
        script.write_text(CHECK % body)
        command += [*flags, "-s", script, f"http://127.0.0.1:{self.port}/mcp"]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True), self.cpu_seconds()

    def finish_load(self, wrk, cpu_before):
        good, lost, micros, p50 = map(float, wrk.communicate()[0].split("RESULT")[1].split())
        assert good and not lost, f"{lost:.0f} of the replies were wrong or missing"
        return Load(good / micros * 1e6, p50, (self.cpu_seconds() - cpu_before) / good * 1e6, good)

    def load(self, *arguments, **options):
        return self.finish_load(*self.start_load(*arguments, **options))


class Rig:
    """Starts servers in the current folder."""

    def __init__(self, built, peers):
        """`built` is the folder of `remora`, and `peers` that of this folder's Rust programs."""
        self.built, self.peers = built.resolve(), peers.resolve()

    def stdio_upstream(self, tools=3):
        return [*OTHER, str(self.peers / "bench-upstream"), "stdio", str(tools)]

    def http_upstream(self, tools=3):
        port = free_port()
        return Server([*OTHER, self.peers / "bench-upstream", port, tools], port)

    def nginx(self, upstream):
        port, here = free_port(), Path.cwd()
        Path("nginx.conf").write_text(NGINX % (upstream.port, port))
        program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
        return Server([*MEASURED, program, "-p", here, "-c", here / "nginx.conf"], port)

    def valkey(self):
        """With the settings that deploy/ has."""
        port = free_port()
        options = ["--bind", "127.0.0.1", "--port", port, "--save", ""]
        durable = ["--appendonly", "yes", "--appendfsync", "always"]
        return Server([*OTHER, "valkey-server", *options, *durable], port)

    def bare_proxy(self, upstream):
        port = free_port()
        return Server([*MEASURED, self.peers / "bench-bare", port, upstream.port], port)

    def mcp_proxy(self):
        port, program = free_port(), Path(sys.executable).with_name("mcp-proxy")
        command = [*MEASURED, program, "--port", port, "--stateless", "--", *self.stdio_upstream()]
        return Server(command, port, stderr=subprocess.DEVNULL)

    def config(self, upstream, users=1):
        """One server of each kind, behind a key and rules."""

        def user(number):
            key = KEY if number == 0 else f"{KEY}-{number}"
            hashed = hashlib.sha256(key.encode()).hexdigest()
            keys = [{"name": "bench", "sha256": hashed, "scopes": ["mcp", "admin"]}]
            own = {"deny": [f"http/*_{number}"], "admin": True}
            return {"name": f"user{number}", "roles": ["caller"], "keys": keys, **own}

        url = f"http://127.0.0.1:{upstream.port}"
        backend = {"type": "rest", "url": f"{url}/api"}
        rest = {"name": "rest", "description": "Get it.", "backend": backend}
        allow = ["http/*", "stdio/*", "tools/*"]
        return {
            "log": {"level": "warn"},
            "tools": [rest | {"input": {"text": {"type": "string", "required": True}}}],
            "servers": [
                {"name": "http", "type": "remote", "url": f"{url}/mcp"},
                {"name": "stdio", "type": "stdio", "command": self.stdio_upstream()},
            ],
            "roles": [{"name": "caller", "allow": allow, "deny": ["*/delete_*"]}],
            "users": [user(number) for number in range(users)],
        }

    def remora(self, folder, config=None, cores=MEASURED):
        port, folder = free_port(), Path(folder)
        if config:
            save(folder / "remora.yaml", config)
        paths = ["--config", folder / "remora.yaml", "--state-dir", folder / "state"]
        listen = ["--listen", f"127.0.0.1:{port}"]
        return Server([*cores, self.built / "remora", *paths, "serve", *listen], port)


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".draft")
    draft.write_text(json.dumps(content))
    draft.replace(path)
