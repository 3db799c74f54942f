//! Keeps a new user or role from inheriting the right to approve from an earlier one of its name.

use serde_json::Value;

use super::contents::Contents;
use super::error::EditError;
use super::section::Section;
use crate::config::entry::text_of;

/// Only a managed rule can outlive its approver. In a hand-written one, that is an error.
pub fn check_not_an_approver(
    contents: &Contents,
    section: Section,
    name: &str,
) -> Result<(), EditError> {
    let approver = match section {
        Section::Users => name.to_owned(),
        Section::Roles => format!("role:{name}"),
        Section::Servers => return Ok(()),
    };
    // The keys of the earlier user do not go to the new one.
    let is_own = |key: &Value| section == Section::Users && key["user"] == name;
    let keys = contents.keys.iter().filter(|key| !is_own(key)).map(|key| ("key", key));
    let owners = [Section::Roles, Section::Users]
        .into_iter()
        .flat_map(|owners| contents.list(owners).iter().map(move |entry| (owners.noun(), entry)));
    for (noun, entry) in owners.chain(keys) {
        let mut approvers = items(&entry["ask"]).iter().flat_map(|rule| items(&rule["approvers"]));
        if approvers.any(|it| text_of(it) == approver) {
            return Err(EditError::Conflict(format!(
                "the `approvers` of {noun} `{}` still name an earlier `{approver}`; \
                 take the name out there first",
                text_of(&entry["name"])
            )));
        }
    }
    Ok(())
}

/// A list of one may be written as its item.
fn items(list: &Value) -> &[Value] {
    match list {
        Value::Array(items) => items,
        Value::Null => &[],
        item => std::slice::from_ref(item),
    }
}
