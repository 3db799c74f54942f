//! What a schema says of one value, with `$ref`, `allOf`, `anyOf` and `oneOf` followed.
//!
//! It guides conversions, and refuses nothing: the validator has the last word.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::budget::{NAMES_PER_STEP, spend, spend_on_scan};
use crate::protocol::{Json, Object};

/// How many schemas may be visited or combined for one shape. Past that, it allows anything.
const MAX_STEPS: usize = 512;
/// What visiting one costs of the call's budget.
const EXPANSION_STEPS: usize = 4;

/// With one of these, `properties` need not name all of an object's members.
const OPENING_KEYWORDS: [&str; 6] = [
    "additionalProperties",
    "unevaluatedProperties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
    "if",
];

/// Schemas that all apply to a value. With none, it may be anything.
type Choice<'a> = Vec<&'a Value>;

pub struct Shape<'a> {
    /// Where references are looked up.
    root: &'a Value,
    /// A valid value fits at least one.
    choices: Vec<Choice<'a>>,
}

impl<'a> Shape<'a> {
    pub fn of(root: &'a Value) -> Self {
        let mut expander = Expander { root, steps_left: MAX_STEPS };
        Self::new(root, expander.choices(root))
    }

    fn new(root: &'a Value, choices: Option<Vec<Choice<'a>>>) -> Self {
        let choices = choices.filter(|choices| !choices.is_empty());
        Self { root, choices: choices.unwrap_or_else(|| vec![Choice::new()]) }
    }

    /// Whether it leaves room for the type of this name.
    pub fn allows(&self, type_name: &str) -> bool {
        self.choices.iter().any(|choice| choice_allows(choice, type_name))
    }

    /// Whether there is anything to look for inside an object or a list.
    pub fn describes_contents(&self) -> bool {
        let keywords = ["properties", "additionalProperties", "items", "prefixItems"];
        self.schemas().any(|schema| keywords.iter().any(|keyword| schema.get(keyword).is_some()))
    }

    /// Without the choices that `members` are clearly not meant for, unless that leaves none.
    pub fn narrowed_to(&self, members: &Object) -> Self {
        let mut choices = self.choices.clone();
        choices.retain(|choice| choice_allows(choice, "object"));
        let is_meant = |choice: &Choice| choice.iter().all(|schema| may_be_for(members, schema));
        if choices.len() > 1 && choices.iter().any(is_meant) {
            choices.retain(is_meant);
        }
        Self::new(self.root, Some(choices))
    }

    pub fn member(&self, name: &str) -> Self {
        self.inner(|schema| match schema["properties"].get(name) {
            None if schema.get("patternProperties").is_none() => {
                schema.get("additionalProperties").filter(|other| other.is_object())
            }
            property => property,
        })
    }

    pub fn item(&self, index: usize) -> Self {
        self.inner(|schema| match (&schema["prefixItems"], &schema["items"]) {
            (Value::Array(first), _) if index < first.len() => first.get(index),
            // Before 2020-12, a tuple's items were a list under `items`.
            (_, Value::Array(all)) => all.get(index),
            _ => schema.get("items"),
        })
    }

    /// How many of a list's first items have a schema of their own.
    pub fn tuple_length(&self) -> usize {
        let lists = self.schemas().flat_map(|schema| [&schema["prefixItems"], &schema["items"]]);
        lists.map(|list| items(list).len()).max().unwrap_or(0)
    }

    /// The members that `properties` names, in their order. One may come more than once.
    pub fn properties(&self) -> impl Iterator<Item = &'a str> {
        let maps = self.schemas().filter_map(|schema| schema["properties"].as_object());
        maps.flat_map(|properties| properties.keys().map(String::as_str)).inspect(|_| spend(1))
    }

    pub fn declares(&self, name: &str) -> bool {
        self.schemas().any(|schema| {
            spend_on_scan(name.as_bytes());
            schema["properties"].get(name).is_some()
                || items(&schema["required"]).iter().any(|required| required == name)
        })
    }

    /// Whether it says that an object has no members but those that it declares.
    pub fn forbids_others(&self) -> bool {
        self.choices.iter().all(|choice| choice.iter().any(|schema| forbids_others(schema)))
    }

    /// Whether it lists an object's members, and does not say that there may be others.
    pub fn lists_all_members(&self) -> bool {
        let lists_some = |schema: &&Value| {
            forbids_others(schema)
                || schema["properties"].as_object().is_some_and(|p| !p.is_empty())
        };
        let opens = |schema: &&Value| {
            let mut stated = OPENING_KEYWORDS.iter().filter_map(|keyword| schema.get(keyword));
            stated.any(|value| value != false)
        };
        self.choices.iter().all(|choice| choice.iter().any(lists_some) && !choice.iter().any(opens))
    }

    /// The default of a member, if all choices agree on it.
    pub fn default_of(&self, name: &str) -> Option<&'a Value> {
        let member = self.member(name);
        let mut defaults = member
            .choices
            .iter()
            .map(|choice| choice.iter().find_map(|schema| schema.get("default")));
        let first = defaults.next()??;
        let is_declared_by_all = self
            .choices
            .iter()
            .all(|choice| choice.iter().any(|schema| schema["properties"].get(name).is_some()));
        (is_declared_by_all && defaults.all(|other| other == Some(first))).then_some(first)
    }

    fn schemas(&self) -> impl Iterator<Item = &'a Value> {
        self.choices.iter().flatten().copied().inspect(|_| spend(1))
    }

    /// The shape of a member or an item, whose schema `pick` finds in that of its container.
    fn inner(&self, pick: impl Fn(&'a Value) -> Option<&'a Value>) -> Self {
        spend(self.choices.iter().map(Vec::len).sum());
        let mut expander = Expander { root: self.root, steps_left: MAX_STEPS };
        let mut expand = || {
            let mut all = Vec::new();
            for choice in &self.choices {
                let mut picked = choice.iter().copied().filter_map(&pick);
                let Some(first) = picked.next() else { continue };
                let mut choices = expander.choices(first)?;
                for other in picked {
                    choices = expander.combine_with(&choices, other)?;
                }
                all.append(&mut choices);
            }
            Some(all)
        };
        Self::new(self.root, expand())
    }
}

