//! Checks a parsed expression at load, since CEL only finds an unknown name when it runs.

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::{ExecutionError, IdedExpr};

use super::keys_read::{KeyUse, KeysRead};
use super::language::is_namespace;
use super::program::try_alone;

const MAX_DEPTH: usize = 48;

/// What an expression reads by name.
#[derive(Default)]
pub struct Reads {
    pub keys: KeysRead,
    /// The `NAME` of each `"NAME" in user.roles`.
    pub roles: Vec<String>,
}

/// An error if it has an unknown name or function.
pub fn check_expression(expression: &IdedExpr) -> Result<Reads, String> {
    let mut reads = Reads::default();
    check(expression, &[], 0, &mut reads)?;
    Ok(reads)
}

/// Looks for unknown names and functions in `node`, and adds what it reads to `reads`.
///
/// `bound` holds the variables of the macros around `node`, such as the `x` of `all(x, …)`.
fn check(node: &IdedExpr, bound: &[&str], depth: usize, reads: &mut Reads) -> Result<(), String> {
    if depth > MAX_DEPTH {
        return Err(format!("it nests more than {MAX_DEPTH} deep"));
    }
    let is_variable = |node: &IdedExpr, variable: &str| {
        matches!(&node.expr, Expr::Ident(name) if name == variable) && !bound.contains(&variable)
    };
    let is_user = |node: &IdedExpr| is_variable(node, "user");
    if let Some((object, key)) = member_read(&node.expr)
        && !is_user(object)
    {
        match &object.expr {
            Expr::Select(select) if is_user(&select.operand) => reads.roles.push(key.into()),
            _ if is_variable(object, "args") => reads.keys.add_argument(key, use_of(&node.expr)),
            _ => reads.keys.add_field(key, use_of(&node.expr)),
        }
    }
    let mut check_child = |node| check(node, bound, depth + 1, reads);
    match &node.expr {
        Expr::Select(select) if is_user(&select.operand) => match &*select.field {
            "name" | "roles" => Ok(()),
            other => Err(format!("there is no `user.{other}`, only `user.name` and `user.roles`")),
        },
        Expr::Ident(_) if is_user(node) => Err("write `user.name` or `user.roles`".into()),
        Expr::Ident(_) if is_variable(node, "args") => {
            reads.keys.uses_of_args += 1;
            Ok(())
        }
        Expr::Ident(name) if bound.contains(&name.as_str()) => Ok(()),
        // Names of types, such as `string`, need no variable.
        Expr::Ident(name) => try_alone(node).map(drop).map_err(|_| {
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
            check(&comprehension.loop_step, &bound, depth + 1, reads)?;
            check(&comprehension.result, &bound, depth + 1, reads)
        }
        Expr::Struct(message) => Err(format!("there is no type `{}`", message.type_name)),
        Expr::Literal(_) | Expr::Unspecified => Ok(()),
    }
}

/// What `expr`, which reads a member, wants of it.
fn use_of(expr: &Expr) -> KeyUse {
    match expr {
        Expr::Select(select) if select.test => KeyUse::Presence,
        Expr::Call(call) => match &*call.func_name {
            operators::IN => KeyUse::Presence,
            operators::INDEX => KeyUse::Value,
            _ => KeyUse::Optional,
        },
        _ => KeyUse::Value,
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

/// Calls the function with placeholders, which shows an unknown name.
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
    match try_alone(&IdedExpr { id: 0, expr: Expr::Call(trial) }) {
        Err(ExecutionError::UndeclaredReference(_)) => {
            Err(format!("there is no function `{name}`"))
        }
        _ => Ok(()),
    }
}
