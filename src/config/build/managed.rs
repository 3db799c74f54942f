//! Building the entries of `managed.yaml`. A faulty one is left out, and never fails the load.

use std::collections::{BTreeSet, HashMap};
use std::mem;
use std::sync::Arc;

use jiff::Timestamp;

use super::access::Access;
use super::holders::Holders;
use super::migration::{migrate_user, users_with_everything};
use super::names::Names;
use super::{roster, server};
use crate::config::context::Load;
use crate::config::desired::{ManagedFault, ManagedUpdate, Server};
use crate::config::diagnostics::{Fault, Report, Span};
use crate::config::format::{
    IncludedFile, IssuedKey, KeyEntry, MANAGED_COPY, MANAGED_FILE, Read, RoleEntry, Section,
    ServerEntry, UserEntry, displaced_key_label, displaced_label, is_version_1, parse_managed,
    value_of,
};
use crate::config::source::{ConfigFile, Origin, ReadError};
use crate::config::yaml::Node;
use crate::store::AccountNumber;

#[derive(Default)]
pub struct ManagedEntries {
    /// `None` if there is no usable file.
    root: Option<Node>,
    /// There is a file, it cannot be used, and no good version of it is known.
    is_unusable: bool,
    /// Servers that have been read and not yet built.
    servers: Vec<ServerEntry>,
    /// The items of the file's `displaced`.
    displaced: HashMap<String, Span>,
    pub faults: Vec<ManagedFault>,
    pub update: ManagedUpdate,
}

