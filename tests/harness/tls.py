"""A certificate authority that the harness's clients trust, and the `tls` of a gateway."""

import functools
import ssl

import trustme


@functools.cache
def authority():
    return trustme.CA()


def trusting(*protocols):
    """A client's context, which offers `protocols` by ALPN."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority().configure_trust(context)
    if protocols:
        context.set_alpn_protocols(protocols)
    return context


def issue(*names):
    """The PEM texts of a new chain, which has an intermediate, and of its key."""
    issued = authority().create_child_ca().issue_cert("127.0.0.1", *names)
    chain = b"".join(blob.bytes() for blob in issued.cert_chain_pems)
    return chain.decode(), issued.private_key_pem.bytes().decode()


def tls_for(remora, *names):
    """Writes cert.pem, key.pem and the authority's ca.pem, and returns the entry `tls`."""
    chain, key = issue(*names)
    remora.write(chain, "cert.pem")
    remora.write(key, "key.pem")
    remora.write(authority().cert_pem.bytes().decode(), "ca.pem")
    return {"cert_file": "./cert.pem", "key_file": "./key.pem"}
