# Remora on one machine:  ./setup && docker compose up --detach
name: remora

services:
  remora:
    image: ${REMORA_IMAGE:-remora:local}
    build: ../..
    pull_policy: never
    restart: unless-stopped
    init: true
    # Longer than `limits.drain_timeout`, so that calls finish and servers are stopped.
    stop_grace_period: 60s
    ports:
      - ${REMORA_PUBLISH:-127.0.0.1:8090}:8090
    volumes:
      # The folder, because a mounted file goes stale when an editor replaces it.
      - ./config:/etc/remora:ro
      - state:/var/lib/remora
      # Whoever can use this socket is root on the host.
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
    group_add:
      - ${DOCKER_GID:?run ./setup first}
    secrets: [mcp_key, admin_key, metrics_key]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  state:

secrets:
  mcp_key:
    file: ./secrets/mcp_key
  admin_key:
    file: ./secrets/admin_key
  metrics_key:
    file: ./secrets/metrics_key
