"""`remora add` where there is an engine."""

import pytest
import yaml

from harness.docker import SHELL_SERVER, derive


@pytest.fixture
def remora(box, remora):
    """Ordered so that Remora stops before its images are removed."""
    remora.write("servers: []\n")
    return remora


def test_an_image_is_started_and_its_tools_are_shown(remora, box, image):
    derive(f"{box}:1", image, 'ENTRYPOINT ["sh", "-c"]')
    done = remora.run("add", f"docker:{box}:1", "--name", box, "--", SHELL_SERVER)
    assert f"{box}__version" in done.stdout
    assert yaml.safe_load(remora.config.read_text())["servers"][0]["image"] == f"{box}:1"
