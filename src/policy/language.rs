//! Parses and runs CEL, with the functions and variables that conditions and `$cel` have.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::{Context, Env, ExecutionError, IdedExpr, Value};
use serde_json::Value as Json;

use super::functions::add_functions;
use super::to_json::add_quote;

static STANDARD_LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    // Only a name that is declared twice fails, and the tests call a function of each.
    for extension in [cel::extensions::strings, add_quote] {
        env.add_extension(extension).ok();
    }
    Arc::new(env)
});

/// What an expression may look at.
pub struct Facts<'a> {
    pub args: &'a Json,
    pub user: &'a str,
    pub roles: &'a [String],
}

pub fn parse(source: &str) -> Result<IdedExpr, String> {
    let program = STANDARD_LIBRARY.compile(source).map_err(|failure| {
        failure.errors.first().map(|error| error.msg.clone()).unwrap_or_default()
    })?;
    Ok(program.expression().clone())
}

pub fn execute(expression: &IdedExpr, facts: &Facts) -> Result<Value, ExecutionError> {
    let user = [("name", Value::from(facts.user)), ("roles", facts.roles.to_vec().into())];
    let mut context = context();
    context.add_variable_from_value("args", to_cel(facts.args));
    context.add_variable_from_value("user", HashMap::from(user));
    context.resolve(expression)
}

/// Without `args` and `user`, so that only a constant has a value.
pub fn execute_constant(expression: &IdedExpr) -> Result<Value, ExecutionError> {
    context().resolve(expression)
}

fn context() -> Context<'static, 'static> {
    let mut context = Context::with_env(STANDARD_LIBRARY.clone());
    // It only fails for a name that the standard library has.
    add_functions(&mut context).ok();
    context
}

/// Whole numbers become `int`, which is what a literal such as `5` is.
fn to_cel(json: &Json) -> Value {
    match json {
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(whole), _) => Value::Int(whole),
            (None, Some(large)) => Value::UInt(large),
            (None, None) => number.as_f64().map_or(Value::Null, Value::Float),
        },
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(to_cel).collect::<Vec<_>>().into(),
        Json::Object(fields) => {
            let fields = fields.iter().map(|(name, value)| (name.clone(), to_cel(value)));
            fields.collect::<HashMap<_, _>>().into()
        }
    }
}
