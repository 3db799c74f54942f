//! Rewrites an expression so that it pays for its work as it runs. The CEL library counts nothing.
//!
//! `a + b` becomes `@touch(a) + @touch(b)`, with the functions of `probes.rs`. A loop pays for its
//! nodes in every round. Outside loops, nodes are free: no caller chooses how many there are.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, Expr, LiteralValue, operators};
use cel::common::value::Val;

use super::costly_methods::{CALL_METHOD, COSTLY_METHODS};
use super::functions::{MATCHES, pays_for_itself};
use super::language::{children, constant_name, is_namespace, standard_context};
use super::probes::{INDEX, KEEP, LOOP, PEEK, SEARCH, TOUCH};
use super::regex::{Regex, Regexes};
use super::size::Size;

const STEPS_PER_NODE: usize = 5;
/// The variable in which a macro gathers its result.
const ACCUMULATOR: &str = "@result";

/// What is taken out of an expression, to be made only once.
#[derive(Default)]
pub struct Precomputed {
    /// The lists and maps that are written out.
    pub constants: Vec<Box<dyn Val>>,
    pub regexes: Regexes,
}

/// An error if a regular expression is not valid.
pub fn add_metering(expression: &mut IdedExpr) -> Result<Precomputed, String> {
    let mut precomputed = Precomputed::default();
    rewrite(expression, &mut precomputed)?;
    // The result is written out.
    wrap(expression, TOUCH);
    Ok(precomputed)
}

fn rewrite(node: &mut IdedExpr, precomputed: &mut Precomputed) -> Result<(), String> {
    if let Some(constant) = constant_collection(node) {
        node.expr = Expr::Ident(constant_name(precomputed.constants.len()));
        precomputed.constants.push(constant);
        return Ok(());
    }
    // CEL appends in place only as long as `@result + [item]` keeps that shape.
    if let Expr::Call(call) = &mut node.expr
        && call.func_name == operators::ADD
        && let [accumulator, items] = &mut call.args[..]
        && matches!(&accumulator.expr, Expr::Ident(name) if name == ACCUMULATOR)
    {
        return rewrite_parts(items, precomputed);
    }
    rewrite_parts(node, precomputed)
}

fn rewrite_parts(node: &mut IdedExpr, precomputed: &mut Precomputed) -> Result<(), String> {
    for child in children(node) {
        rewrite(child, precomputed)?;
    }
    match &mut node.expr {
        Expr::List(_) | Expr::Map(_) => {
            for child in children(node) {
                wrap(child, KEEP);
            }
        }
        Expr::Comprehension(each) => meter_loop(each),
        Expr::Call(call) => {
            compile_regex(call, &mut precomputed.regexes)?;
            meter_operands(call);
            // An optional holds a copy of the member.
            if matches!(&*call.func_name, operators::OPT_SELECT | operators::OPT_INDEX) {
                wrap(node, TOUCH);
            }
        }
        _ => {}
    }
    Ok(())
}

/// The value of a list or a map that is made of literals.
fn constant_collection(node: &mut IdedExpr) -> Option<Box<dyn Val>> {
    fn is_constant(node: &mut IdedExpr) -> bool {
        matches!(node.expr, Expr::Literal(_) | Expr::List(_) | Expr::Map(_))
            && children(node).into_iter().all(is_constant)
    }
    if is_literal(node) || !is_constant(node) {
        return None;
    }
    standard_context().resolve(node).ok()?.try_into().ok()
}

fn compile_regex(call: &CallExpr, regexes: &mut Regexes) -> Result<(), String> {
    if call.func_name == MATCHES
        && let Some(Expr::Literal(LiteralValue::String(pattern))) =
            call.args.last().map(|last| &last.expr)
    {
        let regex = Regex::compile(pattern)
            .map_err(|why| format!("the regular expression of `matches` is not valid: {why}"))?;
        regexes.insert(pattern.inner().into(), regex);
    }
    Ok(())
}

fn meter_operands(call: &mut CallExpr) {
    if COSTLY_METHODS.contains(&&*call.func_name)
        && let Some(target) = call.target.take()
    {
        let method = std::mem::replace(&mut call.func_name, CALL_METHOD.into());
        call.args.insert(0, *target);
        call.args.push(literal(LiteralValue::String(method.into())));
        return;
    }
    // The probes for the first operand, and for the others.
    let (first, others) = match &*call.func_name {
        name if pays_for_itself(name) => (None, None),
        operators::LOGICAL_AND
        | operators::LOGICAL_OR
        | operators::LOGICAL_NOT
        | operators::NOT_STRICTLY_FALSE
        | "type" => (None, None),
        // This also ends a `filter` whose test has swallowed the budget's error.
        operators::CONDITIONAL => (Some(TOUCH), None),
        operators::INDEX => (None, Some(INDEX)),
        operators::OPT_INDEX | operators::OPT_SELECT => (Some(PEEK), Some(INDEX)),
        operators::IN => (Some(TOUCH), Some(SEARCH)),
        "size" => (Some(PEEK), None),
        "startsWith" | "endsWith" => (None, Some(TOUCH)),
        _ => (Some(TOUCH), Some(TOUCH)),
    };
    let target = call.target.as_deref_mut().filter(|target| !is_namespace(target));
    for (position, operand) in target.into_iter().chain(&mut call.args).enumerate() {
        if let Some(probe) = if position == 0 { first } else { others }
            && (probe == INDEX || !is_literal(operand))
        {
            wrap(operand, probe);
        }
    }
}

fn meter_loop(each: &mut ComprehensionExpr) {
    // `all` and `exists` go on after an error in a round, but not after one in this test.
    if !is_literal(&each.loop_cond) {
        wrap(&mut each.loop_cond, TOUCH);
    }
    let round = steps_of(&mut each.loop_cond) + steps_of(&mut each.loop_step);
    let range = std::mem::take(&mut each.iter_range);
    each.iter_range = call(LOOP, vec![range, literal(LiteralValue::Int((round as i64).into()))]);
}

/// What it takes to evaluate each of its nodes once.
fn steps_of(node: &mut IdedExpr) -> usize {
    if let Expr::Literal(value) = &node.expr {
        return Size::of(&*value.to_val()).steps();
    }
    STEPS_PER_NODE + children(node).into_iter().map(steps_of).sum::<usize>()
}

fn wrap(node: &mut IdedExpr, probe: &str) {
    *node = call(probe, vec![std::mem::take(node)]);
}

fn call(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    IdedExpr {
        id: 0,
        expr: Expr::Call(CallExpr { func_name: function.into(), target: None, args }),
    }
}

fn literal(value: LiteralValue) -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Literal(value) }
}

fn is_literal(node: &IdedExpr) -> bool {
    matches!(node.expr, Expr::Literal(_))
}
