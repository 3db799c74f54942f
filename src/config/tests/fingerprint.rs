//! The fingerprint of a server's launch settings, which catalogs and container labels store.
//!
//! The digests here are those of release 0.1.0. If one changes, an upgrade discards that server's
//! stored catalog and no longer recognizes its container.

use super::fixture::{Fixture, launch};
use crate::config::Desired;
use crate::launch::Job;
use crate::util::hex;

/// Between them, these use every launch setting.
const SERVERS: &str = "
docker: {host: 'unix:///run/sample.sock', network: mcp}
users: [{name: ann, secrets: {wiki: ann-token}}]
servers:
  - {name: process, type: stdio, command: [serve, --token, hunter2], working_dir: /srv,
     env: {API_KEY: '${file:secret}', MODE: fast}, protocol_version: 2025-06-18,
     forward_roots: true, isolation: session, idle_timeout: 90s}
  - {name: bearer, type: remote, url: 'https://a.test/mcp?api_key=hunter2', headers: {X-Team: blue},
     auth: {type: bearer, token: '${user:wiki}'}}
  - {name: basic, type: http, url: 'https://a.test/mcp', auth: {type: basic, username: u, token: p},
     tls: {ca_file: ./pem, cert_file: ./pem, key_file: ./pem, insecure: true}}
  - {name: param, type: remote, url: 'https://a.test/mcp', auth: {type: api_key, param: k, token: t}}
  - {name: private, type: remote, url: 'https://a.test/hunter2', auth: {type: private_url}}
  - {name: oauth, type: remote, url: 'https://a.test/mcp', auth: {type: oauth, per_user: true,
     auth_url: 'https://id.test/a', token_url: 'https://id.test/t', client_id: c, client_secret: s,
     scopes: [read write]}}
  - {name: image, type: stdio, image: 'a/b:1', pull: always, entrypoint: [run], command: serve now,
     working_dir: /app, env: {A: b}, network: back, volumes: ['data:/data:ro'], user: '1000',
     extra_hosts: ['db=10.0.0.1'], memory: 512m, cpus: 0.5, read_only: true, cap_add: [chown]}
  - {name: package, type: http, package: 'pypi:a==1', base_image: 'python:3', port: 8000, path: rpc,
     health_check: /up, auth: {type: api_key, token: t}}
  - {name: git, type: stdio, build: {context: 'https://a.test/a.git', dockerfile: D, args: {A: b}}}
  - {name: folder, type: stdio, build: {context: /src}}
";

fn load_servers() -> Desired {
    let fixture = Fixture::new(SERVERS);
    fixture.write("secret", "hunter3\n");
    fixture.write("pem", "CERTIFICATE----- PRIVATE KEY-----");
    fixture.load()
}

#[test]
fn catalogs_are_keyed_as_in_the_first_release() {
    let desired = load_servers();
    for (server, released) in [
        ("process", "3a5eef476ff4afc0c0214dbd70df6b85482d1d7d4f36cabce0143d54d8014cac"),
        ("bearer", "1ec5eaa19209468be5f4469c7b6ac86e5d90295a0918f83e418a426c8e9851d8"),
        ("basic", "ed31f07439a1117ab5be7467fb70e316b7e6323f2df02c5dbc05031c2c1d9a53"),
        ("param", "4b6ee35cdf682206784e72acda9f1004c7bc2d4d29dd10453207038147fe7689"),
        ("private", "9ce7dc2b96baf0452ebf397ae6a84f04f3d02ccdbcf33371e0ae2c9d2c377954"),
        ("oauth", "1c42846cf559ef5c2cecb9cc5261fe76cd34147bb8caca74e934e594123a5829"),
        ("image", "829aa2f544c6e6ccf95bf680cc43388342594d76cfb8d599c3796e05e34d4e37"),
        ("package", "f33412ecb5197b2d35b1cbcaf294571bf1ce4ce892e7b3314b6ee19dcbc9e1fe"),
        ("git", "8f034b9391eb12d163c6c2c3a15bbf28afa94cce37abb0644bc494c67892228d"),
        ("folder", "ac958fdc2a799d58ac044e9cdf58bb07186a7fdfeefa4b59dcb985a1aad94a82"),
    ] {
        let launch = launch(&desired, server);
        let accepted = [launch.fingerprint(), launch.fingerprint_if_shared()];
        assert!(accepted.iter().any(|fingerprint| hex(fingerprint) == released), "{server}");
    }
}

/// Only a container that speaks HTTP can be adopted.
#[test]
fn an_http_container_is_labelled_as_in_the_first_release() {
    let desired = load_servers();
    let job = Job::new(&"package".into(), &launch(&desired, "package"), &desired.settings.docker);
    let released = "04edbd530efc6d66166c00bf31d3f39d1698bc5b22e85d6d5ba6409595aa7e8a";
    assert_eq!(hex(&job.fingerprint), released);
}

#[test]
fn a_fingerprint_follows_the_launch_settings_and_their_secrets_alone() {
    let server = "servers: [{name: a, type: stdio, command: a, env: {A: '${file:secret}'}";
    let fixture = Fixture::new(&format!("{server}}}]"));
    fixture.write("secret", "one");
    let first = launch(&fixture.load(), "a").fingerprint();
    fixture.write(
        "remora.yaml",
        &format!("\n{server}, hide: [b], timeout: 1s}}]\nroles: [{{name: r}}]"),
    );
    assert_eq!(launch(&fixture.load(), "a").fingerprint(), first);
    fixture.write("secret", "two");
    assert_ne!(launch(&fixture.load(), "a").fingerprint(), first);
}
