import contextlib

import pytest

from harness import REVISIONS, Remora, docker, schemas
from harness.apis import Certificates, api
from harness.browser import Tabs, chromium
from harness.fleet import Fleet
from harness.gitea import Gitea
from harness.namespace import Namespace
from harness.paths import USES_SCHEMAS
from harness.peers import Gate, Journal, RemoteMock, sdk_service
from harness.process import ClosedPort
from harness.registries import Registries
from harness.tasks import Job, RemoteTaskMock
from harness.valkey import Valkey


def pytest_configure():
    """Stops the run if messages are to be checked and a revision has no schema."""
    missing = [str(path) for path in map(schemas.path_of, REVISIONS) if not path.is_file()]
    if USES_SCHEMAS and missing:
        raise pytest.UsageError(f"MCP schemas are missing: {', '.join(missing)}")


@pytest.fixture
def remora(tmp_path_factory):
    """Remora in an empty folder, not yet started."""
    with Remora(tmp_path_factory.mktemp("remora")) as instance:
        yield instance


@pytest.fixture(scope="module")
def module_remora(tmp_path_factory):
    """The same, for the tests of one file to share."""
    with Remora(tmp_path_factory.mktemp("remora")) as instance:
        yield instance


@pytest.fixture
def gateway(served):
    """The daemon of a file's own `served` fixture, with this test's clients closed afterwards."""
    yield served
    served.close_clients()


@pytest.fixture
def namespace(remora, tmp_path_factory, monkeypatch):
    """A network of loopback alone, which `remora` and the test's own sockets are moved into."""
    with Namespace(tmp_path_factory.mktemp("namespace")) as namespace:
        namespace.take_sockets(monkeypatch)
        remora.launcher = namespace.launcher
        yield namespace


@pytest.fixture
def gate(tmp_path, remora):
    gate = Gate(tmp_path / "gate")
    yield gate
    # Opened before `remora` is stopped, which would wait for the calls that it holds.
    gate.open()


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path / "journal")


@pytest.fixture
def closed_port():
    with ClosedPort() as port:
        yield port


@pytest.fixture
def remote_mock():
    """Starts mock servers on HTTP."""
    with contextlib.ExitStack() as started:
        yield lambda **options: started.enter_context(RemoteMock(**options))


@pytest.fixture
def registries(remora, tmp_path_factory):
    """The MCP registry, PyPI and npm on loopback, for a `remora` that has uv and no engine."""
    with Registries() as registries:
        remora.env |= registries.env(tmp_path_factory.mktemp("home"))
        yield registries


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path / "job")


@pytest.fixture
def remote_tasks():
    """The mock with the extension Tasks, on HTTP."""
    with RemoteTaskMock() as server:
        yield server


@pytest.fixture(scope="module")
def sdk_urls():
    """The address of each SDK's server on HTTP. Tests add tools, so each file has its own."""
    with contextlib.ExitStack() as started:
        yield {sdk: started.enter_context(sdk_service(sdk)).url for sdk in ("sdk1", "sdk2", "rmcp")}


@pytest.fixture(scope="session")
def rest_url():
    with api("rest") as server:
        yield server.url


@pytest.fixture(scope="session")
def gitea(tmp_path_factory):
    """A real Gitea. Tests share it, so each makes a repository of its own."""
    with Gitea(tmp_path_factory.mktemp("gitea")) as server:
        yield server


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def image():
    """An image with Python and the mock servers."""
    docker.need_engine()
    name = docker.python_image(docker.unique("remora-test"))
    yield name
    docker.remove_images(name)


@pytest.fixture(scope="session")
def node_image():
    """An image with Node and npm."""
    docker.need_engine()
    name = docker.node_image(docker.unique("remora-test"))
    yield name
    docker.remove_images(name)


@pytest.fixture
def box(image):
    """A server name that no other test has. What is made under it is removed afterwards."""
    name = docker.unique("box")
    yield name
    for container in docker.containers(name):
        docker.docker("rm", "--force", container["Id"], check=False)
    for volume in docker.volumes(name):
        docker.docker("volume", "rm", volume, check=False)
    docker.remove_images(name, f"remora-build/{name}", f"*/{name}")


@pytest.fixture
def provider():
    """The Python SDK's authorization server, with an MCP server that it protects."""
    # Importing the SDK takes a second, which other tests need not wait for.
    from oauth_server import OAuthServer

    with OAuthServer() as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser):
    with Tabs(browser) as tabs:
        yield tabs


@pytest.fixture
def valkey(tmp_path_factory):
    with Valkey(tmp_path_factory.mktemp("valkey")) as server:
        yield server


@pytest.fixture
def fleet(tmp_path_factory, valkey):
    """Replicas on `valkey`, not yet started."""
    with Fleet(tmp_path_factory, valkey) as fleet:
        yield fleet
