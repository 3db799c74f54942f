//! The tools that the route lists. They name the caller's servers, so they differ by caller.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde_json::json;

use super::arguments::{DEFAULT_BROWSING_LIMIT, DEFAULT_LIMIT, MAX_LIMIT};
use crate::dispatch::caller::Caller;
use crate::dispatch::results::read::lists_reader;
use crate::protocol::{Feature, Json};
use crate::table::{Group, ListFingerprints, result_reader};

/// Keeps the description within 1,024 characters, which is all that some models' APIs take.
const MAX_SERVER_NAMES_BYTES: usize = 700;

pub const INSTRUCTIONS: &str = "Many tools are behind these few. Find one with search_tools. Then run \
    it with call_read_tool if it has readOnlyHint, and otherwise with call_tool.";

pub fn tools(caller: &Caller) -> Json {
    let description = format!(
        "Find tools by what they should do. Returns the best matches with their full definitions, \
         to be run with call_tool or call_read_tool. An empty query with `server` lists that \
         server's tools. Servers: {}.",
        caller.server_names_as_text()
    );
    let limit = format!("Default {DEFAULT_LIMIT}, or {DEFAULT_BROWSING_LIMIT} for an empty query");
    let call_schema = json!({
        "type": "object",
        "properties": {
            "name": {"type": "string", "description": "The tool's name, exactly as it was found"},
            "arguments": {"type": "object", "description": "As the tool's inputSchema describes"},
        },
        "required": ["name"],
    });
    let own = [
        json!({
            "name": "search_tools",
            "description": description,
            "inputSchema": {
                "type": "object",
                "properties": {
                    "query": {"type": "string", "description": "Words for what the tool should do"},
                    "server": {"type": "string", "description": "Look only in this server"},
                    "limit": {"type": "integer", "minimum": 1, "maximum": MAX_LIMIT, "description": limit},
                    "offset": {"type": "integer", "minimum": 0, "description": "How many tools to skip"},
                },
                "required": ["query"],
            },
            "annotations": {"readOnlyHint": true},
        }),
        json!({
            "name": "call_tool",
            "description": "Run a tool that search_tools found.",
            "inputSchema": call_schema,
        }),
        json!({
            "name": "call_read_tool",
            "description": "Run a tool that search_tools found, if it has readOnlyHint. Refuses any other.",
            "inputSchema": call_schema,
            "annotations": {"readOnlyHint": true},
        }),
    ];
    Json::array(own.iter().map(Json::of).chain(lists_reader(caller).then(result_reader)))
}

/// They change when [`tools`] does.
pub fn fingerprints(caller: &Caller) -> ListFingerprints {
    let mut fingerprints = ListFingerprints::default();
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    let listed = (caller.server_names_as_text(), lists_reader(caller));
    fingerprints[Feature::Tools as usize] = hasher.hash_one(listed);
    fingerprints
}

impl Caller {
    /// The indices of a server's tools that the caller may find.
    pub(super) fn findable(&self, group: &Group) -> impl Iterator<Item = usize> {
        group.entries.clone().filter(|&index| {
            let entry = &self.table.entries[index];
            let is_listed = self.principal.lists(index) && !self.principal.is_shadowed(index);
            is_listed && entry.is_searchable() && self.is_in_session(entry)
        })
    }

    /// The servers that have such a tool, by name.
    pub(super) fn findable_groups(&self) -> impl Iterator<Item = &Group> {
        let groups = self.table.groups.values().map(AsRef::as_ref);
        groups.filter(|group| self.findable(group).next().is_some())
    }

    pub(super) fn server_names_as_text(&self) -> String {
        let names: Vec<_> = self.findable_groups().map(|group| &*group.name).collect();
        if names.is_empty() {
            return "none".into();
        }
        let mut size = 0;
        let fits = |name: &&&str| {
            size += name.len() + ", ".len();
            size <= MAX_SERVER_NAMES_BYTES
        };
        let (shown, others) = names.split_at(names.iter().take_while(fits).count());
        let mut text = shown.join(", ");
        if !others.is_empty() {
            text +=
                &format!(" and {} more, which an empty query without `server` lists", others.len());
        }
        text
    }
}
