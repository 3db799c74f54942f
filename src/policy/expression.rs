//! A mapping's `$cel`: a CEL expression that computes a value from what a condition sees.

use cel::{ExecutionError, Value};

use super::arguments::{ReadError, Reading};
use super::budget::Limit;
use super::check::check_expression;
use super::facts::{Facts, Inputs};
use super::keys_read::KeysRead;
use super::language::parse;
use super::program::{Program, RunError};
use super::to_json::{NotJson, to_json};
use crate::protocol::Json;

/// More than a condition's, because an expression may hold the text of a whole message.
const MAX_LENGTH: usize = 16 * 1024;

pub struct Expression {
    source: String,
    program: Program,
    keys_read: KeysRead,
    arguments: Vec<String>,
}

/// Why an expression gave no value. It never quotes an argument's value, since errors are logged.
#[derive(Debug, thiserror::Error)]
pub enum ExpressionError {
    #[error("it needs the argument `{0}`")]
    AbsentArgument(String),
    /// An operator or a function was given a type that it does not take.
    #[error("{0}")]
    WrongType(String),
    #[error(transparent)]
    Exceeded(Limit),
    #[error("{0}")]
    Other(String),
}

impl Expression {
    pub fn compile(source: &str) -> Result<Self, String> {
        if source.len() > MAX_LENGTH {
            return Err(format!("it is longer than {MAX_LENGTH} bytes"));
        }
        let parsed = parse(source)?;
        let keys_read = check_expression(&parsed)?.keys;
        let arguments = keys_read.arguments().map(|(name, _)| name.into()).collect();
        Ok(Self { source: source.into(), program: Program::new(parsed)?, keys_read, arguments })
    }

    /// The arguments that it reads by name.
    pub fn arguments(&self) -> &[String] {
        &self.arguments
    }

    /// Whether it also takes `args` whole, or looks up a name that it computes.
    pub fn may_read_any_argument(&self) -> bool {
        self.keys_read.may_read_any_argument()
    }

    /// `None` if the result is an optional that holds nothing, as `args.?name` can be.
    pub fn evaluate(&self, facts: &Facts) -> Result<Option<Json>, ExpressionError> {
        let other = |reason: &str| ExpressionError::Other(reason.into());
        let mut inputs = facts.read(&self.keys_read).map_err(|error| match error {
            ReadError::Exceeded(limit) => ExpressionError::Exceeded(limit),
            ReadError::Unreadable => other("it gets a number or a text that `$cel` cannot read"),
        })?;
        if inputs.has_lost_digits() {
            return Err(other("an integer has more than 64 bits; give it as text"));
        }
        match inputs.run(&self.program, Reading::AsSent, to_json) {
            Ok(Ok(json)) => Ok(json),
            Ok(Err(NotJson)) => Err(other("its result is not a finite number or other JSON")),
            Err(RunError::Exceeded(limit)) => Err(ExpressionError::Exceeded(limit)),
            Err(RunError::Failed(error)) => Err(self.explain(error, &inputs)),
        }
    }

    /// CEL's own messages quote values.
    fn explain(&self, error: ExecutionError, inputs: &Inputs) -> ExpressionError {
        let wrong_types = |left: &Value, right: &Value| {
            let (left, right) = (left.type_of(), right.type_of());
            ExpressionError::WrongType(format!("an operator does not take {left} and {right}"))
        };
        let reason = match error {
            ExecutionError::NoSuchKey(key)
                if self.arguments.contains(&key) && !inputs.has_argument(&key) =>
            {
                return ExpressionError::AbsentArgument(key.to_string());
            }
            ExecutionError::NoSuchOverload(types) => {
                return ExpressionError::WrongType(types.to_string());
            }
            // As for `join` on a list of numbers.
            ExecutionError::UnexpectedType { want, .. } if want == "string" => {
                return ExpressionError::WrongType("a value or an item must be a string".into());
            }
            ExecutionError::UnsupportedBinaryOperator(_, left, right)
            | ExecutionError::ValuesNotComparable(left, right) => {
                return wrong_types(&left, &right);
            }
            ExecutionError::NoSuchKey(key) if self.source.contains(&*key) => {
                format!("an object has no `{key}`")
            }
            ExecutionError::NoSuchKey(_) => "an object lacks the key that is looked up".into(),
            ExecutionError::IndexOutOfBounds(_) => "a list is too short for an index".into(),
            ExecutionError::DivisionByZero(_) | ExecutionError::RemainderByZero(_) => {
                "it divides by zero".into()
            }
            ExecutionError::Overflow(..) => "a number overflows".into(),
            ExecutionError::FunctionError { function, .. } => {
                format!("`{function}` cannot use the value that it is given")
            }
            _ => "a value is not of the kind that it needs".into(),
        };
        ExpressionError::Other(reason)
    }
}
