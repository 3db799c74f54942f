use crate::secret::Secret;
use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::policy::{Facts, Kind, Subject};
use crate::store::StateFolder;

const FILES: &str = "
servers: [{name: wiki, type: remote, url: 'http://wiki.test'}]
roles: [{name: staff, allow: ['*'], deny: [wiki/purge]}]
users: [{name: ann, roles: [staff]}]
";

struct Site {
    folder: TempDir,
    state: StateFolder,
    loader: Loader,
}

impl Site {
    fn new(files: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let state = StateFolder::at(&folder.path().join("state")).unwrap();
        let loader = Loader::new(&folder.path().join("remora.yaml"), &state);
        let site = Self { folder, state, loader };
        site.write("remora.yaml", files);
        site
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.folder.path().join(name), text).unwrap();
    }

    fn load(&self) -> Desired {
        self.loader.load().result.unwrap()
    }

    fn edit(
        &self,
        change: impl FnOnce(&mut Managed) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        Managed::edit(&self.loader, &self.loader.load().inputs, change)
    }

    fn put(&self, section: Section, entry: Value) -> Result<(), Refusal> {
        self.edit(|managed| managed.put(section, entry))
    }

    fn managed(&self) -> String {
        std::fs::read_to_string(self.state.path("managed.yaml")).unwrap_or_default()
    }
}

fn launch(desired: &Desired, server: &str) -> std::sync::Arc<Launch> {
    desired.server(server).unwrap().launch().unwrap().any().unwrap().clone()
}

fn may(desired: &Desired, user: &str, tool: &str) -> bool {
    let subject = Subject { server: "wiki", kind: Kind::Tool, name: tool, read_only: false };
    let facts = Facts { args: &Value::Null, user, roles: &[] };
    desired
        .users
        .iter()
        .any(|each| each.name == user && each.rights.decide(subject, &facts).allowed)
}

