//! The steps of a gjson path, and following them through JSON text.

use gjson::Kind;

use crate::protocol::json::Json;

#[derive(PartialEq)]
pub enum Step {
    /// A member's key, or an item's index. `written` has its escapes, and `name` does not.
    Key { name: String, written: String },
    /// A key with `*` or `?` in it.
    Wildcard(String),
    /// `#` alone, `#(…)` or `#(…)#`.
    Query(String),
    /// `@name`, perhaps with an argument.
    Modifier(String),
    /// The steps after `#.`, which each item of an array takes.
    Each(Vec<Step>),
    /// `{…}`. Each member has its name as a JSON string.
    Object(Vec<(Json, Vec<Step>)>),
    /// `[…]`.
    Array(Vec<Vec<Step>>),
    /// The JSON after `!`.
    Literal(String),
}

impl Step {
    pub fn key(&self) -> Option<&str> {
        match self {
            Self::Key { name, .. } => Some(name),
            _ => None,
        }
    }
}

/// The JSON that `steps` lead to. An object or an array leaves out what is not found.
pub fn find(steps: &[Step], json: &str) -> Option<String> {
    let Some((step, rest)) = steps.split_first() else { return Some(json.into()) };
    let built = match step {
        Step::Key { written, .. } | Step::Query(written) | Step::Modifier(written) => {
            let found = gjson::get(json, written);
            return if found.exists() { find(rest, found.json()) } else { None };
        }
        Step::Wildcard(pattern) => return find_in_matching_member(pattern, rest, json),
        Step::Literal(literal) => return find(rest, literal),
        Step::Each(steps) => find_in_each_item(steps, json)?,
        Step::Object(members) => {
            let found = members
                .iter()
                .filter_map(|(name, steps)| Some(format!("{name}:{}", find(steps, json)?)));
            format!("{{{}}}", found.collect::<Vec<_>>().join(","))
        }
        Step::Array(items) => {
            let found = items.iter().filter_map(|steps| find(steps, json));
            format!("[{}]", found.collect::<Vec<_>>().join(","))
        }
    };
    if rest.is_empty() { Some(built) } else { find(rest, &built) }
}

fn find_in_each_item(steps: &[Step], json: &str) -> Option<String> {
    let array = gjson::parse(json);
    if array.kind() != Kind::Array {
        return None;
    }
    let mut out = String::from("[");
    array.each(|_, item| {
        if let Some(found) = find(steps, item.json()) {
            if out.len() > 1 {
                out.push(',');
            }
            out.push_str(&found);
        }
        true
    });
    out.push(']');
    Some(out)
}

/// Takes the first member whose key matches, and in which `steps` find something.
fn find_in_matching_member(pattern: &str, steps: &[Step], json: &str) -> Option<String> {
    let object = gjson::parse(json);
    if object.kind() != Kind::Object {
        return None;
    }
    let mut found = None;
    object.each(|key, member| {
        // The crate matches a pattern only against the keys of an object.
        if gjson::get(&format!("{{{}:0}}", key.json()), pattern).exists() {
            found = find(steps, member.json());
        }
        found.is_none()
    });
    found
}
