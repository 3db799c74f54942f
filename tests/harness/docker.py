"""The machine's Docker engine, images made from the machine's own files, and a proxy to cut."""

import contextlib
import functools
import json
import re
import socket
import subprocess
import sys
import sysconfig
import tarfile
import threading
import uuid
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from .paths import BINARY, LEGACY_BIN, PEERS, program

SOCKET = "/var/run/docker.sock"
PYTHON = Path(sys.executable).resolve()
[LEGACY_PACKAGES] = LEGACY_BIN.parent.glob("lib/python*/site-packages")
# A server that needs only a shell, so that its image is quick to push and pull.
SHELL_SERVER = r"""
while read -r line; do
  id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}' ;;
    *'"tools/list"'*) result='{"tools":[{"name":"version","inputSchema":{"type":"object"}}]}' ;;
    *'"tools/call"'*) result='{"content":[{"type":"text","text":"'$VERSION'"}]}' ;;
    *) result='{}' ;;
  esac
  [ -z "$id" ] || echo '{"jsonrpc":"2.0","id":'$id',"result":'$result'}'
done
"""


def docker(*arguments, check=True, **options):
    command = [program("docker"), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stderr
    return done.stdout.strip()


def need_engine():
    if not docker("version", "--format", "{{.Server.Version}}", check=False):
        pytest.skip("there is no Docker engine")


def unique(name):
    return f"{name}-{uuid.uuid4().hex[:8]}"


def containers(server):
    """What the engine knows of each container of the server with this name."""
    ids = docker("ps", "--all", "--quiet", "--filter", f"label=remora.server={server}").split()
    return json.loads(docker("inspect", *ids, check=False) or "[]") if ids else []


def volumes(server):
    """The names of the volumes that Remora provides for the server with this name."""
    return docker("volume", "ls", "--quiet", "--filter", f"label=remora.server={server}").split()


def built_images(server):
    """The ids of the images that have been built for the server with this name."""
    return set(docker("images", "--quiet", "--no-trunc", f"remora-build/{server}").split())


def libraries_of(*programs):
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return set(re.findall(r"(/\S+) \(0x", listed))


def import_image(name, files, trees=(), changes=()):
    """Makes an image of busybox, `files` (by their place in it) and whole `trees`."""
    busybox = program("busybox")
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    files = {"/bin/busybox": busybox} | {path: path for path in libraries_of(busybox)} | files
    unwanted = {"test", "site-packages", "idlelib", "tkinter", "ensurepip", "lib2to3", "docs"}

    def lean(entry):
        name = Path(entry.name).name
        return None if name in unwanted or ".opt-" in name or name.endswith(".a") else entry

    changes = [word for change in changes for word in ("--change", change)]
    command = [program("docker"), "import", *changes, "-", name]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as importing,
        tarfile.open(fileobj=importing.stdin, mode="w|", dereference=True) as archive,
    ):
        for place, path in files.items():
            archive.add(path, place)
        for tree in trees:
            archive.add(tree, filter=lean)
        for applet in set(applets) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(link)
        for folder in ("tmp", "usr/local/bin"):
            entry = tarfile.TarInfo(folder)
            entry.type, entry.mode = tarfile.DIRTYPE, 0o1777
            archive.addfile(entry)
    assert importing.returncode == 0
    return name


def python_image(name):
    """This Python, the mock servers under /peers, and what Remora's binary needs to run."""
    stdlib = Path(sysconfig.get_path("stdlib", vars={"installed_base": sys.base_prefix}))
    needed = libraries_of(
        PYTHON, BINARY, *stdlib.glob("lib-dynload/*.so"), *LEGACY_PACKAGES.glob("**/*.so")
    )
    files = {path: path for path in needed} | {f"{sys.base_prefix}/bin/python3": PYTHON}
    files |= {f"/peers/{peer.name}": peer for peer in PEERS.glob("*.py")}
    path = f"ENV PATH={sys.base_prefix}/bin:/usr/local/bin:/bin"
    return import_image(name, files, [stdlib], [path])


def node_image(name):
    node, npm = (Path(program(it)).resolve() for it in ("node", "npm"))
    files = {path: path for path in libraries_of(node)} | {"/bin/node": node}
    files["/usr/bin/env"] = program("busybox")
    import_image(name, files, [npm.parents[1]], ["ENV PATH=/bin:/usr/local/bin"])
    return derive(name, name, f"RUN ln -s {npm} /bin/npm")


def derive(name, base, *lines):
    docker("build", "--quiet", "--tag", name, "-", input="\n".join([f"FROM {base}", *lines]))
    return name


def remove_images(*patterns):
    for pattern in patterns:
        for name in docker("images", "--format", "{{.Repository}}:{{.Tag}}", pattern).split():
            docker("rmi", "--force", name, check=False)


@contextlib.contextmanager
def serving_files(folder, tls=None):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    handler = functools.partial(Quiet, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as files:
        if tls:
            files.socket = tls.wrap_socket(files.socket, server_side=True)
        threading.Thread(target=files.serve_forever, args=[0.02], daemon=True).start()
        yield f"http{'s' if tls else ''}://127.0.0.1:{files.server_port}"
        files.shutdown()


class Relay:
    """Passes connections on to `target`, until it is cut or while it is held."""

    # Pairs of bytes of one length: the first is passed on as the second.
    replacements = ()

    def __init__(self, listener, target):
        self.listener, self.target = listener, target
        self.is_cut, self.flowing, self.links = False, threading.Event(), []
        self.passed = bytearray()
        self.flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    @classmethod
    def to_engine(cls, path=None):
        """On a socket at `path`, or else on a port."""
        family = socket.AF_UNIX if path else socket.AF_INET
        relay = cls(socket.create_server(path or ("127.0.0.1", 0), family=family), SOCKET)
        relay.host = f"unix://{path}" if path else f"tcp://127.0.0.1:{relay.port}"
        return relay

    @property
    def port(self):
        return self.listener.getsockname()[1]

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self.listener.accept()[0]:
                if self.is_cut:
                    near.close()
                    continue
                far = socket.socket(socket.AF_UNIX if self.target == SOCKET else socket.AF_INET)
                if far.connect_ex(self.target) != 0:
                    near.close()
                    far.close()
                    continue
                self.links += [near, far]
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self.flowing.wait()
                for old, new in self.replacements:
                    data = data.replace(old, new)
                self.passed += data
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        self.is_cut = True
        while self.links:
            with contextlib.suppress(OSError), self.links.pop() as link:
                link.shutdown(socket.SHUT_RDWR)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.flowing.set()
        self.cut()
        self.listener.close()
