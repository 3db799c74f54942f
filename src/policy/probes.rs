//! The functions that `metering.rs` puts around operands. Each pays for what is about to be done
//! with a value, and passes the value on.

use cel::common::types::{CelDouble, CelInt, CelList, CelMap, CelMapKey};
use cel::common::value::{CowVal, Val};
use cel::{Context, DeclarationError, ExecutionError};

use super::meter::{Meter, Outcome, add_metered};
use super::size::Size;

/// The value is gone through or copied.
pub const TOUCH: &str = "@touch";
/// It is copied into a list or a map.
pub const KEEP: &str = "@keep";
/// A list or a map is only asked for its size or for one member.
pub const PEEK: &str = "@peek";
/// It stands after `in`.
pub const SEARCH: &str = "@search";
/// It stands in `[…]`.
pub const INDEX: &str = "@index";
/// A macro loops over it. The second argument is the steps of one round.
pub const LOOP: &str = "@loop";

const STEPS_PER_SORTED_KEY: usize = 16;

pub fn add_probes(context: &mut Context) -> Result<(), DeclarationError> {
    add_metered(context, TOUCH, touch)?;
    add_metered(context, KEEP, keep)?;
    add_metered(context, PEEK, peek)?;
    add_metered(context, SEARCH, search)?;
    add_metered(context, INDEX, index)?;
    add_metered(context, LOOP, start_loop)
}

fn last<'b, 'v>(operands: &mut Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    operands.pop().ok_or_else(ExecutionError::missing_argument_or_target)
}

fn touch<'b, 'v>(mut operands: Vec<CowVal<'b, 'v>>, meter: &mut Meter) -> Outcome<'b, 'v> {
    let value = last(&mut operands)?;
    meter.budget.touch(Size::of(&*value))?;
    Ok(value)
}

fn keep<'b, 'v>(mut operands: Vec<CowVal<'b, 'v>>, meter: &mut Meter) -> Outcome<'b, 'v> {
    let value = last(&mut operands)?;
    let size = Size::of(&*value);
    // `map` and `filter` copy each item twice.
    meter.budget.spend(2 * size.steps())?;
    meter.budget.keep(size.memory())?;
    Ok(value)
}

fn peek<'b, 'v>(mut operands: Vec<CowVal<'b, 'v>>, meter: &mut Meter) -> Outcome<'b, 'v> {
    let value = last(&mut operands)?;
    if value.as_iterable().is_none() {
        meter.budget.touch(Size::of(&*value))?;
    }
    Ok(value)
}

fn search<'b, 'v>(mut operands: Vec<CowVal<'b, 'v>>, meter: &mut Meter) -> Outcome<'b, 'v> {
    let value = last(&mut operands)?;
    if value.downcast_ref::<CelMap>().is_none() {
        meter.budget.touch(Size::of(&*value))?;
    }
    Ok(value)
}

/// CEL's own error for an index like `0.5` holds a copy of the whole list.
fn index<'b, 'v>(operands: Vec<CowVal<'b, 'v>>, meter: &mut Meter) -> Outcome<'b, 'v> {
    let value = touch(operands, meter)?;
    if let Some(number) = value.downcast_ref::<CelDouble>().map(|number| *number.inner())
        && (number.fract() != 0.0 || number.abs() >= i64::MAX as f64)
    {
        return Err(ExecutionError::IndexOutOfBounds(number.into()));
    }
    Ok(value)
}

/// Pays for every round ahead, so that a loop that is too long does not start.
fn start_loop<'b, 'v>(mut operands: Vec<CowVal<'b, 'v>>, meter: &mut Meter) -> Outcome<'b, 'v> {
    let round = last(&mut operands)?.downcast_ref::<CelInt>().map_or(0, |steps| *steps.inner());
    let mut range = last(&mut operands)?;
    if let Some(map) = range.downcast_ref::<CelMap>() {
        // In a map's own random order, a loop that ends early would not always cost the same.
        meter.budget.touch(map.keys().map(|key| Size::of(key.inner())).sum())?;
        meter.budget.spend(map.len() * STEPS_PER_SORTED_KEY)?;
        let mut keys: Vec<&CelMapKey> = map.keys().collect();
        keys.sort_unstable();
        let keys: Vec<Box<dyn Val>> = keys.iter().map(|key| key.inner().clone_as_boxed()).collect();
        range = CowVal::owned(CelList::from(keys));
    }
    if let Some(list) = range.downcast_ref::<CelList>() {
        meter.budget.spend(list.len() * round as usize)?;
        // Each round copies its item.
        meter.budget.touch(Size::of(list))?;
    }
    Ok(range)
}
