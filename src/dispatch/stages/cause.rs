//! Why a request was refused, for the log. Each text follows "because", and no caller sees it.

use crate::config::{LOCK_FILE, Resolved};
use crate::dispatch::caller::Caller;
use crate::policy::{Effect, Rule, SubjectKind};
use crate::protocol::Listing;
use crate::table::{Group, Scope, Unavailable};

/// `rule` is the deny that holds, or else an allow whose condition does not.
pub fn of_rule(rule: Option<&Rule>) -> String {
    let Some(rule) = rule else { return "no rule allows it".into() };
    let Rule { owner, place, .. } = rule;
    match rule.effect {
        Effect::Allow => format!("they do not meet `{rule}` in {owner}, {place}"),
        _ => format!("of `{rule}` in {owner}, {place}"),
    }
}

pub fn of_unavailable(why: &Unavailable) -> String {
    match why {
        Unavailable::MissingCredential(place) => {
            format!("the user lacks a secret of their own that it needs, {place}")
        }
        Unavailable::NotOffered => "it is not offered to this user".into(),
    }
}

/// For a name that the table does not have. `None` if nothing is known of it.
pub fn of_absence(caller: &Caller, listing: Listing, name: &str) -> Option<String> {
    let kind = match listing {
        Listing::Tools => SubjectKind::Tool,
        Listing::Prompts => SubjectKind::Prompt,
        Listing::Resources | Listing::Templates => return None,
    };
    let desired = &caller.table.desired;
    let tool = match &caller.scope {
        Scope::Server(group) => desired.tool_in(group, name),
        _ => desired.tool(name),
    };
    if let Some(tool) = tool.filter(|_| kind == SubjectKind::Tool)
        && let Resolved::Disabled(why) = &tool.backend
    {
        return Some(format!("it is disabled: {why}, {}", tool.place));
    }
    caller.table.groups.values().find_map(|group| of_absence_in(group, caller, kind, name))
}

fn of_absence_in(group: &Group, caller: &Caller, kind: SubjectKind, name: &str) -> Option<String> {
    let server = group.server.as_ref()?;
    let listed = match &caller.scope {
        Scope::Server(only) if *only == group.name => name,
        Scope::Server(_) => return None,
        _ => name.strip_prefix(&server.prefix)?,
    };
    let (label, place) = (&server.name, &server.place);
    let mut withheld = group.withheld.iter().map(|name| SubjectKind::split(name));
    if withheld.any(|(its_kind, own)| its_kind == kind && server.listed_name(kind, &own) == listed)
    {
        return Some(format!(
            "it is withheld for not being as in {LOCK_FILE}; review it, then run `remora lock {label}`"
        ));
    }
    // Without a prefix, nothing says that the name was meant for this server.
    if server.prefix.is_empty() && !matches!(caller.scope, Scope::Server(_)) {
        return None;
    }
    if let Some(why) = server.disabled_reason() {
        Some(format!("server `{label}` is disabled: {why}, {place}"))
    } else if caller.table.desired.stopped.contains(label) {
        Some(format!("server `{label}` was stopped through the admin API"))
    } else if server.lacks_credential(caller.user()) {
        Some(of_unavailable(&Unavailable::MissingCredential(place)))
    } else if server.hides(kind, listed) {
        Some(format!("`expose` or `hide` of server `{label}` leaves it out, {place}"))
    } else {
        None
    }
}
