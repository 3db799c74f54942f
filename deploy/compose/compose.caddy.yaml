# Adds HTTPS, with a certificate that Caddy gets and renews. With REMORA_DOMAIN in .env:
#   docker compose -f compose.yaml -f compose.caddy.yaml up --detach
services:
  remora:
    ports: !reset []
    # config/remora.yaml reads these.
    environment:
      REMORA_PUBLIC_URL: https://${REMORA_DOMAIN:?put the name of this machine in .env}
      REMORA_TRUSTED_PROXY: &subnet ${PROXY_SUBNET:-10.254.90.0/28}
    # Servers join the first of these by name, and so cannot pass for the proxy.
    networks: [default, proxy]

  caddy:
    image: caddy:2.11.2
    restart: unless-stopped
    ports: ["80:80", "443:443", "443:443/udp"]
    environment:
      REMORA_DOMAIN: ${REMORA_DOMAIN:?put the name of this machine in .env}
    volumes:
      - ./caddy:/etc/caddy:ro
      - caddy_data:/data
      - caddy_config:/config
    networks: [proxy]
    cap_drop: [ALL]
    cap_add: [NET_BIND_SERVICE]
    security_opt: ["no-new-privileges:true"]

networks:
  proxy:
    ipam:
      config:
        - subnet: *subnet

volumes:
  caddy_config:
  caddy_data:
