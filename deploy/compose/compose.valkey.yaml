# Keeps the gateway's state in Valkey, which replicas can share. See docs/replicas.md.
#   docker compose -f compose.yaml -f compose.valkey.yaml up --detach
services:
  remora:
    environment:
      REMORA_VALKEY_URL: redis://:${VALKEY_PASSWORD:?run ./setup first}@valkey
    depends_on:
      valkey: {condition: service_healthy}

  valkey:
    image: valkey/valkey:9.1.0-alpine
    restart: unless-stopped
    user: valkey
    # Servers' containers are on this network too, hence the password.
    command: >-
      valkey-server --requirepass ${VALKEY_PASSWORD:?run ./setup first}
      --appendonly yes --appendfsync always --save ""
      --maxmemory 1gb --maxmemory-policy noeviction
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD:?run ./setup first}
    volumes:
      - valkey:/data
    healthcheck:
      test: [CMD-SHELL, valkey-cli ping | grep -q PONG]
      interval: 5s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  valkey:
