//! Editing `managed.yaml`, and loading it beside the hand-written files.

use serde_json::json;

use super::fixture::{Fixture, launch};
use crate::config::{Auth, Desired, EditError, ManagedEditor, Runtime, Section};
use crate::policy::{Facts, Subject, SubjectKind};
use crate::protocol::Json;
use crate::secret::Secret;

const FILES: &str = "
servers: [{name: wiki, type: remote, url: 'http://wiki.test'}]
roles: [{name: staff, allow: ['*'], deny: [wiki/purge]}]
users: [{name: ann, roles: [staff]}]
";

fn may(desired: &Desired, user: &str, tool: &str) -> bool {
    let subject = Subject {
        server: "wiki",
        kind: SubjectKind::Tool,
        name: tool,
        aliases: &[],
        read_only: false,
    };
    let facts = Facts::new(&Json::EMPTY_OBJECT, user, &[]);
    desired
        .users
        .iter()
        .any(|known| known.name == user && known.rights.decide(subject, &facts).allowed)
}

#[test]
fn managed_secrets_are_encrypted_and_survive_a_masked_round_trip() {
    let fixture = Fixture::new(FILES);
    let auth = json!({"type": "bearer", "token": "marker"});
    fixture
        .put(
            Section::Servers,
            json!({"name": "a", "type": "remote", "url": "http://a/", "auth": auth}),
        )
        .unwrap();
    assert!(!fixture.managed().contains("marker"));

    let mut entry = fixture.load().server("a").unwrap().entry.masked();
    entry["url"] = "http://a/v2".into();
    fixture.put(Section::Servers, entry.clone()).unwrap();
    assert!(launch(&fixture.load(), "a").http.auth == Auth::Bearer(Secret::new("marker")));
    entry["url"] = "http://elsewhere/".into();
    assert!(fixture.put(Section::Servers, entry).unwrap_err().to_string().contains("given again"));
}

#[test]
fn a_managed_value_is_checked_and_split_although_it_is_encrypted() {
    let fixture = Fixture::new(FILES);
    let private =
        json!({"name": "a", "type": "remote", "url": "marker", "auth": {"type": "private_url"}});
    let Err(EditError::Invalid(refusal)) = fixture.put(Section::Servers, private) else { panic!() };
    assert!(refusal.contains("should be a URL") && !refusal.contains("marker"));

    let server =
        json!({"name": "a", "type": "stdio", "image": "a", "command": "serve --token marker"});
    fixture.put(Section::Servers, server).unwrap();
    let launch = launch(&fixture.load(), "a");
    let Runtime::Container(container) = &launch.runtime else { panic!() };
    assert_eq!(container.command, Some(["serve", "--token", "marker"].map(Secret::new).into()));
    assert!(!fixture.managed().contains("marker"));
}

#[test]
fn a_managed_server_cannot_reach_into_the_host() {
    let fixture = Fixture::new(FILES);
    let (container, remote) =
        (json!({"type": "stdio", "image": "a"}), json!({"type": "remote", "url": "http://a"}));
    for (mut entry, more) in [
        (json!({"type": "stdio"}), json!({"command": ["true"]})),
        (json!({"type": "stdio"}), json!({"build": {"context": "."}})),
        (json!({"type": "openapi"}), json!({"spec": "./remora.yaml"})),
        (container.clone(), json!({"volumes": "data:/data"})),
        (container.clone(), json!({"network": "host"})),
        (container.clone(), json!({"network": "container:other"})),
        (container.clone(), json!({"network": "7b4"})),
        (container.clone(), json!({"cap_add": ["CHOWN"]})),
        (container.clone(), json!({"env": {"A": "${PATH}"}})),
        (container, json!({"env": {"A": "encrypted:AAAA"}})),
        (remote.clone(), json!({"tls": {"ca_file": "./ca.pem"}})),
        (remote, json!({"auth": {"type": "bearer", "token_env": "PATH"}})),
    ] {
        entry["name"] = "a".into();
        entry.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let refusal = fixture.put(Section::Servers, entry.clone()).unwrap_err();
        assert!(matches!(refusal, EditError::NeedsHandWrittenFile(_)), "{entry}: {refusal}");
        assert!(refusal.to_string().contains("belongs in a hand-written file"), "{refusal}");
        assert_eq!(fixture.managed(), "");

        fixture
            .state
            .write("managed.yaml", json!({"version": 1, "servers": [entry]}).to_string().as_bytes())
            .unwrap();
        assert!(fixture.load().server("a").is_none(), "{entry}");
        std::fs::remove_file(fixture.state.path("managed.yaml")).unwrap();
    }
}

