import hashlib


def key_of(name):
    return f"key-of-{name}-0123456789abcdef0123456789"


def key(name, **settings):
    """An entry of `keys` that `key_of(name)` opens."""
    return {"name": name, "sha256": hashlib.sha256(key_of(name).encode()).hexdigest(), **settings}


def user(name, **settings):
    """An entry of `users` that signs in with `key_of(name)`.

    Unless it is given `roles` or `allow`, it says `allow: ["*"]`.
    """
    rules = {} if "roles" in settings else {"allow": ["*"]}
    return {"name": name, "keys": [key(name)], **rules, **settings}
