//! Reading version 1 of `managed.yaml` as version 2.
//!
//! In version 1 a user with neither `allow` nor `roles` could use everything while no role was
//! defined. Each load gives those users `allow: ["*"]`, until a daemon has written that down.

use std::collections::BTreeSet;

use crate::config::context::Load;
use crate::config::yaml::{MapEntry, Node, Shape, Text};

/// The names of the `users` of a version 1 file who had everything. `has_roles` covers all files.
pub fn users_with_everything(load: &Load, users: &[Node], has_roles: bool) -> BTreeSet<String> {
    if let Some(names) = &load.had_everything {
        return names.clone();
    }
    // A file that was skipped may have had roles.
    if has_roles || load.skipped_a_file {
        return BTreeSet::new();
    }
    let without_lists = users.iter().filter(|user| has_no_lists(user));
    without_lists.filter_map(|user| user.get_str("name")).map(String::from).collect()
}

/// Adds `allow: ["*"]` to a user who is one of `had_everything`.
pub fn migrate_user(user: Node, had_everything: &BTreeSet<String>) -> Node {
    let is_named = user.get_str("name").is_some_and(|name| had_everything.contains(name));
    if !is_named || !has_no_lists(&user) {
        return user;
    }
    let span = user.span_of("name");
    let rule = Node { span, shape: Shape::Scalar { text: "*".into(), quoted: true } };
    let mut entries = user.entries().to_vec();
    entries.push(MapEntry {
        key: Text { text: "allow".into(), span },
        value: Node { span, shape: Shape::List([rule].into()) },
    });
    Node { shape: Shape::Map(entries.into()), ..user }
}

fn has_no_lists(user: &Node) -> bool {
    !user.has("allow") && !user.has("roles")
}
