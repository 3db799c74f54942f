//! A rule's `when`: a CEL expression over the arguments and the caller.

use std::hash::{Hash, Hasher};

use cel::common::types::CelBool;
use cel::common::value::Val;

use super::arguments::Reading;
use super::budget::Budget;
use super::check::{Reads, check_expression};
use super::facts::Facts;
use super::functions::{PathUse, make_strict};
use super::keys_read::KeysRead;
use super::language::parse;
use super::path::is_one_segment;
use super::program::{Program, RunError};

const MAX_LENGTH: usize = 2048;

pub struct Condition {
    source: String,
    program: Program,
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
        let mut paths = PathUse::default();
        make_strict(&mut expression, &mut paths)?;
        let program = Program::new(expression)?;
        // Without `args` and `user`, only a constant has a value.
        if matches!(program.run(&[], &mut Budget::brief(), as_bool), Ok(None)) {
            return Err("it gives neither true nor false".into());
        }
        Ok(Self { source: source.trim().into(), program, keys_read, paths, roles_tested })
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

    /// The `NAME` of each `args.NAME`.
    pub fn arguments(&self) -> impl Iterator<Item = &str> {
        self.keys_read.arguments().map(|(name, _)| name)
    }

    /// Whether it also uses `args` whole, or with a key that is computed.
    pub fn may_read_any_argument(&self) -> bool {
        self.keys_read.may_read_any_argument()
    }

    /// If not, it gives the same answer for all of a caller's calls.
    pub fn reads_arguments(&self) -> bool {
        self.keys_read.uses_of_args > 0
    }

    /// Whether it tests for a folder with `startsWith`, where `within` is meant.
    pub fn has_folder_prefix(&self) -> bool {
        self.paths.has_folder_prefix
    }

    /// `None` when it cannot be evaluated, as with a missing argument or past a limit, or when a
    /// server could read the arguments in a way that gives the other answer.
    pub fn holds(&self, facts: &Facts) -> Option<bool> {
        if let Some(outcomes) = &facts.outcomes
            && self.reads_arguments()
        {
            return outcomes.get(self.source()).copied();
        }
        if self.paths.has_user_folder && !is_one_segment(facts.user) {
            return None;
        }
        let mut inputs = facts.read(&self.keys_read).ok()?;
        if inputs.has_lookalike(&self.keys_read) {
            return None;
        }
        let holds = inputs.run(&self.program, Reading::AsSent, as_bool).ok()??;
        if !inputs.parse_json_text().ok()? {
            return Some(holds);
        }
        match inputs.run(&self.program, Reading::JsonTextParsed, as_bool) {
            Ok(Some(other_answer)) if other_answer != holds => None,
            Err(RunError::Exceeded(_)) => None,
            Ok(_) | Err(RunError::Failed(_)) => Some(holds),
        }
    }
}

fn as_bool(value: &dyn Val) -> Option<bool> {
    value.downcast_ref::<CelBool>().map(|flag| *flag.inner())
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
