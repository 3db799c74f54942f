//! A configuration's own names in the JSON Schema, for an editor to complete.

use serde_json::{Value, json};

use crate::config::Desired;
use crate::policy::{ANONYMOUS, Label};

/// Only ever suggests: a name that was added since the schema was written stays valid.
pub fn add_names(schema: &mut Value, desired: &Desired) {
    let offers = desired.offers();
    let calls: Vec<String> = offers
        .iter()
        .filter(|offer| !offer.hidden)
        .map(|offer| offer.subject().to_string())
        .collect();
    let mut servers: Vec<&str> = offers.iter().map(|offer| offer.server).collect();
    servers.extend(desired.servers.iter().map(|server| &*server.name));
    servers.sort_unstable();
    servers.dedup();
    let whole_servers = servers.iter().map(|server| format!("{server}/*"));
    let mut targets = vec!["*".to_owned()];
    targets.extend(whole_servers.chain(calls.iter().cloned()));
    targets.extend(Label::ALL.map(|label| format!("label:{label}")));
    let roles: Vec<&str> = desired.roles.iter().map(|role| &*role.name).collect();
    let users: Vec<&str> =
        desired.users.iter().map(|user| &*user.name).chain([ANONYMOUS]).collect();

    for (pointer, names) in [
        ("/definitions/RuleOrMatch", json!(targets)),
        ("/definitions/Rule/properties/match", json!(targets)),
        ("/definitions/Test/properties/call", json!(calls)),
        ("/definitions/Test/properties/user", json!(users)),
        ("/definitions/User/properties/roles/items", json!(roles)),
        ("/definitions/Tool/properties/server", json!(servers)),
        ("/properties/anonymous", json!(roles)),
    ] {
        if let Some(subschema) = schema.pointer_mut(pointer) {
            suggest(subschema, names);
        }
    }
    add_locked_tools(schema, desired);
}

fn suggest(subschema: &mut Value, names: Value) {
    // An empty `enum` is not a valid schema.
    if names == json!([]) {
        return;
    }
    let description = subschema.get("description").cloned();
    *subschema = json!({"anyOf": [{"enum": names}, subschema]});
    if let Some(description) = description {
        subschema["description"] = description;
    }
}

/// Inside a locked server's entry, suggests its own tools.
fn add_locked_tools(schema: &mut Value, desired: &Desired) {
    let locked =
        desired.servers.iter().filter_map(|server| Some((&server.name, server.pin.as_ref()?)));
    let cases = locked.filter(|(_, pin)| !pin.tools.is_empty()).map(|(name, pin)| {
        let tools = json!({"anyOf": [{"enum": Vec::from_iter(pin.tools.keys())}, {}]});
        json!({
            "if": {"properties": {"name": {"const": name}}, "required": ["name"]},
            "then": {"properties": {
                "expose": {"items": tools},
                "hide": {"items": tools},
                "overrides": {"propertyNames": tools},
            }},
        })
    });
    if let Some(Value::Array(all)) = schema.pointer_mut("/definitions/Server/allOf") {
        all.extend(cases);
    }
}
