"""Claude Code and Codex, from their own packages, each with a scripted model.

Each runs in a `Namespace`, and finds Remora by whatever is in its home folder.
"""

import subprocess

from scripted_model import ScriptedModel

from .paths import CLIENTS_BIN
from .waiting import PATIENCE

CLAUDE_CODE = "claude_agent_sdk/_bundled/claude"
CODEX = "codex_cli_bin/bin/codex"
CODEX_SETTINGS = """
model = "scripted"
model_provider = "scripted"
mcp_oauth_credentials_store = "file"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false

[model_providers.scripted]
name = "Scripted"
base_url = "{model}"
wire_api = "responses"
env_key = "MODEL_KEY"
"""


def packaged(path):
    [program] = CLIENTS_BIN.parent.glob(f"lib/*/site-packages/{path}")
    return program


class Agent:
    def __init__(self, namespace, home):
        self.namespace, self.home = namespace, home

    def ask(self, tool, arguments, env=None):
        """Has the model call the tool, and returns what it then says."""
        with ScriptedModel(tool, arguments) as model:
            command, own_env = self.command(model)
            return self._run(command, own_env | (env or {}))

    def help(self, *subcommand):
        return self._run([packaged(self.program), *subcommand, "--help"], {})

    def _run(self, command, env):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        with self.namespace.start(command, self.home, env, **pipes) as agent:
            try:
                agent.wait(2 * PATIENCE)
            finally:
                agent.stop()
        said = agent.stdout.read().decode().strip()
        assert agent.returncode == 0, said + agent.log[-4000:]
        return said


class ClaudeCode(Agent):
    name = "claude-code"
    program = CLAUDE_CODE

    def command(self, model):
        env = {
            "ANTHROPIC_BASE_URL": model.url.removesuffix("/v1"),
            "ANTHROPIC_API_KEY": "dummy",
            "ENABLE_TOOL_SEARCH": "false",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            # `-p` waits only a moment for its servers, which is too little on a loaded machine.
            "CLAUDE_CODE_MCP_STARTUP_WAIT_MS": PATIENCE * 1000,
        }
        return [packaged(CLAUDE_CODE), "-p", "go", "--allowedTools", "mcp__remora"], env


class Codex(Agent):
    name = "codex"
    program = CODEX

    def command(self, model):
        """Its own settings are options, so that the file has only what Remora wrote."""
        lines = CODEX_SETTINGS.format(model=model.url).strip().splitlines()
        table = lines.index("[model_providers.scripted]")
        settings = lines[: table - 1]
        settings += [f"model_providers.scripted.{line}" for line in lines[table + 1 :]]
        settings.append('mcp_servers.remora.default_tools_approval_mode = "approve"')
        # Over HTTP it waits one second, which a loaded machine may need for anything.
        settings.append(f"mcp_optional_startup_grace_ms = {PATIENCE * 1000}")
        options = [word for setting in settings for word in ("-c", setting)]
        command = [packaged(CODEX), "exec", "--skip-git-repo-check", *options, "Go."]
        return command, {"MODEL_KEY": "dummy"}
