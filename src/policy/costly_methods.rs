//! CEL's string methods that can cost far more than their operands' size. Their cost is worked out
//! and paid before they run.

use cel::common::ast::{CallExpr, Expr};
use cel::common::types::{CelInt, CelList};
use cel::common::value::{CowVal, Val};
use cel::{ExecutionError, IdedExpr};

use super::budget::{Budget, Limit};
use super::language::{Variables, standard_context};
use super::meter::{Meter, Outcome, as_text};
use super::size::Size;

pub const COSTLY_METHODS: [&str; 6] =
    ["format", "indexOf", "join", "lastIndexOf", "replace", "split"];
/// It takes the method's target, its arguments, and then its name.
pub const CALL_METHOD: &str = "@call";

/// One more than any of the methods has operands, so that too many are still an error.
const OPERAND_NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
/// `1e308`, written out and with the highest precision.
const MAX_FORMATTED_NUMBER_BYTES: usize = 410;
const COMPARED_CHARACTERS_PER_STEP: usize = 64;

pub fn call_method<'b, 'v>(operands: Vec<CowVal<'b, 'v>>, meter: &mut Meter) -> Outcome<'b, 'v> {
    let operands: Vec<&dyn Val> = operands.iter().map(|operand| &**operand as _).collect();
    let [operands @ .., method] = &operands[..] else {
        return Err(ExecutionError::MissingArgumentOrTarget);
    };
    let method = as_text(*method).unwrap_or_default();
    pay_for(method, operands, &mut meter.budget)?;

    let named: Vec<_> = OPERAND_NAMES.into_iter().zip(operands.iter().copied()).collect();
    let mut names =
        named.iter().map(|&(name, _)| IdedExpr { id: 0, expr: Expr::Ident(name.into()) });
    let target = names.next().map(Box::new);
    let call = CallExpr { func_name: method.into(), target, args: names.collect() };
    let variables = Variables { named: &named, constants: &[] };
    let mut context = standard_context();
    context.set_variable_resolver(&variables);
    let result = context.resolve(&IdedExpr { id: 0, expr: Expr::Call(call) })?;
    Ok(CowVal::Owned(Box::<dyn Val>::try_from(result)?))
}

fn pay_for(method: &str, operands: &[&dyn Val], budget: &mut Budget) -> Result<(), Limit> {
    let given: Size = operands.iter().map(|&operand| Size::of(operand)).sum();
    budget.touch(given)?;
    let text = |at: usize| operands.get(at).and_then(|&text| as_text(text)).unwrap_or_default();
    // A last argument that is a number says how often at most.
    let most = operands.last().and_then(|most| most.downcast_ref::<CelInt>());
    let most = most.and_then(|most| usize::try_from(*most.inner()).ok()).unwrap_or(usize::MAX);
    let mut count_occurrences = || {
        let count = text(0).matches(text(1)).take(most.min(budget.steps_left() + 1)).count();
        budget.spend(count).map(|()| count)
    };
    match method {
        "replace" => {
            let inserted = count_occurrences()?.saturating_mul(text(2).len());
            budget.touch(given + Size::text(inserted))
        }
        "split" => {
            // The parts are made, and then converted.
            let values = 2 * count_occurrences()?;
            budget.touch(given + Size { values, bytes: 0 })
        }
        "join" => {
            let list = operands.first().and_then(|list| list.downcast_ref::<CelList>());
            let separators = list.map_or(0, |list| list.len()).saturating_mul(text(1).len());
            budget.touch(given + Size::text(separators))
        }
        "format" => {
            // `%x` formats each byte by itself.
            budget.spend(given.bytes)?;
            budget.touch(given + Size::text(given.values * MAX_FORMATTED_NUMBER_BYTES))
        }
        // `indexOf` and `lastIndexOf` decode both texts, and compare them at every position.
        _ => {
            budget.touch(Size::text(given.bytes * size_of::<char>()))?;
            let compared = text(0).len().saturating_mul(text(1).len());
            budget.spend(compared / COMPARED_CHARACTERS_PER_STEP)
        }
    }
}