#[test]
fn references_expand_to_what_their_pieces_mean() {
    let path = std::env::var("PATH").unwrap();
    let pieces = [
        ("${PATH}", &*path),
        ("${PATH:-no}", &path),
        ("${REMORA_UNSET:-a:-b}", "a:-b"),
        ("${REMORA_UNSET:-}", ""),
        ("${file:secret}", "${PATH}"),
        ("$${PATH}", "${PATH}"),
        ("$é", "$é"),
        ("}{", "}{"),
        (" #: \n", " #: \n"),
    ];
    let mut rng = Rng::with_seed(3);
    let mut draw = || {
        (0..rng.usize(..6)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<(String, String)>()
    };
    let cases: Vec<_> = (0..500).map(|_| draw()).collect();
    let env: Value =
        cases.iter().enumerate().map(|(index, case)| (format!("V{index}"), &*case.0)).collect();
    let site = Site::new(
        &json!({"servers": [{"name": "a", "type": "stdio", "command": "a", "env": env}]})
            .to_string(),
    );
    site.write("secret", "${PATH}\n");
    let launch = launch(&site.load(), "a");
    let Runtime::Process(process) = &launch.runtime else { panic!() };
    for (index, (written, meant)) in cases.iter().enumerate() {
        assert_eq!(process.env[&format!("V{index}")].expose(), meant, "{written:?}");
    }
}

#[test]
fn any_text_is_a_reference_a_rule_or_a_fault() {
    let pieces = [
        "${",
        "}",
        "$",
        ":-",
        "file:",
        "user:",
        "encrypted:",
        "*",
        "/",
        "wiki",
        "resource:",
        "é",
        "%",
        "..",
    ];
    let mut rng = Rng::with_seed(4);
    let (site, mut loaded) = (Site::new(""), 0);
    for _ in 0..400 {
        let mut draw =
            || String::from_iter((0..rng.usize(1..6)).map(|_| pieces[rng.usize(..pieces.len())]));
        let server =
            json!({"name": "wiki", "type": "remote", "url": "http://a", "headers": {"a": draw()}});
        let user = json!({"name": "ann", "allow": [format!("wiki/{}", draw())]});
        site.write("remora.yaml", &json!({"servers": [server], "users": [user]}).to_string());
        match site.loader.load().result {
            Ok(_) => loaded += 1,
            Err(faults) => {
                assert!(faults.lines().iter().all(|line| line.starts_with("remora.yaml:1:")))
            }
        }
    }
    assert!((40..360).contains(&loaded), "{loaded}");
}

#[test]
fn a_fingerprint_follows_the_launch_settings_and_their_secrets_alone() {
    let server = "servers: [{name: a, type: stdio, command: a, env: {A: '${file:secret}'}";
    let site = Site::new(&format!("{server}}}]"));
    site.write("secret", "one");
    let first = launch(&site.load(), "a").fingerprint();
    site.write(
        "remora.yaml",
        &format!("\n{server}, hide: [b], timeout: 1s}}]\nroles: [{{name: r}}]"),
    );
    assert_eq!(launch(&site.load(), "a").fingerprint(), first);
    site.write("secret", "two");
    assert_ne!(launch(&site.load(), "a").fingerprint(), first);
}

#[test]
fn an_entry_shows_references_and_no_secret() {
    let site = Site::new(
        "servers:
  - {name: a, type: stdio, command: [a, --token, marker, --pass=marker, 'db://u:marker@h', 1.10],
     env: {A: marker, B: '${B:-marker}', C: 'Bearer ${C}', D: 'marker${D}', E: 1234}}
  - {name: b, type: remote, url: 'http://b/marker', auth: {type: private_url}}
  - {name: c, type: remote, url: 'http://c?key=marker', auth: {type: basic, username: u, token: marker}}",
    );
    let shown: Vec<_> = site.load().servers.iter().map(|server| server.entry.masked()).collect();
    assert!(!json!(shown).to_string().contains("marker"), "{shown:?}");
    let env = json!({"A": "***", "B": "${B:-***}", "C": "Bearer ${C}", "D": "***${D}", "E": "***"});
    assert_eq!(shown[0]["env"], env);
    assert_eq!(shown[0]["command"], json!(["a", "--token", "***", "***", "***", "1.10"]));
}

#[test]
fn managed_secrets_are_encrypted_and_survive_a_masked_round_trip() {
    let site = Site::new(FILES);
    let auth = json!({"type": "bearer", "token": "marker"});
    site.put(
        Section::Servers,
        json!({"name": "a", "type": "remote", "url": "http://a/", "auth": auth}),
    )
    .unwrap();
    assert!(!site.managed().contains("marker"));

    let mut entry = site.load().server("a").unwrap().entry.masked();
    entry["url"] = "http://a/v2".into();
    site.put(Section::Servers, entry.clone()).unwrap();
    assert!(launch(&site.load(), "a").http.auth == Auth::Bearer(Secret::new("marker")));
    entry["url"] = "http://elsewhere/".into();
    assert!(site.put(Section::Servers, entry).unwrap_err().to_string().contains("given again"));
}

#[test]
fn a_managed_value_is_checked_and_split_although_it_is_encrypted() {
    let site = Site::new(FILES);
    let private =
        json!({"name": "a", "type": "remote", "url": "marker", "auth": {"type": "private_url"}});
    let refusal = site.put(Section::Servers, private).unwrap_err().to_string();
    assert!(refusal.contains("should be a URL") && !refusal.contains("marker"));

    let server =
        json!({"name": "a", "type": "stdio", "image": "a", "command": "serve --token marker"});
    site.put(Section::Servers, server).unwrap();
    let launch = launch(&site.load(), "a");
    let Runtime::Container(container) = &launch.runtime else { panic!() };
    assert_eq!(container.command, Some(["serve", "--token", "marker"].map(Secret::new).into()));
    assert!(!site.managed().contains("marker"));
}

#[test]
fn a_managed_server_cannot_reach_into_the_host() {
    let site = Site::new(FILES);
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
        let refusal = site.put(Section::Servers, entry.clone()).unwrap_err().to_string();
        assert!(refusal.contains("belongs in a hand-written file"), "{entry}: {refusal}");
        assert_eq!(site.managed(), "");

        site.state
            .write("managed.yaml", json!({"version": 1, "servers": [entry]}).to_string().as_bytes())
            .unwrap();
        assert!(site.load().server("a").is_none(), "{entry}");
        std::fs::remove_file(site.state.path("managed.yaml")).unwrap();
    }
}

