//! A table that is made from the last one, beside one that is compiled.

use std::sync::Arc;

use tempfile::TempDir;

use super::{
    CatalogSource, ClientKind, Credential, Observed, Scope, Table, TableHandle, UpstreamId, compile,
};
use crate::config::{Desired, Loader};
use crate::protocol::{Json, Listing, Object};
use crate::store::StateFolder;
use crate::upstream::{Catalog, Catalogs};

const USERS: [&str; 4] = ["ann", "bob", "cat", "dan"];
const SERVERS: [&str; 2] = ["one", "two"];

/// Both servers run with each user's secret, and have no prefix, so their names can clash.
fn desired() -> Arc<Desired> {
    let servers = SERVERS.map(|name| {
        let launch = "type: stdio, command: [never-run], env: {TOKEN: '${user:token}'}";
        format!("{{name: {name}, prefix: '', {launch}}}")
    });
    let users = USERS.map(|name| format!("{{name: {name}, allow: ['*'], secrets: {{token: t}}}}"));
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("remora.yaml");
    let files = format!("servers: [{}]\nusers: [{}]", servers.join(", "), users.join(", "));
    std::fs::write(&path, files).unwrap();
    let state = StateFolder::at(&folder.path().join("state")).unwrap();
    Arc::new(Loader::new(&path, &state).load().result.unwrap())
}

fn listing(server: &str, user: &str, tools: &[&str]) -> (UpstreamId, CatalogSource) {
    let schema = Object::new().with("type", "object");
    let definition = |name| Object::new().with("name", name).with("inputSchema", schema.clone());
    let mut catalog = Catalog::default();
    catalog.lists[Listing::Tools as usize] =
        tools.iter().map(|&name| definition(name).into()).collect();
    let catalogs = Catalogs { shared: Some(Arc::new(catalog)), ..Catalogs::default() };
    let source = CatalogSource { upstream: None, catalogs, is_from_lock: false };
    ((server.into(), Some(user.into())), source)
}

fn table_where_ann_lists(tools: &[&str]) -> Table {
    let observed =
        Observed { sources: [listing("one", "ann", tools)].into(), ..Default::default() };
    compile(&desired(), &observed, 1)
}

/// The user's list at `/mcp`, and the server that each name leads to.
fn seen_by(table: &Table, user: &str, names: &[&str]) -> (Json, Vec<Option<Arc<str>>>) {
    let who = table.principal(&Credential::User(user.into())).unwrap();
    let server_of = |name: &&str| {
        let index = table.find(&who, &Scope::All, Listing::Tools, name)?;
        Some(table.entries[index].server.clone())
    };
    (
        table.list(&who, &Scope::All, Listing::Tools, ClientKind::FULL),
        names.iter().map(server_of).collect(),
    )
}

#[test]
fn an_arrival_leaves_the_entries_and_other_users_principals_and_streams_alone() {
    let handle = TableHandle::new(table_where_ann_lists(&["a"]));
    let before = handle.load();
    let who = |table: &Table, user: &str| table.principal(&Credential::User(user.into())).unwrap();
    let [ann, bob] = ["ann", "bob"].map(|user| who(&before, user));
    let [to_ann, to_bob] =
        [&ann, &bob].map(|who| handle.subscribe_as(&Credential::Operator, who, &before));

    let next = before.with_user_sources(&[listing("one", "bob", &["a"])]);
    handle.publish_to(bob.user.iter(), next);
    let after = handle.load();
    assert!(Arc::ptr_eq(&after.entries, &before.entries));
    assert!(Arc::ptr_eq(&who(&after, "ann"), &ann));
    assert!(who(&after, "bob").lists(0));
    assert!(!who(&before, "bob").lists(0), "a table never changes");
    assert!(to_bob.has_changed().unwrap());
    assert!(!to_ann.has_changed().unwrap());

    handle.publish(None);
    assert!(to_ann.has_changed().unwrap());
}

#[test]
fn lists_that_the_table_lacks_on_that_server_have_to_be_compiled() {
    let table = table_where_ann_lists(&["a"]);
    assert!(table.with_user_sources(&[listing("one", "bob", &["a", "b"])]).is_none());
    assert!(table.with_user_sources(&[listing("two", "bob", &["a"])]).is_none());
}

#[test]
fn after_any_arrivals_each_user_sees_what_they_would_see_alone() {
    let desired = desired();
    let names = ["a", "b", "c", "d"];
    // Only the last of the second server clashes with the first server's.
    let catalogs: [[&[&str]; 3]; 2] = [[&[], &["a"], &["a", "b"]], [&["c"], &["c", "d"], &["b"]]];
    let mut spared_compiles = 0;
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut observed = Observed::default();
        let mut table = compile(&desired, &observed, 1);
        for _ in 0..12 {
            let server = random.usize(..SERVERS.len());
            let user = USERS[random.usize(..USERS.len())];
            let added = [listing(SERVERS[server], user, catalogs[server][random.usize(..3)])];
            let next = table.with_user_sources(&added);
            spared_compiles += usize::from(next.is_some());
            observed.sources.extend(added);
            table = next.unwrap_or_else(|| compile(&desired, &observed, 1));

            for user in USERS {
                let mut sources = observed.sources.clone();
                sources.retain(|(_, other), _| other.as_deref() == Some(user));
                let alone = compile(&desired, &Observed { sources, ..Observed::default() }, 1);
                assert!(seen_by(&table, user, &names) == seen_by(&alone, user, &names), "{seed}");
            }
        }
    }
    assert!(spared_compiles > 100);
}

#[test]
fn a_name_on_two_of_a_users_servers_is_the_first_ones_only_for_that_user() {
    let sources = [("one", "ann"), ("two", "ann"), ("two", "bob")]
        .map(|(server, user)| listing(server, user, &["a"]));
    let table = compile(&desired(), &Observed { sources: sources.into(), ..Default::default() }, 1);
    for (user, server) in [("ann", "one"), ("bob", "two")] {
        let (list, servers) = seen_by(&table, user, &["a"]);
        assert_eq!(list.items().unwrap().count(), 1);
        assert_eq!(servers, [Some(server.into())]);
    }
    assert!(table.groups["two"].warnings[0].contains("clashes"));
}
