//! A mapping's `$cel`: a CEL expression that computes a value from what a condition sees.

use cel::{ExecutionError, IdedExpr, Value};
use serde_json::Value as Json;

use super::check::check_expression;
use super::language::{Facts, execute, parse};
use super::to_json::{NotJson, to_json};

/// More than a condition's, because an expression may hold the text of a whole message.
const MAX_LENGTH: usize = 16 * 1024;

pub struct Expression {
    source: String,
    parsed: IdedExpr,
    arguments: Vec<String>,
    may_read_any_argument: bool,
}

/// Why an expression gave no value. It never quotes an argument's value, since errors are logged.
#[derive(Debug, thiserror::Error)]
pub enum ExpressionError {
    #[error("it needs the argument `{0}`")]
    AbsentArgument(String),
    /// An operator or a function was given a type that it does not take.
    #[error("{0}")]
    WrongType(String),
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
        Ok(Self {
            source: source.into(),
            parsed,
            arguments: keys_read.argument_names(),
            may_read_any_argument: keys_read.may_read_any_argument(),
        })
    }

    /// The arguments that it reads by name.
    pub fn arguments(&self) -> &[String] {
        &self.arguments
    }

    /// Whether it also takes `args` whole, or looks up a name that it computes.
    pub fn may_read_any_argument(&self) -> bool {
        self.may_read_any_argument
    }

    /// `None` if the result is an optional that holds nothing, as `args.?name` can be.
    pub fn evaluate(&self, facts: &Facts) -> Result<Option<Json>, ExpressionError> {
        let value = execute(&self.parsed, facts).map_err(|error| self.explain(error, facts))?;
        to_json(&value).map_err(|NotJson| {
            ExpressionError::Other("its result is not a finite number or other JSON".into())
        })
    }

    /// CEL's own messages quote values.
    fn explain(&self, error: ExecutionError, facts: &Facts) -> ExpressionError {
        let wrong_types = |left: &Value, right: &Value| {
            let (left, right) = (left.type_of(), right.type_of());
            ExpressionError::WrongType(format!("an operator does not take {left} and {right}"))
        };
        let reason = match error {
            ExecutionError::NoSuchKey(key)
                if self.arguments.contains(&key) && facts.args.get(&*key).is_none() =>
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