#[test]
fn hand_written_entries_are_read_only_and_win_a_clash() {
    let site = Site::new(FILES);
    let refusal = site.put(Section::Users, json!({"name": "ann", "admin": true})).unwrap_err();
    assert!(refusal.to_string().contains("remora.yaml:4"));
    site.put(Section::Roles, json!({"name": "guest", "allow": ["*"]})).unwrap();
    site.write("remora.yaml", &FILES.replace("roles: [{", "roles: [{name: guest}, {"));
    let desired = site.load();
    assert!(desired.roles.iter().all(|role| !role.entry.managed));
    assert!(desired.managed_faults[0].is_ignored);
    site.edit(|managed| managed.remove(Section::Roles, "guest")).unwrap();
    assert_eq!(site.load().managed_faults, []);
}

#[test]
fn a_managed_user_whose_role_is_gone_gets_nothing_and_blocks_nothing() {
    let site = Site::new(FILES);
    let bob = json!({"name": "bob", "roles": ["staff"], "allow": ["wiki/*"], "keys": [{"name": "k", "key": "b"}]});
    site.put(Section::Users, bob).unwrap();
    assert!(may(&site.load(), "bob", "read") && !may(&site.load(), "bob", "purge"));

    site.write("remora.yaml", &FILES.replace("staff", "crew"));
    let desired = site.load();
    assert!(
        may(&desired, "ann", "read")
            && !may(&desired, "bob", "read")
            && !may(&desired, "bob", "purge")
    );
    assert_eq!(desired.managed_faults[0].to_string(), "user `bob`: there is no role `staff`");
    site.edit(|managed| managed.revoke_key("bob", "k")).unwrap();
    assert!(site.put(Section::Users, json!({"name": "cy", "roles": ["staff"]})).is_err());
}

#[test]
fn a_key_is_revoked_while_the_files_are_broken() {
    let site = Site::new(FILES);
    site.edit(|managed| managed.issue_key("ann", json!({"name": "phone", "key": "marker"})))
        .unwrap();
    assert!(site.load().users[0].keys[0].managed && !site.managed().contains("marker"));
    let last_good = site.loader.load().inputs;
    site.write("remora.yaml", "users: [");
    let broken = site.loader.load().inputs;

    Managed::edit(&site.loader, &last_good, |managed| managed.revoke_key("ann", "phone")).unwrap();
    assert!(!broken.unchanged());
    assert!(site.loader.load_over(&last_good).result.unwrap().users[0].keys.is_empty());
}

#[test]
fn a_damaged_or_newer_managed_file_is_left_out_and_left_alone() {
    let site = Site::new(FILES);
    for text in ["users: [", "version: 2\nusers: [{name: bob}]", "users: [{name: bob}]", ""] {
        site.state.write("managed.yaml", text.as_bytes()).unwrap();
        let loaded = site.loader.load();
        assert!(loaded.warnings.lines()[0].contains("`managed.yaml` is ignored"), "{text}");
        assert_eq!(loaded.result.unwrap().users.len(), 1);
        assert!(matches!(
            site.edit(|managed| managed.set_stopped("wiki", true)),
            Err(Refusal::Failed(_))
        ));
        assert_eq!(site.managed(), text);
    }
}

#[test]
fn concurrent_writes_lose_nothing() {
    let site = &Site::new(FILES);
    std::thread::scope(|scope| {
        for index in 0..8 {
            scope.spawn(move || {
                site.put(Section::Users, json!({"name": format!("u{index}")})).unwrap()
            });
        }
    });
    assert_eq!(site.load().users.len(), 9);
}

#[test]
fn a_lockfile_reads_back_whatever_a_server_says() {
    let pieces = [
        "\n", " ", "\t", "#", ": ", "- ", "'", "\"", "\\", "null", "1e3", "0x1", "<<", "\u{85}",
        "\u{2028}", "\0", "\r", "é", "!a", "---",
    ];
    let mut rng = Rng::with_seed(6);
    let mut draw =
        || String::from_iter((0..rng.usize(..5)).map(|_| pieces[rng.usize(..pieces.len())]));
    let numbers = json!([1.0, 1e300, -0.1, u64::MAX, i64::MIN, {}, [], null]);
    let tools =
        (0..500).map(|_| (draw(), json!({"description": draw(), draw(): numbers}))).collect();
    let lock = Lock::new([("a".into(), Pin { tools, ..Pin::default() }.into())].into());
    assert!(Lock::parse(&lock.to_text().unwrap()).unwrap() == lock);
}