impl ManagedEntries {
    /// Parses the file, and declares its servers' names so that its rules can refer to them.
    pub fn read(load: &mut Load, text: Result<Arc<str>, ReadError>, names: &mut Names) -> Self {
        let mut entries = Self::default();
        match parse_file(load, MANAGED_FILE, text) {
            Ok(root) => entries.root = Some(root),
            Err(fault) => entries.fall_back(load, fault),
        }
        for label in entries.list("displaced").iter().filter_map(Node::to_text) {
            entries.displaced.insert(label.to_string(), label.span);
        }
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

    /// Goes on with the last good version of a file that has `fault`, if one is known.
    fn fall_back(&mut self, load: &mut Load, fault: Fault) {
        let good = load.good_managed.clone();
        self.root = good.and_then(|text| parse_file(load, MANAGED_COPY, Ok(text)).ok());
        self.is_unusable = self.root.is_none();
        // It may have had users.
        load.has_served_users |= self.is_unusable;

        let fault = fault.help(if self.is_unusable {
            "every server is stopped until you mend it, or move it away to do without it".into()
        } else {
            format!(
                "its last good version is served until you mend it, or copy {MANAGED_COPY} over it"
            )
        });
        self.faults.push(ManagedFault {
            kind: "file",
            name: MANAGED_FILE.into(),
            message: fault.summary(),
            is_ignored: self.is_unusable,
            needs_hand_written_file: false,
        });
        load.add(fault.into_warning(&format!("file `{MANAGED_FILE}` is ignored")));
    }

    pub fn add_access(&mut self, load: &mut Load, access: &mut Access, names: &mut Names) {
        let roles = self.list("roles");
        let has_roles = !names.roles.is_empty() || !roles.is_empty();
        for name in roles.iter().map(name_of) {
            if !self.is_displaced("role", name) {
                access.rules.role_names.insert(name.into());
            }
        }
        for name in self.list("users").iter().map(name_of) {
            if !self.is_displaced("user", name) {
                access.rules.user_names.insert(name.into());
            }
        }
        for node in roles {
            self.isolated(load, "role", name_of(&node), |load| {
                let role = RoleEntry::read(&node, "a role", load)?;
                access.add_role(load, &role, names);
                Some(())
            });
        }
        for node in self.migrated_users(load, access, has_roles) {
            self.isolated(load, "user", name_of(&node), |load| {
                let user = UserEntry::read(&node, "a user", load)?;
                access.add_user(load, &user, names);
                Some(())
            });
        }
    }

    /// Call this once every user has been added, and before anything that an account owns.
    pub fn assign_accounts(&self, load: &mut Load, files: &[IncludedFile], access: &Access) {
        // Or a user who was moved to the files would never be seen to leave them.
        let mut users = self.list("users");
        users.retain(|user| !self.is_displaced("user", name_of(user)));
        let mut roster = roster::build(load, files, &access.users, &users, &self.list("keys"));
        roster.lacks_managed_file = self.is_unusable;
        load.accounts.assign(roster, Timestamp::now());
    }

    /// Adds the keys of the accounts that the users have. Any other key waits with its account.
    pub fn add_keys(&mut self, load: &mut Load, access: &mut Access, names: &Names) {
        for node in self.list("keys") {
            let name = format!("{}/{}", node.get_str("user").unwrap_or_default(), name_of(&node));
            let issued =
                self.isolated(load, "key", &name, |load| IssuedKey::read(&node, "a key", load));
            let Some(IssuedKey { user, account, .. }) = issued else { continue };
            let account = AccountNumber(value_of(&account).unwrap_or_default());
            if !access.has_user(&user) || load.accounts.of(&user).number != account {
                continue;
            }
            let label = displaced_key_label(&user, account, name_of(&node));
            self.isolated_under(load, "key", &name, label, |load| {
                let key = KeyEntry::read_fields(&node, load)?;
                access.add_key(load, &user, &key, names);
                Some(())
            });
        }
    }

    pub fn build_servers(&mut self, load: &mut Load, holders: &Holders) -> Vec<Arc<Server>> {
        let mut servers = Vec::new();
        for entry in mem::take(&mut self.servers) {
            let server = self.isolated(load, "server", &entry.name, |load| {
                server::build(load, &entry, holders, None)
            });
            servers.extend(server.map(Arc::new));
        }
        servers
    }

    pub fn stopped_servers(&self, files: &[IncludedFile]) -> BTreeSet<String> {
        if self.is_unusable {
            // It may have stopped any of them.
            let servers = files.iter().flat_map(IncludedFile::servers);
            return servers.map(|server| server.name.to_string()).collect();
        }
        self.list("stopped").iter().filter_map(Node::as_str).map(String::from).collect()
    }

    /// The users as the current version of the file has them. Call it before any is added.
    fn migrated_users(&mut self, load: &Load, access: &Access, has_roles: bool) -> Vec<Node> {
        let users = self.list("users");
        if !self.root.as_ref().is_some_and(is_version_1) {
            return users;
        }
        let mut had_everything = users_with_everything(load, &users, has_roles);
        // One whose name a hand-written user has was left out, and so had nothing.
        had_everything.retain(|name| !access.has_user(name));
        let users = users.into_iter().map(|user| migrate_user(user, &had_everything)).collect();
        self.update.had_everything = Some(had_everything);
        users
    }

    fn is_displaced(&self, kind: &str, name: &str) -> bool {
        self.displaced.contains_key(&displaced_label(kind, name))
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
        self.isolated_under(load, kind, name, displaced_label(kind, name), build)
    }

    /// `label` is how the list `displaced` names the entry.
    fn isolated_under<T>(
        &mut self,
        load: &mut Load,
        kind: &'static str,
        name: &str,
        label: String,
        build: impl FnOnce(&mut Load) -> Option<T>,
    ) -> Option<T> {
        let load_report = mem::take(&mut load.report);
        let displaced_at = self.displaced.get(&label).copied();
        if let Some(span) = displaced_at {
            load.add(was_displaced(kind, span));
        }
        let built = build(load);
        let entry_report = mem::replace(&mut load.report, load_report);
        let mut errors = load.report.merge_warnings(entry_report);

        if errors.iter().any(|fault| is_clash_with_hand_written(load, fault)) {
            match displaced_at {
                // The clash says the same, and names the other entry's line.
                Some(span) => errors.remove(&was_displaced(kind, span)),
                None => self.update.displaced.insert(label),
            };
        }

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
        for (tool, fault) in mem::take(&mut load.withheld_tools) {
            self.faults.push(ManagedFault {
                kind,
                name: name.into(),
                message: format!("the override of `{tool}`: {}", fault.summary()),
                is_ignored: false,
                needs_hand_written_file: false,
            });
            load.add(fault.into_warning(&format!("{kind} `{name}` withholds `{tool}`")));
        }
        if is_ignored { None } else { built }
    }
}

/// Fails with the first fault that makes the file unusable as a whole.
fn parse_file(
    load: &mut Load,
    name: &str,
    text: Result<Arc<str>, ReadError>,
) -> Result<Node, Fault> {
    let file = load.add_file(ConfigFile {
        name: name.into(),
        folder: "/".into(),
        text: text.clone().unwrap_or_default(),
        origin: Origin::Managed,
    });
    let start = Span::new(file, 1, 0, 0);
    let text = text.map_err(|error| Fault::error(start, format!("it cannot be read: {error}")))?;
    let mut report = Report::default();
    let root = parse_managed(&text, load.good_managed.as_deref(), file, &mut report);
    let first_error = load.report.merge_warnings(report).pop_first();
    root.map_err(|_| first_error.unwrap_or_else(|| Fault::error(start, "it is damaged")))
}

fn is_clash_with_hand_written(load: &Load, fault: &Fault) -> bool {
    fault.related_span().is_some_and(|other| !load.is_managed(other))
}

/// Otherwise, removing a user or a key from the files would bring back an older one of its name.
fn was_displaced(kind: &str, span: Span) -> Fault {
    let mend = if kind == "key" {
        "revoke it, and issue another if you want one"
    } else {
        "delete this one too, or save it again through the API to use it"
    };
    Fault::error(span, "an entry in your files took its place, and has since been removed")
        .help(mend)
}

fn name_of(node: &Node) -> &str {
    node.get_str("name").unwrap_or_default()
}
