//! A table for commands that run no server. It decides on access, and cannot serve.

use std::collections::HashMap;
use std::sync::Arc;

use super::app::App;
use super::entry::Entry;
use super::group::{Group, Groups};
use super::principals::{Principals, UserPrincipals};
use super::snapshot::Table;
use crate::config::{Desired, Offer};
use crate::protocol::Json;

/// Compiles a table that has one entry for each of `offers`, at the same index. The offers of one
/// server must be adjacent. An offer that is `hidden` exists for nobody.
///
/// `input_schemas` has the tools' schemas at the same indices. It may be empty if no question will
/// be about arguments.
pub fn compile_offline(
    desired: &Arc<Desired>,
    offers: &[Offer],
    input_schemas: &[Option<Json>],
) -> Table {
    let servers: HashMap<_, _> =
        desired.servers.iter().map(|server| (server.name.as_str(), server)).collect();
    let tools: HashMap<_, _> = desired
        .tools
        .iter()
        .map(|tool| ((tool.server.as_str(), tool.name.as_str()), tool))
        .collect();
    let mut entries = Vec::with_capacity(offers.len());
    let mut groups = Groups::new();
    for of_server in offers.chunk_by(|a, b| a.server == b.server) {
        let name = of_server[0].server;
        let server = servers.get(name).copied();
        let mut group = Group::new(name.into(), server.cloned(), entries.len());
        for offer in of_server {
            let schema = input_schemas.get(entries.len()).and_then(Option::as_ref);
            let mut entry =
                Entry::without_definition(offer, &group.name, server.map(Arc::as_ref), schema);
            entry.declaration = tools.get(&(name, &*offer.name)).copied().cloned();
            entries.push(entry);
        }
        group.entries.end = entries.len();
        group.app = App::of(&entries, group.entries.clone());
        groups.insert(group.name.clone(), Arc::new(group));
    }
    Table {
        principals: Arc::new(Principals::new(desired, &entries, &groups, desired.has_served_users)),
        user_principals: desired.users.iter().map(UserPrincipals::new).collect(),
        desired: desired.clone(),
        generation: 0,
        entries: Arc::new(entries),
        groups,
        merged_names: Default::default(),
        active_users: None,
        cached_list_bytes: Default::default(),
    }
}
