//! Tools whose schemas a client or a model's API would refuse, and with them every other tool.
//!
//! A catalog keeps each definition as its server wrote it, because that is what the lockfile pins.
//! The repairs lie beside it.

use std::collections::HashMap;
use std::sync::OnceLock;

use serde_json::{Map, Value, json};

use super::keywords::Mender;
use crate::protocol::{Json, Object, clip};

/// A tool may lack these, but a strict client refuses the whole list if one is `null`.
const OPTIONAL_MEMBERS: [&str; 5] = ["title", "description", "annotations", "icons", "_meta"];

pub struct Repair {
    /// What to list in place of the server's definition. `None` if the tool is withheld.
    pub definition: Option<Json>,
    pub warning: String,
}

/// By a tool's index in its list. They are worked out once for a catalog, and not for each table.
#[derive(Default)]
pub struct Repairs(OnceLock<HashMap<usize, Repair>>);

impl Repairs {
    pub(super) fn get(&self, tools: &[Json], index: usize) -> Option<&Repair> {
        let repair_all = || {
            let indexed = tools.iter().enumerate();
            indexed.filter_map(|(index, tool)| Some((index, repair(tool)?))).collect()
        };
        self.0.get_or_init(repair_all).get(&index)
    }
}

/// A catalog is cloned to change its lists, so the clone starts with none.
impl Clone for Repairs {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// They follow from the lists, and so never tell two catalogs apart.
impl PartialEq for Repairs {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// `None` if the tool is valid, or too large to take apart.
pub fn repair(tool: &Json) -> Option<Repair> {
    if tool.has_too_many_values() {
        return None;
    }
    let mut definition = tool.object().ok()?;
    let name = clip(&definition.text("name")?).to_owned();
    let mut mender = Mender::default();
    if let Err(why) = mend_input_schema(&mut definition, &mut mender) {
        let warning = format!("tool {name:?} is withheld: {why}");
        return Some(Repair { definition: None, warning });
    }
    mend_output_schema(&mut definition, &mut mender);
    for member in OPTIONAL_MEMBERS {
        if definition.get(member).is_some_and(Json::is_null) {
            definition.remove(member);
            mender.count_mend(member);
        }
    }

    let mut place = format!("{:?}", mender.first_place.as_ref()?);
    if mender.count > 1 {
        place += &format!(" and {} more", mender.count - 1);
    }
    let warning =
        format!("tool {name:?} is mended, because its definition was not valid at {place}");
    Some(Repair { definition: Some(definition.into()), warning })
}

fn mend_input_schema(definition: &mut Object, mender: &mut Mender) -> Result<(), &'static str> {
    let Some(written) = definition.get("inputSchema").unwrap_or(&Json::NULL).read() else {
        return Ok(());
    };
    let mut schema = match written {
        Value::Object(schema) => schema,
        Value::Null | Value::Bool(true) => Map::new(),
        // PHP and Lua write an empty object so.
        Value::Array(items) if items.is_empty() => Map::new(),
        _ => return Err("its inputSchema is not a JSON object"),
    };
    let mut is_mended = mender.mend_root("inputSchema", &mut schema);
    let types = schema.entry("type").or_insert(Value::Null);
    if *types != "object" {
        let allows_object = match &*types {
            Value::Array(types) => types.contains(&json!("object")),
            other => other.is_null(),
        };
        if !allows_object {
            return Err("the type of its inputSchema is not `object`, so no call could fit it");
        }
        *types = "object".into();
        mender.count_mend("inputSchema/type");
        is_mended = true;
    }
    if is_mended {
        definition.set("inputSchema", Json::of(&schema));
    }
    Ok(())
}

fn mend_output_schema(definition: &mut Object, mender: &mut Mender) {
    match definition.get("outputSchema").and_then(Json::read) {
        None => {}
        Some(Value::Object(mut schema)) => {
            let is_mended = mender.mend_root("outputSchema", &mut schema);
            if is_mended {
                definition.set("outputSchema", Json::of(&schema));
            }
        }
        Some(_) => {
            definition.remove("outputSchema");
            mender.count_mend("outputSchema");
        }
    }
}
