//! What conditions have beyond standard CEL: `within`, and stricter forms of `==`, `in` and of
//! `startsWith` on a folder, which take the place of the standard ones in a parsed expression.

use std::sync::Arc;

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::extractors::This;
use cel::{Context, DeclarationError, ExecutionError, IdedExpr, Value};

use super::equality::{equals, is_in};
use super::path::{is_usable_folder, starts_with_folder, within};

const WITHIN: &str = "within";
// No source text can spell these names.
const EQUALS: &str = "@equals";
const DIFFERS: &str = "@differs";
const IS_IN: &str = "@is_in";
const STARTS_WITH_FOLDER: &str = "@starts_with_folder";

/// What an expression does with paths.
#[derive(Default)]
pub struct PathUse {
    /// It tests for a folder with `startsWith`.
    pub has_folder_prefix: bool,
    /// It makes a folder's path from `user.name`.
    pub has_user_folder: bool,
}

pub fn add_functions(context: &mut Context) -> Result<(), DeclarationError> {
    context.add_function(WITHIN, |This(path): This<Arc<String>>, folder: Arc<String>| {
        settled(within(&path, &folder))
    })?;
    context.add_function(
        STARTS_WITH_FOLDER,
        |This(path): This<Arc<String>>, prefix: Arc<String>| {
            settled(starts_with_folder(&path, &prefix))
        },
    )?;
    context.add_function(EQUALS, |left: Value, right: Value| settled(equals(&left, &right)))?;
    context.add_function(DIFFERS, |left: Value, right: Value| {
        settled(equals(&left, &right).map(|is_equal| !is_equal))
    })?;
    context.add_function(IS_IN, |value: Value, container: Value| settled(is_in(&value, &container)))
}

/// A missing answer is an error, which CEL carries through `!`, `&&` and `||`.
fn settled(answer: Option<bool>) -> Result<bool, ExecutionError> {
    answer.ok_or_else(|| ExecutionError::function_error("condition", "it can be read in two ways"))
}

/// Puts the stricter functions into `node`, and refuses a `within` that could never be evaluated.
pub fn make_strict(node: &mut IdedExpr, paths: &mut PathUse) -> Result<(), String> {
    if let Expr::Call(call) = &mut node.expr {
        match call.func_name.as_str() {
            operators::EQUALS => call.func_name = EQUALS.into(),
            operators::NOT_EQUALS => call.func_name = DIFFERS.into(),
            operators::IN => call.func_name = IS_IN.into(),
            "startsWith" if call.args.first().is_some_and(is_folder_prefix) => {
                call.func_name = STARTS_WITH_FOLDER.into();
                paths.has_folder_prefix = true;
                paths.has_user_folder |= call.args.iter_mut().any(has_user_name);
            }
            WITHIN => {
                check_within(call)?;
                paths.has_user_folder |= call.args.iter_mut().any(has_user_name);
            }
            _ => {}
        }
    }
    children(node).into_iter().try_for_each(|child| make_strict(child, paths))
}

fn check_within(call: &CallExpr) -> Result<(), String> {
    let (Some(_), [folder]) = (&call.target, &call.args[..]) else {
        return Err("`within` takes one folder, as in `args.path.within(\"/srv\")`".into());
    };
    match &folder.expr {
        Expr::Literal(LiteralValue::String(folder)) if is_usable_folder(folder) => Ok(()),
        Expr::Literal(_) => {
            Err("the folder of `within` is a path such as \"/srv\", with no `~`, `..` or drive"
                .into())
        }
        _ => Ok(()),
    }
}

/// Whether the text that `node` gives looks like `/srv/…`.
fn is_folder_prefix(node: &IdedExpr) -> bool {
    let text = sketch(node);
    let first_segment = text.strip_prefix('/').and_then(|rest| rest.split_once('/'));
    first_segment.is_some_and(|(segment, _)| !segment.is_empty())
}

/// The text of a sum of strings, with `_` for each part that is not written out.
fn sketch(node: &IdedExpr) -> String {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => text.inner().into(),
        Expr::Call(call) if call.func_name == operators::ADD => {
            call.args.iter().map(sketch).collect()
        }
        _ => "_".into(),
    }
}

fn has_user_name(node: &mut IdedExpr) -> bool {
    if let Expr::Select(select) = &node.expr
        && matches!(&select.operand.expr, Expr::Ident(name) if name == "user")
    {
        return select.field == "name";
    }
    children(node).into_iter().any(has_user_name)
}

fn children(node: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    match &mut node.expr {
        Expr::Select(select) => vec![&mut select.operand],
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => {
            let parts = map.entries.iter_mut().flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            });
            parts.collect()
        }
        Expr::Comprehension(each) => vec![&mut each.iter_range, &mut each.loop_step],
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    }
}
