//! A rule's `when`: a CEL expression over the arguments and the caller.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::{Context, Env, ExecutionError, IdedExpr, Value};
use serde_json::Value as Json;

use super::functions::{PathUse, add_functions, make_strict};
use super::lookalike::KeysRead;
use super::path::is_one_segment;
use super::roles_tested::roles_tested;
use super::to_json::add_quote;

const MAX_LENGTH: usize = 2048;
const MAX_DEPTH: usize = 48;

static STANDARD_LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    // Only a name that is declared twice fails, and the tests call a function of each.
    for extension in [cel::extensions::strings, add_quote] {
        env.add_extension(extension).ok();
    }
    Arc::new(env)
});

/// What a condition may look at.
pub struct Facts<'a> {
    pub args: &'a Json,
    pub user: &'a str,
    pub roles: &'a [String],
}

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
        let (mut expression, keys_read) = compile_checked(source)?;
        // This run has no variables, so it only succeeds for a constant.
        if context().resolve(&expression).is_ok_and(|value| !matches!(value, Value::Bool(_))) {
            return Err("it gives neither true nor false".into());
        }
        let roles_tested = roles_tested(&expression).into_iter().map(String::from).collect();
        let mut paths = PathUse::default();
        make_strict(&mut expression, &mut paths)?;
        Ok(Self { source: source.trim().into(), expression, keys_read, paths, roles_tested })
    }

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
        if let Some(args) = &with_json_text_parsed(facts.args)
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

/// The expression, which has no unknown name or function, and the keys that it reads.
pub(super) fn compile_checked(source: &str) -> Result<(IdedExpr, KeysRead), String> {
    let program = STANDARD_LIBRARY.compile(source).map_err(|failure| {
        failure.errors.first().map(|error| error.msg.clone()).unwrap_or_default()
    })?;
    let mut keys_read = KeysRead::default();
    check(program.expression(), &[], 0, &mut keys_read)?;
    Ok((program.expression().clone(), keys_read))
}

pub(super) fn execute(expression: &IdedExpr, facts: &Facts) -> Result<Value, ExecutionError> {
    let user = [("name", Value::from(facts.user)), ("roles", facts.roles.to_vec().into())];
    let mut context = context();
    context.add_variable_from_value("args", to_cel(facts.args));
    context.add_variable_from_value("user", HashMap::from(user));
    context.resolve(expression)
}

fn context() -> Context<'static, 'static> {
    let mut context = Context::with_env(STANDARD_LIBRARY.clone());
    // It only fails for a name that the standard library has.
    add_functions(&mut context).ok();
    context
}

