//! Loading hand-written files.

use fastrand::Rng;
use serde_json::{Value, json};

use super::fixture::{Fixture, launch};
use crate::config::Runtime;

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
    let fixture = Fixture::new(
        &json!({"servers": [{"name": "a", "type": "stdio", "command": "a", "env": env}]})
            .to_string(),
    );
    fixture.write("secret", "${PATH}\n");
    let launch = launch(&fixture.load(), "a");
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
    let (fixture, mut loaded) = (Fixture::new(""), 0);
    for _ in 0..400 {
        let mut draw =
            || String::from_iter((0..rng.usize(1..6)).map(|_| pieces[rng.usize(..pieces.len())]));
        let server =
            json!({"name": "wiki", "type": "remote", "url": "http://a", "headers": {"a": draw()}});
        let user = json!({"name": "ann", "allow": [format!("wiki/{}", draw())]});
        fixture.write("remora.yaml", &json!({"servers": [server], "users": [user]}).to_string());
        match fixture.loader.load().result {
            Ok(_) => loaded += 1,
            Err(faults) => {
                assert!(faults.lines().iter().all(|line| line.starts_with("remora.yaml:1:")))
            }
        }
    }
    assert!((40..360).contains(&loaded), "{loaded}");
}

#[test]
fn an_entry_shows_references_and_no_secret() {
    let fixture = Fixture::new(
        "servers:
  - {name: a, type: stdio, command: [a, --token, marker, --pass=marker, 'db://u:marker@h', 1.10],
     env: {A: marker, B: '${B:-marker}', C: 'Bearer ${C}', D: 'marker${D}', E: 1234}}
  - {name: b, type: remote, url: 'http://b/marker', auth: {type: private_url}}
  - {name: c, type: remote, url: 'http://c?key=marker', auth: {type: basic, username: u, token: marker}}",
    );
    let shown: Vec<_> = fixture.load().servers.iter().map(|server| server.entry.masked()).collect();
    assert!(!json!(shown).to_string().contains("marker"), "{shown:?}");
    let env = json!({"A": "***", "B": "${B:-***}", "C": "Bearer ${C}", "D": "***${D}", "E": "***"});
    assert_eq!(shown[0]["env"], env);
    assert_eq!(shown[0]["command"], json!(["a", "--token", "***", "***", "***", "1.10"]));
}
