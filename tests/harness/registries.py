"""Stand-ins on loopback for the MCP registry, PyPI and npm."""

import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from .paths import CLIENTS_BIN, WHEELS

OFFICIAL = "io.modelcontextprotocol.registry/official"


class Registries(ThreadingHTTPServer):
    """The MCP registry at /v0.1, an index of `tests/setup`'s wheels at /simple, and `files`."""

    page_size = 2

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.listings, self.files = [], {}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def env(self, folder):
        """For a machine that has uv and no container engine, and asks only these."""
        programs = folder / "bin"
        programs.mkdir()
        for name in ("uv", "uvx"):
            (programs / name).symlink_to(CLIENTS_BIN / name)
        return {
            "HOME": str(folder),
            "PATH": f"{programs}:{os.environ['PATH']}",
            "DOCKER_HOST": f"unix://{folder}/no-engine.sock",
            "REMORA_REGISTRY": self.url,
            "UV_DEFAULT_INDEX": f"{self.url}/simple",
            "NPM_CONFIG_REGISTRY": f"{self.url}/npm",
        }

    def publish(self, name, version="1.0.0", status="active", description="A server.", **fields):
        server = {"name": name, "version": version, "description": description, **fields}
        self.listings.append({"server": server, "_meta": {OFFICIAL: {"status": status}}})

    def answer(self, path, query):
        latest = {listing["server"]["name"]: listing for listing in self.listings}
        if path == "/v0.1/servers":
            listings = latest.values() if query.get("version") == "latest" else self.listings
            word = query.get("search", "").lower()
            found = [it for it in listings if word in it["server"]["name"].lower()]
            start = int(query.get("cursor", 0))
            end = start + self.page_size
            more = {"nextCursor": str(end)} if end < len(found) else {}
            return {"servers": found[start:end], "metadata": more}
        if match := re.fullmatch("/v0.1/servers/([^/]+)/versions/([^/]+)", path):
            name, version = map(unquote, match.groups())
            named = [it for it in self.listings if it["server"]["name"] == name]
            found = [it for it in named if version in ("latest", it["server"]["version"])]
            return found[-1] if found else None
        if match := re.fullmatch("/simple/([^/]+)/", path):
            start = match[1].replace("-", "_") + "-"
            names = [it.name for it in WHEELS.iterdir() if it.name.lower().startswith(start)]
            return "".join(f'<a href="/wheels/{it}">{it}</a>' for it in names).encode() or None
        if path.startswith("/wheels/"):
            return (WHEELS / unquote(path).rpartition("/")[2]).read_bytes()
        return self.files.get(unquote(path))

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        url = urlsplit(self.path)
        found = self.server.answer(url.path, dict(parse_qsl(url.query)))
        is_json = not isinstance(found, bytes)
        body = json.dumps(found).encode() if is_json else found
        self.send_response(404 if found is None else 200)
        self.send_header("Content-Type", "application/json" if is_json else "text/html")
        self.send_header("Content-Length", len(body))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass
