//! A rule's `when`: a CEL expression over the arguments and the caller.

use std::hash::{Hash, Hasher};

use cel::{IdedExpr, Value};
use serde_json::Value as Json;

use super::check::{Reads, check_expression};
use super::functions::{PathUse, make_strict};
use super::keys_read::KeysRead;
use super::language::{Facts, execute, execute_constant, parse};
use super::path::is_one_segment;

const MAX_LENGTH: usize = 2048;

pub struct Condition {
    source: String,
    expression: IdedExpr,
    keys_read: KeysRead,
    paths: PathUse,
    roles_tested: Vec<String>,
}

impl Condition {
    /// Refuses what could never be evaluated, since CEL itself only finds that out during a call.
    pub fn compile(source: &str) -> Result<Self, String> {
        if source.len() > MAX_LENGTH {
            return Err(format!("it is longer than {MAX_LENGTH} bytes; split it into rules"));
        }
        let mut expression = parse(source)?;
        let Reads { keys: keys_read, roles: roles_tested } = check_expression(&expression)?;
        if execute_constant(&expression).is_ok_and(|value| !matches!(value, Value::Bool(_))) {
            return Err("it gives neither true nor false".into());
        }
        let mut paths = PathUse::default();
        make_strict(&mut expression, &mut paths)?;
        Ok(Self { source: source.trim().into(), expression, keys_read, paths, roles_tested })
    }

    /// The `NAME` of each `"NAME" in user.roles`.
    pub fn roles_tested(&self) -> Vec<&str> {
        self.roles_tested.iter().map(String::as_str).collect()
    }

    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether it reads the value of an argument, or of a member of one, that has this name.
    pub fn reads_value_of(&self, key: &str) -> bool {
        self.keys_read.values.contains(key)
    }

    /// Whether it asks if there is such an argument or member, as `has` does.
    pub fn tests_presence_of(&self, key: &str) -> bool {
        self.keys_read.presences.contains(key)
    }

    /// Whether it tests for a folder with `startsWith`, where `within` is meant.
    pub fn has_folder_prefix(&self) -> bool {
        self.paths.has_folder_prefix
    }

    /// `None` when it cannot be evaluated, as with a missing argument, or when a server could read
    /// the arguments in a way that gives the other answer.
    pub(super) fn holds(&self, facts: &Facts) -> Option<bool> {
        if self.keys_read.has_lookalike_in(facts.args)
            || (self.paths.has_user_folder && !is_one_segment(facts.user))
        {
            return None;
        }
        let holds = self.evaluate(facts)?;
        if let Some(args) = &with_json_text_parsed(facts.args, &self.keys_read)
            && self.evaluate(&Facts { args, ..*facts }) == Some(!holds)
        {
            return None;
        }
        Some(holds)
    }

    fn evaluate(&self, facts: &Facts) -> Option<bool> {
        match execute(&self.expression, facts) {
            Ok(Value::Bool(holds)) => Some(holds),
            _ => None,
        }
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Condition {}

impl Hash for Condition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.source.hash(state);
    }
}

/// The arguments as Python's SDK reads those of an open type: text that holds a JSON list or
/// object is that. `None` if the condition reads no such text.
fn with_json_text_parsed(args: &Json, keys_read: &KeysRead) -> Option<Json> {
    let mut parsed_args = None;
    for (name, value) in args.as_object()? {
        if let Some(text) = value.as_str()
            && text.trim_start().starts_with(['[', '{'])
            && keys_read.may_read_argument(name)
            && let Ok(parsed) = serde_json::from_str(text)
        {
            parsed_args.get_or_insert_with(|| args.clone())[name] = parsed;
        }
    }
    parsed_args
}
