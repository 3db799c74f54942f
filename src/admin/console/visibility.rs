//! Which servers, tools, prompts and resources the signed-in user is shown.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use super::context::RequestContext;
use crate::admin::error::{HttpResult, not_found};
use crate::config::Section;
use crate::policy::SubjectKind;
use crate::protocol::clip;
use crate::table::{Entry, Group};

/// An entry of the table, with the index by which the table answers questions about it.
#[derive(Clone, Copy)]
pub struct IndexedEntry<'a> {
    pub index: usize,
    pub entry: &'a Entry,
}

impl RequestContext<'_> {
    /// A group is a server, or the declared tools that share a server's name.
    pub fn visible_groups(&self) -> impl Iterator<Item = &Group> {
        let groups = self.table.groups.values().map(|group| &**group);
        groups.filter(|group| self.actor.is_admin || group.is_reached_by(&self.principal))
    }

    pub fn visible_server_names(&self) -> Vec<&str> {
        self.visible_groups().map(|group| &*group.name).collect()
    }

    /// A server that they may not use is reported as missing.
    pub fn visible_group(&self, name: &str) -> HttpResult<&Group> {
        let found = self.visible_groups().find(|group| *group.name == *name);
        found.ok_or_else(|| not_found(Section::Servers.label(clip(name))))
    }

    /// The entries in `range` that an MCP client of theirs would list. An admin also sees the rest,
    /// except those that were found with another user's credential.
    pub fn visible_entries(&self, range: Range<usize>) -> Vec<IndexedEntry<'_>> {
        let mut visible = Vec::new();
        let mut personal = HashSet::new();
        for index in range {
            let entry = &self.table.entries[index];
            let is_shown_to_admin = self.actor.is_admin && !self.belongs_to_another_user(entry);
            if self.principal.lists(index) || is_shown_to_admin {
                visible.push(IndexedEntry { index, entry });
                if entry.owner.is_some() {
                    personal.insert((&entry.server, entry.subject().kind, &entry.name));
                }
            }
        }
        // Of a shared entry and their personal one of the same name, they can only call their own.
        if !personal.is_empty() {
            visible.retain(|IndexedEntry { entry, .. }| {
                entry.owner.is_some()
                    || !personal.contains(&(&entry.server, entry.subject().kind, &entry.name))
            });
        }
        visible
    }

    /// By its server's name for it, which the log has, or else by the one that clients see.
    pub fn visible_tool(&self, group: &Group, name: &str) -> Option<IndexedEntry<'_>> {
        let mut tools = self.visible_entries(group.entries.clone());
        tools.retain(|it| it.entry.subject().kind == SubjectKind::Tool);
        let by_own_name = tools.iter().find(|it| *it.entry.upstream_name == *name);
        by_own_name.or_else(|| tools.iter().find(|it| *it.entry.name == *name)).copied()
    }

    /// For an admin, one entry for each subject of rules in a group. That includes tools and prompts
    /// that only some users are offered. A URI found with another user's credential stays private.
    pub fn subjects_of(&self, group: &Group) -> Vec<IndexedEntry<'_>> {
        let mut seen = HashSet::new();
        let mut entries = Vec::new();
        for (index, entry) in group.entries_in_use(&self.table.entries) {
            let subject = entry.subject();
            let is_private =
                subject.kind == SubjectKind::Resource && self.belongs_to_another_user(entry);
            if !is_private && seen.insert((subject.kind, subject.name)) {
                entries.push(IndexedEntry { index, entry });
            }
        }
        entries
    }

    fn belongs_to_another_user(&self, entry: &Entry) -> bool {
        let user = self.actor.user.as_deref();
        let is_own = |group: &Arc<Group>| user.is_some() && group.is_own(entry, user);
        entry.owner.is_some() && !self.table.groups.get(&entry.server).is_some_and(is_own)
    }
}
