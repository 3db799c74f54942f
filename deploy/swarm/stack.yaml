# Replicas of Remora that follow one Git repository. docs/replicas.md has the steps.
version: "3.8"

services:
  remora:
    image: ${REMORA_IMAGE:?name an image that every node can pull}
    init: true
    # A stack has no `group_add`, so the socket's group is the user's own.
    user: 10001:${DOCKER_GID:?give the group id of the Docker socket}
    stop_grace_period: 60s
    environment:
      REMORA_CONFIG: /etc/remora/current/${GIT_FILE:-remora.yaml}
      REMORA_AGE_KEY_FILE: /run/secrets/remora_age_key
    ports: ["8090:8090"]
    networks: [servers]
    volumes:
      - type: volume
        source: checkout
        target: /etc/remora
        read_only: true
        # Or the new volume would take its owner from this image, and git-sync could not write.
        volume: {nocopy: true}
      - state:/var/lib/remora
      - {type: tmpfs, target: /tmp}
      # On a manager, whoever can use this socket controls the whole swarm.
      - /var/run/docker.sock:/var/run/docker.sock
    secrets: [remora_age_key, remora_valkey_password]
    read_only: true
    cap_drop: [ALL]
    deploy:
      replicas: ${REPLICAS:-2}
      # Volumes are per node, and a state folder takes one daemon at a time.
      placement: {max_replicas_per_node: 1}
      update_config: {parallelism: 1, order: stop-first, failure_action: rollback}
      # Remora exits until the node's first checkout is there.
      restart_policy: {condition: any, delay: 5s}

  valkey:
    image: valkey/valkey:9.1.0-alpine
    user: valkey
    # Servers' containers are on this network too, hence the password.
    command:
      - sh
      - -c
      - >-
        exec valkey-server --requirepass "$$(cat /run/secrets/remora_valkey_password)"
        --appendonly yes --appendfsync always --save ""
        --maxmemory 1gb --maxmemory-policy noeviction
    networks: [servers]
    volumes:
      - valkey:/data
    secrets: [remora_valkey_password]
    read_only: true
    cap_drop: [ALL]
    deploy:
      # Its volume is on one node, and on another it would start empty.
      placement:
        constraints: [node.labels.remora.valkey == true]
      update_config: {order: stop-first}

  git-sync:
    image: registry.k8s.io/git-sync/git-sync:v4.7.1
    environment:
      GITSYNC_REPO: ${GIT_REPOSITORY:?give the URL of your configuration}
      GITSYNC_REF: ${GIT_REF:-HEAD}
      GITSYNC_LINK: current
      GITSYNC_PERIOD: 10s
      GITSYNC_MAX_FAILURES: "-1"
      GITSYNC_USERNAME: ${GIT_USERNAME:-git}
      GITSYNC_PASSWORD_FILE: /run/secrets/remora_git_token
    volumes:
      - checkout:/git
    secrets: [remora_git_token]
    cap_drop: [ALL]
    deploy:
      mode: global

networks:
  servers:
    driver: overlay
    # Remora starts servers as plain containers, which may only join a network like this.
    attachable: true

volumes:
  checkout:
  state:
  valkey:

secrets:
  remora_age_key: {external: true}
  remora_git_token: {external: true}
  remora_valkey_password: {external: true}
