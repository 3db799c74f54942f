//! Gathers an operation's parameters and body into one plain object schema.

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Map, Value, json};

use crate::util::hex;

/// What clients accept for the name of a tool or an argument.
const MOST_NAME: usize = 64;

#[derive(Default)]
pub struct Inputs {
    properties: Map<String, Value>,
    required: Vec<String>,
}

impl Inputs {
    /// Gives the argument's name. Where `name` is taken, `place` tells the two apart.
    pub fn add(&mut self, name: &str, place: &str, schema: Value, required: bool) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        let is_accepted = name.len() <= MOST_NAME && name.chars().all(is_plain);
        let mut argument = if is_accepted { name.to_owned() } else { identifier(name) };
        if argument.is_empty() || self.properties.contains_key(&argument) {
            argument = identifier(&format!("{place} {name}"));
        }
        while self.properties.contains_key(&argument) {
            argument = identifier(&format!("{argument} {}", self.properties.len()));
        }
        self.properties.insert(argument.clone(), schema);
        self.required.extend(required.then(|| argument.clone()));
        argument
    }

    pub fn into_schema(self) -> Value {
        let mut schema = json!({"type": "object"});
        schema["properties"] = self.properties.into();
        if !self.required.is_empty() {
            schema["required"] = self.required.into();
        }
        schema
    }
}

/// `text` in letters, digits, `_` and `-`. A long one ends in a hash, so that it stays distinct.
pub fn identifier(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c));
    let name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    if name.len() <= MOST_NAME {
        return name;
    }
    let hash = hex(&digest(&SHA256, name.as_bytes()).as_ref()[..4]);
    format!("{}_{hash}", &name[..MOST_NAME - hash.len() - 1])
}
