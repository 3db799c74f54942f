//! The names that the files declare: each well formed, each once, and each use of one declared.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use crate::config::context::Load;
use crate::config::diagnostics::{Fault, Span};
use crate::config::format::{IncludedFile, ToolEntry};
use crate::config::yaml::Text;

/// The group of a declared tool that names none.
const DEFAULT_GROUP: &str = "tools";
/// For servers and tools.
const MAX_NAME_LEN: usize = 64;
/// For users, roles and keys.
const MAX_ACCOUNT_NAME_LEN: usize = 128;

/// Names of one kind, and where each was declared.
#[derive(Default)]
pub struct NameSet(BTreeMap<Rc<str>, Span>);

impl NameSet {
    /// Returns whether the name is new, and reports it if it is not.
    pub fn declare(&mut self, load: &mut Load, what: &str, name: &Text) -> bool {
        if let Some(&first) = self.0.get(&name.text) {
            let fault = Fault::error(name.span, format!("there is already a {what} `{name}`"));
            load.add(fault.related("first declared at", first));
            return false;
        }
        self.0.insert(name.text.clone(), name.span);
        true
    }

    /// Reports the use at `span` of a name that is not in the set.
    pub fn check_declared(&self, load: &mut Load, what: &str, name: &str, span: Span) {
        if !self.contains(name) {
            load.unknown_name(span, what, name, self.0.keys().map(Rc::as_ref));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }
}

#[derive(Default)]
pub struct Names {
    /// Groups of declared tools count as servers.
    servers: NameSet,
    pub roles: NameSet,
    pub users: NameSet,
}

impl Names {
    /// Starts with the servers and groups of `files`, so that any rule can refer to any of them.
    pub fn with_servers(load: &mut Load, files: &[IncludedFile]) -> Self {
        let mut names = Self::default();
        for file in files {
            for tool in file.tools() {
                let group = group_of(tool, file);
                if !names.servers.contains(&group) {
                    check_server_name(load, &group);
                    names.servers.declare(load, "server", &group);
                }
            }
        }
        for server in files.iter().flat_map(IncludedFile::servers) {
            names.declare_server(load, &server.name);
        }
        names
    }

    pub fn declare_server(&mut self, load: &mut Load, name: &Text) {
        check_server_name(load, name);
        self.servers.declare(load, "server or group of tools", name);
    }

    pub fn has_server(&self, name: &str) -> bool {
        self.servers.contains(name)
    }

    pub fn check_server(&self, load: &mut Load, name: &str, span: Span) {
        self.servers.check_declared(load, "server", name, span);
    }

    pub fn check_role(&self, load: &mut Load, name: &Text) {
        self.roles.check_declared(load, "role", name, name.span);
    }
}

/// The tool's own `server`, that of its file's defaults, or the default group.
pub fn group_of(tool: &ToolEntry, file: &IncludedFile) -> Text {
    let named = tool.server.as_ref().or_else(|| file.defaults.as_ref()?.server.as_ref());
    named.cloned().unwrap_or_else(|| Text { text: DEFAULT_GROUP.into(), span: tool.name.span })
}

/// The `prefix` of its file's defaults, unless the tool is in another group than theirs.
pub fn prefix_of<'a>(tool: &ToolEntry, file: &'a IncludedFile) -> &'a str {
    let Some(defaults) = &file.defaults else { return "" };
    let group = defaults.server.as_ref().map_or(DEFAULT_GROUP, Text::as_str);
    let prefix = defaults.prefix.as_ref().filter(|_| group_of(tool, file).as_str() == group);
    prefix.map_or("", Text::as_str)
}

/// The tool's name at `/mcp`.
pub fn merged_name_of(tool: &ToolEntry, file: &IncludedFile) -> Text {
    Text { text: format!("{}{}", prefix_of(tool, file), tool.name).into(), span: tool.name.span }
}

fn check_server_name(load: &mut Load, name: &Text) {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let has_valid_characters =
        name.starts_with(is_plain) && name.chars().all(|c| is_plain(c) || c == '-');
    if has_valid_characters && name.len() <= MAX_NAME_LEN {
        return;
    }
    let rule = format!("up to {MAX_NAME_LEN} lowercase letters and digits, with `-` between");
    let mut fault = Fault::error(name.span, format!("a server's name is {rule}"));
    let dashed = name.to_lowercase().replace(|c| !is_plain(c), "-");
    let suggestion = dashed.trim_matches('-');
    if !has_valid_characters && !suggestion.is_empty() {
        fault = fault.help(format!("try `{suggestion}`"));
    }
    load.add(fault);
}

pub fn is_tool_name(name: &str) -> bool {
    (1..=MAX_NAME_LEN).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

pub fn check_tool_name(load: &mut Load, name: &Text) {
    if !is_tool_name(name) {
        let message = format!("a tool's name is 1 to {MAX_NAME_LEN} letters, digits, `_` and `-`");
        load.add(Fault::error(name.span, message).help("many clients refuse any other"));
    }
}

/// For users, roles and keys, whose names go into paths and logs.
pub fn check_account_name(load: &mut Load, what: &str, name: &Text) {
    let is_valid = (1..=MAX_ACCOUNT_NAME_LEN).contains(&name.len())
        && name.trim() == name.as_str()
        && !matches!(name.as_str(), "." | "..")
        && !name.contains(|c: char| c.is_control() || c == '/');
    if !is_valid {
        let rule =
            format!("1 to {MAX_ACCOUNT_NAME_LEN} characters, with no `/` and no space at an end");
        load.error(name.span, format!("a {what}'s name is {rule}"));
    }
}

/// Reports an override that renames a tool to a name that another tool has at `/mcp`.
pub fn check_renames(load: &mut Load, files: &[IncludedFile]) {
    let mut report_clash = |name: &str, rename: Span, other: Span| {
        let fault = Fault::error(rename, format!("two tools would be called `{name}`"));
        load.add(fault.related("the other is at", other));
    };
    let mut renames = HashMap::new();
    for server in files.iter().flat_map(IncludedFile::servers) {
        for (_, changes) in server.overrides.iter().flatten() {
            let Some(name) = &changes.name else { continue };
            let prefixed = format!("{}{name}", server.prefix());
            if let Some(earlier) = renames.insert(prefixed.clone(), name.span) {
                report_clash(&prefixed, name.span, earlier);
            }
        }
    }
    for file in files {
        for name in file.tools().iter().map(|tool| merged_name_of(tool, file)) {
            if let Some(&rename) = renames.get(name.as_str()) {
                report_clash(&name, rename, name.span);
            }
        }
    }
}