/// Lists the choices of a schema. Its methods return `None` once the steps have run out.
struct Expander<'a> {
    root: &'a Value,
    steps_left: usize,
}

impl<'a> Expander<'a> {
    fn choices(&mut self, schema: &'a Value) -> Option<Vec<Choice<'a>>> {
        self.steps_left = self.steps_left.checked_sub(1)?;
        spend(EXPANSION_STEPS);
        let mut choices = vec![vec![schema]];
        if let Some(reference) = schema["$ref"].as_str() {
            choices = self.combine_with(&choices, look_up(self.root, reference)?)?;
        }
        for part in items(&schema["allOf"]) {
            choices = self.combine_with(&choices, part)?;
        }
        for listed in ["anyOf", "oneOf"].iter().filter_map(|keyword| schema.get(keyword)) {
            let mut alternatives = Vec::new();
            for alternative in items(listed) {
                alternatives.append(&mut self.combine_with(&choices, alternative)?);
            }
            choices = alternatives;
        }
        Some(choices)
    }

    /// The choices of a value that fits one of `choices`, and `schema` too.
    fn combine_with(
        &mut self,
        choices: &[Choice<'a>],
        schema: &'a Value,
    ) -> Option<Vec<Choice<'a>>> {
        let mut combined = Vec::new();
        for added in self.choices(schema)? {
            self.steps_left = self.steps_left.checked_sub(choices.len())?;
            spend(choices.iter().map(|choice| choice.len() + added.len()).sum());
            combined.extend(choices.iter().map(|choice| [&choice[..], &added].concat()));
        }
        Some(combined)
    }
}

/// What a `$ref` refers to. `None` unless it is a JSON pointer into the same schema.
pub fn look_up<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    root.pointer(&percent_decode_str(reference.strip_prefix('#')?).decode_utf8().ok()?)
}

fn items(list: &Value) -> &[Value] {
    let items = list.as_array().map_or(&[][..], Vec::as_slice);
    spend(items.len() / NAMES_PER_STEP);
    items
}

fn choice_allows(choice: &Choice, type_name: &str) -> bool {
    spend(choice.len());
    choice.iter().all(|schema| match (&schema["type"], listed_values(schema)) {
        (Value::String(only), _) => includes(only, type_name),
        (Value::Array(types), _) => {
            types.iter().filter_map(Value::as_str).any(|allowed| includes(allowed, type_name))
        }
        (_, Some(values)) => {
            values.iter().inspect(|_| spend(1)).any(|value| includes(type_of(value), type_name))
        }
        (_, None) => true,
    })
}

fn includes(allowed: &str, type_name: &str) -> bool {
    allowed == type_name || (allowed == "number" && type_name == "integer")
}

fn listed_values(schema: &Value) -> Option<&[Value]> {
    match schema.get("const") {
        Some(only) => Some(std::slice::from_ref(only)),
        None => schema["enum"].as_array().map(Vec::as_slice),
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn forbids_others(schema: &Value) -> bool {
    schema["additionalProperties"] == false && schema.get("patternProperties").is_none()
}

/// False if a required member is missing, or if a tag such as `kind: cat` has another value.
fn may_be_for(members: &Object, schema: &Value) -> bool {
    let mut required = items(&schema["required"]).iter().filter_map(Value::as_str);
    let has_other_tag =
        |(name, value): (&str, &Json)| match listed_values(&schema["properties"][name]) {
            Some([Value::String(tag)]) => {
                spend_on_scan(value.as_bytes());
                value.as_str().is_some_and(|given| given != *tag)
            }
            _ => false,
        };
    let is_given = |name| {
        spend(1 + members.len() / NAMES_PER_STEP);
        members.get(name).is_some()
    };
    required.all(is_given)
        && !members.iter().inspect(|(name, _)| spend_on_scan(name.as_bytes())).any(has_other_tag)
}
