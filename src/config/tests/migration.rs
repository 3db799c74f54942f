//! Version 1 of `managed.yaml`: who gets `allow: ["*"]`, and when that is written down.

use serde_json::{Value, json};

use super::fixture::Fixture;
use crate::config::{Desired, Loader, ManagedEditor, Section};

const NO_ROLE: &str = "users: [{name: taken}]";
const A_ROLE: &str = "roles: [{name: staff}]";

fn version_1() -> Value {
    json!({
        "version": 1,
        "servers": [{"name": "wiki", "type": "remote", "url": "http://wiki.test"}],
        "roles": [],
        "users": [
            {"name": "plain", "admin": true},
            {"name": "denied", "deny": ["wiki/purge"]},
            {"name": "narrow", "allow": ["wiki/read"]},
            {"name": "emptied", "allow": []},
            {"name": "blank", "allow": null},
            {"name": "roleless", "roles": []},
            {"name": "taken"},
        ],
        "keys": [
            {"user": "plain", "name": "laptop", "sha256": "ab".repeat(32)},
            {"user": "denied", "account": 1, "name": "laptop", "sha256": "cd".repeat(32)},
        ],
        "stopped": ["wiki"],
    })
}

fn fixture(files: &str, managed: &Value) -> Fixture {
    let fixture = Fixture::new(files);
    fixture.state.write("managed.yaml", managed.to_string().as_bytes()).unwrap();
    fixture
}

fn update(fixture: &Fixture) -> Value {
    ManagedEditor::update(&fixture.loader, &fixture.loader.load().inputs).unwrap();
    serde_yaml::from_str(&fixture.managed()).unwrap()
}

fn with_everything(desired: &Desired) -> Vec<&str> {
    let users = desired
        .users
        .iter()
        .filter(|user| user.rights.rules().any(|rule| rule.target.to_string() == "*"));
    users.map(|user| user.name.as_str()).collect()
}

#[test]
fn only_those_who_had_everything_get_it_and_nothing_else_changes() {
    let fixture = fixture(NO_ROLE, &version_1());
    assert_eq!(with_everything(&fixture.load()), ["plain", "denied"]);
    assert_eq!(fixture.managed(), version_1().to_string());

    let mut expected = version_1();
    expected["version"] = 2.into();
    expected["users"][0]["allow"] = json!(["*"]);
    expected["users"][1]["allow"] = json!(["*"]);
    expected["displaced"] = json!(["user taken"]);
    assert_eq!(update(&fixture), expected);
    assert_eq!(with_everything(&fixture.load()), ["plain", "denied"]);
    assert!(fixture.load().managed_update.is_empty());
}

#[test]
fn with_a_role_anywhere_nobody_had_everything() {
    for (files, managed_roles) in [
        (A_ROLE, json!([])),
        (NO_ROLE, json!([{"name": "staff"}])),
        (NO_ROLE, json!([{"name": "faulty", "alow": []}])),
    ] {
        let mut managed = version_1();
        managed["roles"] = managed_roles;
        let fixture = fixture(files, &managed);
        assert!(with_everything(&fixture.load()).is_empty());
        assert_eq!(update(&fixture)["users"], managed["users"]);
    }
}

#[test]
fn a_file_that_cannot_be_included_does_not_pass_for_one_without_roles() {
    let fixture = fixture("include: [./roles.yaml]", &version_1());
    assert!(ManagedEditor::update(&fixture.loader, &fixture.loader.load().inputs).is_err());
    fixture.write("roles.yaml", A_ROLE);
    assert_eq!(update(&fixture)["users"], version_1()["users"]);

    // An offline load skips this include, and goes on.
    let fixture = self::fixture("include: ['${REMORA_UNSET}/roles.yaml']", &version_1());
    let top_file = fixture.state.path("../remora.yaml");
    let offline = Loader::offline(&top_file).with_managed(&fixture.state);
    assert!(with_everything(&offline.load().result.unwrap()).is_empty());
}

#[test]
fn the_first_load_decides_while_the_file_is_not_rewritten() {
    for (first, then, expected) in [(A_ROLE, NO_ROLE, 0), (NO_ROLE, A_ROLE, 2)] {
        let fixture = fixture(first, &version_1());
        fixture.load();
        fixture.write("remora.yaml", then);
        assert_eq!(with_everything(&fixture.load()).len(), expected);
    }
}

#[test]
fn an_edit_migrates_the_file_before_it_changes_it() {
    let fixture = fixture(NO_ROLE, &version_1());
    fixture.put(Section::Users, json!({"name": "plain"})).unwrap();
    fixture.put(Section::Users, json!({"name": "newcomer"})).unwrap();
    assert_eq!(with_everything(&fixture.load()), ["denied"]);
}
