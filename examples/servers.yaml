# yaml-language-server: $schema=../schema/remora.schema.json
#
# MCP servers behind one address: a local process, a container and a remote URL.
transport: http

# A model gets this much of a longer result, and can ask for the rest.
limits: {result_size: 64KiB}

servers:
  - name: time
    type: stdio
    command: [uvx, mcp-server-time==2026.10.19]

  - name: fetch
    type: stdio
    package: pypi:mcp-server-fetch==2026.10.24
    idle_timeout: 10m

  - name: github
    type: remote
    url: https://api.githubcopilot.com/mcp/
    auth: {type: bearer, token_env: GITHUB_TOKEN}
    expose: ["*issue*", "get_*"]
