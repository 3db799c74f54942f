//! What a principal may do through an MCP App: read a tool's page, and call tools from a page.

use super::group::Group;
use super::principal::Principal;
use super::scope::Scope;
use super::snapshot::Table;
use crate::protocol::{Json, Listing};

impl Group {
    /// One of the principal's tools whose page has this normalized URI.
    pub(super) fn tool_with_page(&self, who: &Principal, uri: &str) -> Option<usize> {
        let page = self.app.as_ref()?.pages.get(uri)?;
        page.tools.iter().copied().find(|&tool| who.lists(tool))
    }

    /// Whether `hide` or a deny keeps the principal from a resource, whatever allows it.
    pub(super) fn forbids_reading(&self, who: &Principal, uri: &str) -> bool {
        let facts = who.facts(&Json::EMPTY_OBJECT);
        self.hides_resource(uri)
            || self.with_resource(uri, |resource| who.rights.deny_of(resource, &facts).is_some())
    }

    fn has_tool_named(&self, name: &str, user: Option<&str>) -> bool {
        self.app_tool_names.get(&self.owners.of(user)).is_some_and(|names| names.contains(name))
    }

    /// Whether the principal may use a tool that belongs to its app.
    pub fn has_app_for(&self, who: &Principal) -> bool {
        self.app.as_ref().is_some_and(|app| app.members.iter().any(|&tool| who.lists(tool)))
    }
}

impl Table {
    /// The tool that stands in for an allow of the entry at `index`, if that is a page which no rule
    /// of the principal's lets through. A deny may still hold.
    pub fn tool_behind(&self, who: &Principal, index: usize) -> Option<usize> {
        let entry = &self.entries[index];
        if entry.listing != Listing::Resources {
            return None;
        }
        let tool = self.groups.get(&entry.server)?.tool_with_page(who, entry.subject().name)?;
        let is_allowed = who.permissions.allows(index, &who.facts(&Json::EMPTY_OBJECT));
        (!is_allowed).then_some(tool)
    }

    /// For each of the principal's apps whose server has a tool `name`, its entry if a page may call it.
    ///
    /// They include those that are denied, hidden, withheld or only for models. Or taking a tool away
    /// from one server would send its page's calls to another.
    pub fn tools_for_pages<'a>(
        &'a self,
        who: &'a Principal,
        scope: &Scope,
        name: &'a str,
    ) -> impl Iterator<Item = Option<usize>> + use<'a> {
        let groups = self.reachable_groups(who, scope).filter(|group| group.has_app_for(who));
        let user = who.user.as_deref();
        groups.filter_map(move |group| {
            let mut named = group.app.as_ref()?.callable.get(name).into_iter().flatten().copied();
            let callable = named.find(|&index| group.exists_for(&self.entries[index], user));
            (callable.is_some() || group.has_tool_named(name, user)).then_some(callable)
        })
    }
}