/// The arguments as Python's SDK reads those of an open type: text that holds a JSON list or
/// object is that. `None` if there is no such text.
fn with_json_text_parsed(args: &Json) -> Option<Json> {
    let mut parsed_args = None;
    for (name, value) in args.as_object()? {
        if let Some(text) = value.as_str()
            && text.trim_start().starts_with(['[', '{'])
            && let Ok(parsed) = serde_json::from_str(text)
        {
            parsed_args.get_or_insert_with(|| args.clone())[name] = parsed;
        }
    }
    parsed_args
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

/// Looks for unknown names and functions in `node`, and adds the keys that it reads to `keys_read`.
///
/// `bound` holds the variables of the macros around `node`, such as the `x` of `all(x, …)`.
fn check(
    node: &IdedExpr,
    bound: &[&str],
    depth: usize,
    keys_read: &mut KeysRead,
) -> Result<(), String> {
    if depth > MAX_DEPTH {
        return Err(format!("it nests more than {MAX_DEPTH} deep"));
    }
    let is_user = |node: &IdedExpr| {
        matches!(&node.expr, Expr::Ident(name) if name == "user") && !bound.contains(&"user")
    };
    if let Some((object, key)) = member_read(&node.expr) {
        if matches!(&object.expr, Expr::Ident(name) if name == "args") {
            keys_read.add_argument(key);
        } else if !is_user(object) {
            keys_read.add_field(key);
        }
        if !is_user(object) {
            note_use(&node.expr, key, keys_read);
        }
    }
    let mut check_child = |node| check(node, bound, depth + 1, keys_read);
    match &node.expr {
        Expr::Select(select) if is_user(&select.operand) => match &*select.field {
            "name" | "roles" => Ok(()),
            other => Err(format!("there is no `user.{other}`, only `user.name` and `user.roles`")),
        },
        Expr::Ident(_) if is_user(node) => Err("write `user.name` or `user.roles`".into()),
        Expr::Ident(name) if name == "args" => {
            keys_read.uses_of_args += 1;
            Ok(())
        }
        Expr::Ident(name) if bound.contains(&name.as_str()) => Ok(()),
        // Names of types, such as `string`, need no variable.
        Expr::Ident(name) => context().resolve(node).map(drop).map_err(|_| {
            format!("`{name}` is unknown; write `args.{name}` for an argument, or quote it")
        }),
        Expr::Select(select) => check_child(&select.operand),
        Expr::Call(call) => {
            check_function(call)?;
            if let Some(target) = &call.target
                && !is_namespace(target)
            {
                check_child(target)?;
            }
            call.args.iter().try_for_each(check_child)
        }
        Expr::List(list) => list.elements.iter().try_for_each(check_child),
        Expr::Map(map) => map.entries.iter().try_for_each(|entry| match &entry.expr {
            EntryExpr::MapEntry(entry) => {
                check_child(&entry.key).and_then(|()| check_child(&entry.value))
            }
            EntryExpr::StructField(field) => check_child(&field.value),
        }),
        Expr::Comprehension(comprehension) => {
            check_child(&comprehension.iter_range)?;
            check_child(&comprehension.accu_init)?;
            let mut bound = [bound, &[&comprehension.iter_var, &comprehension.accu_var]].concat();
            bound.extend(comprehension.iter_var2.as_deref());
            check(&comprehension.loop_step, &bound, depth + 1, keys_read)?;
            check(&comprehension.result, &bound, depth + 1, keys_read)
        }
        Expr::Struct(message) => Err(format!("there is no type `{}`", message.type_name)),
        Expr::Literal(_) | Expr::Unspecified => Ok(()),
    }
}

/// Whether `node` is the `optional` of `optional.of(x)`.
fn is_namespace(node: &IdedExpr) -> bool {
    matches!(&node.expr, Expr::Ident(name) if name == "optional")
}

/// Notes whether `expr`, which reads the member `key`, wants its value, its presence or both.
fn note_use(expr: &Expr, key: &str, keys_read: &mut KeysRead) {
    let (wants_value, wants_presence) = match expr {
        Expr::Select(select) => (!select.test, select.test),
        Expr::Call(call) => (call.func_name != operators::IN, call.func_name != operators::INDEX),
        _ => (false, false),
    };
    if wants_value {
        keys_read.values.insert(key.into());
    }
    if wants_presence {
        keys_read.presences.insert(key.into());
    }
}

/// The `a` and the `b` of `a.b`, `a["b"]`, `a.?b`, `a[?"b"]` and `"b" in a`.
fn member_read(expr: &Expr) -> Option<(&IdedExpr, &str)> {
    let (owner, name) = match expr {
        Expr::Select(select) => return Some((&select.operand, &select.field)),
        Expr::Call(call) => match (&*call.func_name, &call.args[..]) {
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [owner, name])
            | (operators::IN, [name, owner]) => (owner, name),
            _ => return None,
        },
        _ => return None,
    };
    match &name.expr {
        Expr::Literal(LiteralValue::String(name)) => Some((owner, name)),
        _ => None,
    }
}

/// Calls the function with placeholders, which shows an unknown name or a bad regular expression.
fn check_function(call: &CallExpr) -> Result<(), String> {
    let name = &call.func_name;
    let is_operator = !name.starts_with(|c: char| c.is_ascii_alphabetic());
    if is_operator {
        return Ok(());
    }
    let placeholder = |node: &IdedExpr| match node.expr {
        Expr::Literal(_) => node.clone(),
        _ if is_namespace(node) => node.clone(),
        _ => IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::String("".into())) },
    };
    let trial = CallExpr {
        func_name: name.clone(),
        target: call.target.as_deref().map(placeholder).map(Box::new),
        args: call.args.iter().map(placeholder).collect(),
    };
    match context().resolve(&IdedExpr { id: 0, expr: Expr::Call(trial) }) {
        Err(ExecutionError::UndeclaredReference(_)) => {
            Err(format!("there is no function `{name}`"))
        }
        Err(ExecutionError::FunctionError { .. }) if name == "matches" => {
            Err("the regular expression of `matches` is not valid".into())
        }
        _ => Ok(()),
    }
}
