"""Images of packages, by the real pip and npm, from registries of the test's own."""

import io
import json
import ssl
import subprocess
import tarfile
import zipfile

import pytest
import trustme
import yaml

from harness import eventually
from harness.docker import (
    LEGACY_PACKAGES,
    SHELL_SERVER,
    built_images,
    containers,
    derive,
    docker,
    remove_images,
    serving_files,
)
from harness.observing import OPS
from harness.users import key_of

PYTHON_SERVER = f"""
import os, importlib.metadata as installed
def main():
    found = [it for it in installed.distributions() if it.name.startswith("lib")]
    os.environ["VERSION"] = "+".join(sorted(f"{{it.name}}-{{it.version}}" for it in found))
    os.execvp("sh", ["sh", "-c", {SHELL_SERVER!r}])
"""
NODE_SERVER = (
    r"""#!/bin/sh
manifests=$(find /opt/server/node_modules -name package.json | xargs grep -h '"name": "lib')
VERSION=$(echo "$manifests" | cut -d '"' -f 4,8 | tr '"' - | sort | paste -s -d +)
"""
    + SHELL_SERVER
)


@pytest.fixture
def remora(box, remora):
    """Ordered so that Remora stops before its images are removed."""
    return remora


@pytest.fixture
def private_tls(remora):
    """A server's context, with a certificate from a CA that only Remora's variable names."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(remora.folder / "ca.pem")
    others = ["PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"]
    remora.env |= dict.fromkeys([*others, "NPM_CONFIG_CAFILE"], "")
    remora.env["SSL_CERT_FILE"] = str(remora.folder / "ca.pem")
    return tls


class PyPi:
    package, below_2 = "pypi:demo-server==1.2", "liba<2"

    def __init__(self, folder):
        self.folder = folder
        scripts = "[console_scripts]\nanother = os:abort\ndemo-mcp = demo:main"
        files = {"demo.py": PYTHON_SERVER, "demo_server-1.2.dist-info/entry_points.txt": scripts}
        self.publish("demo_server", "1.2", ["liba"], files)

    def publish(self, name, version, needs=(), files=()):
        info = f"{name}-{version}.dist-info"
        fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        fields += [f"Requires-Dist: {other}" for other in needs]
        with zipfile.ZipFile(self.folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            wheel.writestr(f"{info}/METADATA", "\n".join(fields))
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr(f"{info}/RECORD", "")
            for path in files:
                wheel.writestr(path, files[path])

    def make_base(self, name, url, request):
        subprocess.run(["cp", "-r", LEGACY_PACKAGES / "pip", self.folder], check=True)
        index = f"ENV PYTHONPATH=/offline PIP_NO_INDEX=1 PIP_FIND_LINKS={url}/"
        lines = [f"FROM {request.getfixturevalue('image')}", "COPY pip /offline/pip", index]
        (self.folder / "Dockerfile").write_text("\n".join(lines))
        docker("build", "--quiet", "--tag", name, self.folder)


class Npm:
    package, below_2 = "npm:@demo/server@1.2.0", "liba@<2"

    def __init__(self, folder):
        self.folder, self.releases = folder, {}

    def publish(self, name, version, needs=(), files=(), **fields):
        needs = dict((*need.split("@"), "*")[:2] for need in needs)
        manifest = {"name": name, "version": version, "dependencies": needs, **fields}
        tarball = f"{name.replace('/', '-')}-{version}.tgz"
        with tarfile.open(self.folder / tarball, "w:gz") as archive:
            for path, content in {"package.json": json.dumps(manifest), **dict(files)}.items():
                entry = tarfile.TarInfo(f"package/{path}")
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content.encode()))
        releases = self.releases.setdefault(name, {})
        releases[version] = manifest | {"dist": {"tarball": f"{self.url}/{tarball}"}}
        (self.folder / name).parent.mkdir(exist_ok=True)
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": releases}
        (self.folder / name).write_text(json.dumps(listing))

    def make_base(self, name, url, request):
        self.url = url
        program = {"bin": {"demo-mcp": "run.sh"}}
        self.publish("@demo/server", "1.2.0", ["liba"], {"run.sh": NODE_SERVER}, **program)
        settings = f"ENV npm_config_registry={url} npm_config_update_notifier=false"
        derive(name, request.getfixturevalue("node_image"), settings)


@pytest.fixture(params=[PyPi, Npm])
def registry(request, box, tmp_path, private_tls):
    """It has the server, which needs `liba` and tells which `lib…` are installed beside it."""
    folder = tmp_path / "registry"
    folder.mkdir()
    registry = request.param(folder)
    with serving_files(folder, private_tls) as url:
        registry.make_base(box, url, request)
        registry.publish("liba", "1.0.0")
        yield registry


def config(box, registry, **settings):
    source = {"package": registry.package, "base_image": box, "egress": []}
    server = {"name": box, "type": "stdio", **source, **settings}
    return {"servers": [server], "docker": {"network": "host"}}


def installed(remora, box):
    return remora.run("call", f"{box}__version").stdout.strip()


def test_a_package_is_installed_with_what_with_adds_and_allows(remora, box, registry):
    registry.publish("liba", "2.0.0")
    registry.publish("libb", "1.0.0")
    remora.serve(config(box, registry))
    assert eventually(lambda: remora.http().names()) == [f"{box}__version"]
    assert remora.http().ask(f"{box}__version") == "liba-2.0.0"
    [first] = built_images(box)

    remora.reload(config(box, registry, **{"with": [registry.below_2, "libb"]}))
    eventually(lambda: first not in built_images(box), timeout=120)
    assert remora.http().ask(f"{box}__version") == "liba-1.0.0+libb-1.0.0"


def test_a_locked_package_is_built_with_the_versions_of_the_lockfile(remora, box, registry):
    registry.publish("libb", "1.0.0")
    remora.write(config(box, registry, **{"with": ["libb"]}))
    remora.run("lock")
    lock = yaml.safe_load((remora.folder / "remora.lock").read_text())
    assert lock["version"] == 3
    assert lock["servers"][box]["versions"].items() >= {("liba", "1.0.0"), ("libb", "1.0.0")}
    assert built_images(box) == set()

    registry.publish("liba", "2.0.0")
    registry.publish("libb", "2.0.0")
    assert installed(remora, box) == "liba-1.0.0+libb-1.0.0"
    remora.run("lock", "--check")
    assert "versions.liba: 1.0.0 → 2.0.0" in remora.run("lock").stdout

    remora.write(config(box, registry))
    assert "no versions for this package" in remora.run("validate").stderr


@pytest.mark.parametrize("registry", [Npm], indirect=True)
def test_a_running_gateway_pins_the_versions_that_it_runs_and_restarts_them(remora, box, registry):
    remora.serve(config(box, registry) | {"users": [OPS]}).wait_for(box)
    registry.publish("liba", "2.0.0")
    before = {container["Id"] for container in containers(box)}
    remora.run("restart", box)
    eventually(lambda: before.isdisjoint(container["Id"] for container in containers(box)))
    remora.run("lock", "--url", remora.url, env={"REMORA_KEY": key_of("ops")})
    lock = yaml.safe_load((remora.folder / "remora.lock").read_text())
    assert lock["servers"][box]["versions"] == {"@demo/server": "1.2.0", "liba": "1.0.0"}


@pytest.mark.parametrize("registry", [Npm], indirect=True)
def test_npm_gets_two_locked_versions_of_one_package_back(remora, box, registry):
    registry.publish("liba", "2.0.0")
    registry.publish("libb", "1.0.0", ["liba@^1"])
    registry.publish("libos", "1.0.0", os=["aix"])
    registry.publish("libc", "1.0.0", optionalDependencies={"libos": "*"})
    remora.write(config(box, registry, **{"with": ["libb", "libc"]}))
    remora.run("lock")
    remove_images(f"remora-build/{box}")
    registry.publish("liba", "1.1.0")
    registry.publish("liba", "2.1.0")
    assert installed(remora, box) == "liba-1.0.0+liba-2.0.0+libb-1.0.0+libc-1.0.0"
