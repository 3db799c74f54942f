"""Caddy, Traefik and nginx on loopback, with nothing switched on that would leave the machine."""

import socket

from .nginx import Nginx
from .paths import program
from .process import Process
from .tls import authority
from .waiting import eventually


def replaced(snippet, replacements):
    for old, new in replacements.items():
        assert old in snippet, f"{old} is not in {snippet}"
        snippet = snippet.replace(old, str(new))
    return snippet


def _listening(process, port):
    def listens():
        assert process.poll() is None, process.log
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        eventually(listens)
    except AssertionError:
        process.stop()
        raise
    return process


def caddy(folder, caddyfile, port, env=None):
    """It issues its certificates itself, under the harness's authority."""
    authority().cert_pem.write_to_path(folder / "root.pem")
    authority().private_key_pem.write_to_path(folder / "root.key")
    options = f"""{{
        admin off
        default_bind 127.0.0.1
        https_port {port}
        auto_https disable_redirects
        local_certs
        skip_install_trust
        ocsp_stapling off
        pki {{
            ca local {{
                root {{
                    cert {folder}/root.pem
                    key {folder}/root.key
                }}
            }}
        }}
    }}\n"""
    (folder / "Caddyfile").write_text(options + caddyfile)
    homes = dict.fromkeys(["HOME", "XDG_DATA_HOME", "XDG_CONFIG_HOME"], folder)
    command = [program("caddy"), "run", "--config", folder / "Caddyfile"]
    return _listening(Process(command, homes | (env or {})), port)


def traefik(folder, static, port):
    quiet = "\n[global]\ncheckNewVersion = false\nsendAnonymousUsage = false\n"
    (folder / "traefik.toml").write_text(static + quiet)
    return _listening(Process([program("traefik"), f"--configFile={folder}/traefik.toml"]), port)


def nginx(folder, server_block):
    return Nginx(folder, "", http=server_block)