#[test]
fn hand_written_entries_are_read_only_and_win_a_clash() {
    let fixture = Fixture::new(FILES);
    let refusal = fixture.put(Section::Users, json!({"name": "ann", "admin": true})).unwrap_err();
    assert!(refusal.to_string().contains("remora.yaml:4"));
    fixture.put(Section::Roles, json!({"name": "guest", "allow": ["*"]})).unwrap();
    fixture.write("remora.yaml", &FILES.replace("roles: [{", "roles: [{name: guest}, {"));
    let desired = fixture.load();
    assert!(desired.roles.iter().all(|role| !role.entry.managed));
    assert!(desired.managed_faults[0].is_ignored);
    fixture.edit(|managed| managed.remove(Section::Roles, "guest")).unwrap();
    assert_eq!(fixture.load().managed_faults, []);
}

#[test]
fn a_managed_user_whose_role_is_gone_gets_nothing_and_blocks_nothing() {
    let fixture = Fixture::new(FILES);
    let bob = json!({"name": "bob", "roles": ["staff"], "allow": ["wiki/*"], "keys": [{"name": "k", "key": "a key of at least twenty"}]});
    fixture.put(Section::Users, bob).unwrap();
    assert!(may(&fixture.load(), "bob", "read") && !may(&fixture.load(), "bob", "purge"));

    fixture.write("remora.yaml", &FILES.replace("staff", "crew"));
    let desired = fixture.load();
    assert!(
        may(&desired, "ann", "read")
            && !may(&desired, "bob", "read")
            && !may(&desired, "bob", "purge")
    );
    assert_eq!(desired.managed_faults[0].to_string(), "user `bob`: there is no role `staff`");
    fixture.edit(|managed| managed.revoke_key("bob", "k")).unwrap();
    assert!(fixture.put(Section::Users, json!({"name": "cy", "roles": ["staff"]})).is_err());
}

#[test]
fn a_key_is_revoked_while_the_files_are_broken() {
    let fixture = Fixture::new(FILES);
    fixture
        .edit(|managed| {
            managed.issue_key("ann", json!({"name": "phone", "key": "marker marker marker"}))
        })
        .unwrap();
    assert!(fixture.load().users[0].keys[0].managed && !fixture.managed().contains("marker"));
    let last_good = fixture.loader.load().inputs;
    fixture.write("remora.yaml", "users: [");
    let broken = fixture.loader.load().inputs;

    ManagedEditor::edit(&fixture.loader, &last_good, |managed| managed.revoke_key("ann", "phone"))
        .unwrap();
    assert!(!broken.is_unchanged());
    assert!(fixture.loader.reload_managed(&last_good).result.unwrap().users[0].keys.is_empty());
}

#[test]
fn a_damaged_or_newer_managed_file_is_left_out_and_left_alone() {
    let fixture = Fixture::new(FILES);
    for text in [
        "users: [",
        "version: 3\nusers: [{name: bob}]",
        "users: [{name: bob}]",
        "",
        "version: 0",
        "version: 2\nstopped: wiki",
        "version: 2\nstopped: [[wiki]]",
        "version: 2\nstoped: [wiki]",
        "version: 1\nusers: []\nusers: []",
    ] {
        fixture.state.write("managed.yaml", text.as_bytes()).unwrap();
        let loaded = fixture.loader.load();
        assert!(loaded.warnings.lines()[0].contains("`managed.yaml` is ignored"), "{text}");
        let desired = loaded.result.unwrap();
        assert_eq!(desired.users.len(), 1);
        assert!(desired.stopped.contains("wiki"), "{text}");
        assert!(matches!(
            fixture.edit(|managed| managed.set_stopped("wiki", true)),
            Err(EditError::Failed(_))
        ));
        assert_eq!(fixture.managed(), text);
    }
}

#[test]
fn concurrent_writes_lose_nothing() {
    let fixture = &Fixture::new(FILES);
    std::thread::scope(|scope| {
        for index in 0..8 {
            scope.spawn(move || {
                fixture.put(Section::Users, json!({"name": format!("u{index}")})).unwrap()
            });
        }
    });
    assert_eq!(fixture.load().users.len(), 9);
}
