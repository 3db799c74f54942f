# yaml-language-server: $schema=./schema/remora.schema.json
# Remora watches this file: a save applies at once, and a file with a fault changes nothing.

transport: http
listen: 127.0.0.1:8090

# A model gets this much of a longer result, and can ask for the rest.
limits: {result_size: 64KiB}

# A tool is one call of a REST, GraphQL or gRPC API. This one asks Remora itself.
tools:
  - name: gateway_health
    description: Say whether the gateway is up.
    output: json
    backend:
      type: rest
      url: http://127.0.0.1:8090/healthz

# A server is an MCP server to proxy: a process, a container or a URL. `remora add` writes one.
# servers:
#   - name: time
#     type: stdio
#     command: [uvx, mcp-server-time]

# With no users the gateway is open, to this machine alone. `remora user add` writes a user with
# a key. A user may use only what a rule allows, in a role or in their own `allow`; `allow: ["*"]`
# is everything.
# roles:
#   - name: reader
#     allow: [{match: "*", read_only: true}]
# users:
#   - name: me
#     roles: [reader]
#     keys: [{name: laptop, key: "${MY_KEY}"}]
