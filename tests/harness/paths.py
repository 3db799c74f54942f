"""Where the binary, the peers and other programs are."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PEERS = ROOT / "tests/peers"
BINARY = Path(os.environ.get("REMORA_BIN", ROOT / "target/debug/remora")).resolve()
SCHEMAS = Path(os.environ.get("REMORA_MCP_SCHEMAS", ROOT.parent / "shared/mcp-schema"))
# Whoever names a folder wants the checks, so its absence must not turn them off.
USES_SCHEMAS = "REMORA_MCP_SCHEMAS" in os.environ or SCHEMAS.is_dir()
CACHE = Path(os.environ.get("REMORA_TEST_CACHE", ROOT / "tests")).resolve()
LEGACY_BIN = CACHE / ".venv-legacy/bin"
CLIENTS_BIN = CACHE / ".venv-clients/bin"
WHEELS = CACHE / ".venv-wheels"
# The first release, which `tests/setup` builds from the repository's history.
FIRST_RELEASE = CACHE / "releases/19e4354/remora"


def program(name):
    """The path of an installed program. Skips the test if there is none."""
    search = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=search) or pytest.skip(f"{name} is not installed")
