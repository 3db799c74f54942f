//! Remora's own functions: `within`, `matches`, and for conditions stricter forms of `==`, `in` and
//! of `startsWith` on a folder, which take the place of the standard ones in a parsed expression.

use cel::common::ast::{CallExpr, Expr, LiteralValue, operators};
use cel::common::types::CelBool;
use cel::common::value::{CowVal, Val};
use cel::{Context, DeclarationError, ExecutionError, IdedExpr};

use super::budget::{Budget, Limit};
use super::equality::{equals, is_in};
use super::language::children;
use super::meter::{MeteredFunction, Outcome, add_metered, as_text};
use super::path::{is_usable_folder, starts_with_folder, within};

pub const MATCHES: &str = "matches";
const WITHIN: &str = "within";
// No source text can spell these names.
const EQUALS: &str = "@equals";
const DIFFERS: &str = "@differs";
const IS_IN: &str = "@is_in";
const STARTS_WITH_FOLDER: &str = "@starts_with_folder";

/// A path is read in up to eight ways, and each is resolved and compared in two letter cases.
const STEPS_PER_PATH: usize = 64;
const STEPS_PER_PATH_BYTE: usize = 2;
const MEMORY_PER_PATH_BYTE: usize = 32;

const FUNCTIONS: [(&str, MeteredFunction); 6] = [
    (MATCHES, |operands, meter| {
        let [text, pattern] = two_texts(MATCHES, &operands)?;
        settled(Some(meter.matchers.is_match(text, pattern, &mut meter.budget)?))
    }),
    (WITHIN, |operands, meter| {
        let [path, folder] = two_texts(WITHIN, &operands)?;
        pay_for_paths(path, folder, &mut meter.budget)?;
        settled(within(path, folder))
    }),
    (STARTS_WITH_FOLDER, |operands, meter| {
        let [path, prefix] = two_texts("startsWith", &operands)?;
        pay_for_paths(path, prefix, &mut meter.budget)?;
        settled(starts_with_folder(path, prefix))
    }),
    (EQUALS, |operands, meter| {
        let [left, right] = two(&operands)?;
        settled(equals(left, right, &mut meter.budget)?)
    }),
    (DIFFERS, |operands, meter| {
        let [left, right] = two(&operands)?;
        settled(equals(left, right, &mut meter.budget)?.map(|is_equal| !is_equal))
    }),
    (IS_IN, |operands, meter| {
        let [value, container] = two(&operands)?;
        settled(is_in(value, container, &mut meter.budget)?)
    }),
];

/// What an expression does with paths.
#[derive(Default)]
pub struct PathUse {
    /// It tests for a folder with `startsWith`.
    pub has_folder_prefix: bool,
    /// It makes a folder's path from `user.name`.
    pub has_user_folder: bool,
}

pub fn add_functions(context: &mut Context) -> Result<(), DeclarationError> {
    FUNCTIONS.into_iter().try_for_each(|(name, function)| add_metered(context, name, function))
}

/// Whether the function charges the budget itself, so that its operands need no probe.
pub fn pays_for_itself(function: &str) -> bool {
    FUNCTIONS.iter().any(|(name, _)| *name == function)
}

fn two<'a>(operands: &'a [CowVal]) -> Result<[&'a dyn Val; 2], ExecutionError> {
    match operands {
        [first, second] => Ok([&**first, &**second]),
        _ => Err(ExecutionError::invalid_argument_count(2, operands.len())),
    }
}

fn two_texts<'a>(function: &str, operands: &'a [CowVal]) -> Result<[&'a str; 2], ExecutionError> {
    if let [first, second] = operands
        && let (Some(first), Some(second)) = (as_text(&**first), as_text(&**second))
    {
        return Ok([first, second]);
    }
    let types = operands.iter().map(|operand| operand.get_type().name().to_owned());
    Err(ExecutionError::no_such_member_overload(function, types.collect()))
}

fn pay_for_paths(path: &str, folder: &str, budget: &mut Budget) -> Result<(), Limit> {
    let bytes = path.len() + folder.len();
    budget.require_memory(bytes * MEMORY_PER_PATH_BYTE)?;
    budget.spend(STEPS_PER_PATH + bytes * STEPS_PER_PATH_BYTE)
}

/// A missing answer is an error, which CEL carries through `!`, `&&` and `||`.
fn settled<'b, 'v>(answer: Option<bool>) -> Outcome<'b, 'v> {
    match answer {
        Some(answer) => Ok(CowVal::owned(CelBool::from(answer))),
        None => Err(ExecutionError::function_error("condition", "it can be read in two ways")),
    }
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
