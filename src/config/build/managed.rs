//! Building the entries of `managed.yaml`. A faulty one is left out, and never fails the load.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use super::access::Access;
use super::names::Names;
use super::scope::SecretsByUser;
use super::server;
use crate::config::context::Load;
use crate::config::desired::{ManagedFault, Server};
use crate::config::diagnostics::Span;
use crate::config::format::{
    IssuedKey, KeyEntry, MANAGED_FILE, Read, RoleEntry, Section, ServerEntry, UserEntry,
    parse_managed,
};
use crate::config::source::{ConfigFile, Origin, ReadError};
use crate::config::yaml::Node;

#[derive(Default)]
pub struct ManagedEntries {
    /// `None` if there is no usable file.
    root: Option<Node>,
    /// Servers that have been read and not yet built.
    servers: Vec<ServerEntry>,
    pub faults: Vec<ManagedFault>,
}

impl ManagedEntries {
    /// Parses the file, and declares its servers' names so that its rules can refer to them.
    pub fn read(load: &mut Load, text: Result<Arc<str>, ReadError>, names: &mut Names) -> Self {
        let file = load.add_file(ConfigFile {
            name: MANAGED_FILE.into(),
            folder: "/".into(),
            text: text.clone().unwrap_or_default(),
            origin: Origin::Managed,
        });
        let mut entries = Self::default();
        entries.root = entries.isolated(load, "file", MANAGED_FILE, |load| match text {
            Ok(text) => parse_managed(&text, file, &mut load.report).ok(),
            Err(error) => {
                load.fail(Span::new(file, 1, 0, 0), format!("it cannot be read: {error}"))
            }
        });
        for node in entries.list("servers") {
            let server = entries.isolated(load, "server", name_of(&node), |load| {
                let server = ServerEntry::read(&node, "a server", load)?;
                names.declare_server(load, &server.name);
                Some(server)
            });
            entries.servers.extend(server);
        }
        entries
    }

    pub fn add_access(&mut self, load: &mut Load, access: &mut Access, names: &mut Names) {
        let roles = self.list("roles");
        access.has_roles |= !roles.is_empty();
        for node in roles {
            self.isolated(load, "role", name_of(&node), |load| {
                let role = RoleEntry::read(&node, "a role", load)?;
                access.add_role(load, &role, names);
                Some(())
            });
        }
        for node in self.list("users") {
            self.isolated(load, "user", name_of(&node), |load| {
                let user = UserEntry::read(&node, "a user", load)?;
                access.add_user(load, &user, names);
                Some(())
            });
        }
        for node in self.list("keys") {
            let name = format!("{}/{}", node.get_str("user").unwrap_or_default(), name_of(&node));
            self.isolated(load, "key", &name, |load| {
                let user = IssuedKey::read(&node, "a key", load)?.user;
                if !access.has_user(&user) {
                    return load.fail(user.span, format!("there is no user `{user}`"));
                }
                let key = KeyEntry::read_fields(&node, load)?;
                access.add_key(load, &user, &key, names);
                Some(())
            });
        }
    }

    pub fn build_servers(&mut self, load: &mut Load, secrets: &SecretsByUser) -> Vec<Arc<Server>> {
        let mut servers = Vec::new();
        for entry in mem::take(&mut self.servers) {
            let server = self.isolated(load, "server", &entry.name, |load| {
                server::build(load, &entry, secrets, None)
            });
            servers.extend(server.map(Arc::new));
        }
        servers
    }

    pub fn stopped_servers(&self) -> BTreeSet<String> {
        self.list("stopped").iter().filter_map(Node::as_str).map(String::from).collect()
    }

    fn list(&self, key: &str) -> Vec<Node> {
        let list = self.root.as_ref().and_then(|root| root.get(key));
        list.map(|list| list.items().to_vec()).unwrap_or_default()
    }

    /// Runs `build` with an empty report. Its errors become warnings of the load, and make the
    /// result `None`.
    fn isolated<T>(
        &mut self,
        load: &mut Load,
        kind: &'static str,
        name: &str,
        build: impl FnOnce(&mut Load) -> Option<T>,
    ) -> Option<T> {
        let load_report = mem::take(&mut load.report);
        let built = build(load);
        let entry_report = mem::replace(&mut load.report, load_report);
        let errors = load.report.merge_warnings(entry_report);

        let is_ignored = !errors.is_empty();
        let outcome = if is_ignored { " is ignored" } else { "" };
        for fault in errors.into_iter().chain(mem::take(&mut load.dangling_names)) {
            self.faults.push(ManagedFault {
                kind,
                name: name.into(),
                message: fault.summary(),
                is_ignored,
                needs_hand_written_file: fault.needs_hand_written_file,
            });
            load.add(fault.into_warning(&format!("{kind} `{name}`{outcome}")));
        }
        if is_ignored { None } else { built }
    }
}

fn name_of(node: &Node) -> &str {
    node.get_str("name").unwrap_or_default()
}
