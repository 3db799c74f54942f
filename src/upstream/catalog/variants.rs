//! One list of tools for a server that lists one thing to clients with MCP Apps, and another to the rest.
//!
//! It is the first list, with the differences written into its definitions. So they are cached,
//! stored and pinned along with those.

use std::collections::HashMap;

use crate::protocol::apps::ToolUi;
use crate::protocol::{Json, Object};

/// Holds the definition for clients without Apps, or `null` if they are not offered the tool.
const WITHOUT_APPS: &str = "remora/withoutApps";
/// Is `true` in a tool that only those clients are offered.
const ONLY_WITHOUT_APPS: &str = "remora/onlyWithoutApps";

/// Whom a definition is for.
pub enum Variant {
    Everybody,
    OnlyWithApps,
    OnlyWithoutApps,
    /// Clients without Apps get this one instead.
    Replaced(Json),
}

impl Variant {
    /// Leaves `definition` as its server wrote it.
    pub fn take_from(definition: &mut Object) -> Self {
        match (definition.remove(ONLY_WITHOUT_APPS), definition.remove(WITHOUT_APPS)) {
            (Some(_), _) => Self::OnlyWithoutApps,
            (None, Some(other)) if other.is_object() => Self::Replaced(other),
            (None, Some(_)) => Self::OnlyWithApps,
            (None, None) => Self::Everybody,
        }
    }
}

pub fn has_app(tools: &[Json]) -> bool {
    let mut metas = tools.iter().filter_map(|tool| tool.member("_meta")?.object().ok());
    metas.any(|meta| ToolUi::of_meta(&meta).belongs_to_app)
}

pub fn merge(with_apps: &[Json], without_apps: &[Json]) -> Vec<Json> {
    let mut unmatched: HashMap<_, _> = without_apps.iter().map(|it| (name_of(it), it)).collect();
    let mut merged = Vec::new();
    for tool in with_apps {
        let definition = tool.object().unwrap_or_default();
        merged.push(match unmatched.remove(&name_of(tool)) {
            Some(other) if other == tool => tool.clone(),
            Some(other) => definition.with(WITHOUT_APPS, other.clone()).into(),
            // Its visibility says so already.
            None if !ToolUi::of(&definition).is_for_models => tool.clone(),
            None => definition.with(WITHOUT_APPS, Json::NULL).into(),
        });
    }
    for tool in without_apps.iter().filter(|tool| unmatched.contains_key(&name_of(tool))) {
        merged.push(tool.object().unwrap_or_default().with(ONLY_WITHOUT_APPS, Json::TRUE).into());
    }
    merged
}

/// The two lists that `merged` was made of: with Apps, and without.
pub fn split(merged: &[Json]) -> (Vec<Json>, Vec<Json>) {
    let (mut with_apps, mut without_apps) = (Vec::new(), Vec::new());
    for tool in merged {
        let mut definition = tool.object().unwrap_or_default();
        match Variant::take_from(&mut definition) {
            Variant::Everybody => {
                with_apps.push(tool.clone());
                without_apps.push(tool.clone());
            }
            Variant::OnlyWithApps => with_apps.push(definition.into()),
            Variant::OnlyWithoutApps => without_apps.push(definition.into()),
            Variant::Replaced(other) => {
                with_apps.push(definition.into());
                without_apps.push(other);
            }
        }
    }
    (with_apps, without_apps)
}

fn name_of(tool: &Json) -> Option<String> {
    tool.member("name")?.read()
}
