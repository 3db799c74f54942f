//! Tests that sign-ins keep the file names of release 0.1.0, so that an upgrade signs nobody out.

use crate::config::Loader;
use crate::outbound::Outbound;
use crate::store::StateFolder;

const CONFIG: &str = "
users: [{name: ann}]
servers:
  - {name: wiki, type: remote, url: 'https://a.test/mcp?x=1', auth: {type: oauth}}
  - {name: mail, type: remote, url: 'https://b.test/mcp',
     auth: {type: oauth, per_user: true, client_id: c, scopes: [read write]}}
tools:
  - {name: get, backend: {type: rest, url: 'https://c.test/a',
     auth: {type: oauth, auth_url: 'https://id.test/a', token_url: 'https://id.test/t'}}}
";

#[test]
fn sign_ins_are_named_as_in_the_first_release() {
    let folder = tempfile::tempdir().unwrap();
    let top_file = folder.path().join("remora.yaml");
    std::fs::write(&top_file, CONFIG).unwrap();
    let state = StateFolder::at(&folder.path().join("state")).unwrap();
    let desired = Loader::new(&top_file, &state).load().result.unwrap();
    for (server, user, released) in [
        ("wiki", None, "wiki-8d7401ce18dced15e6b95aa64114f81c"),
        ("mail", Some("ann"), "mail-2c5cc1ac8d8a29e7ce19aed56f15befc"),
        ("tools", None, "tools-f3b85643ac26a629f1dee226f768f709"),
    ] {
        let account = Outbound::new(&state).find_account(&desired, server, user).unwrap();
        assert_eq!(account.profile.id(), released);
    }
}
