//! How Remora's own CEL functions reach the budget: as a variable that no source text can name.

use std::any::Any;
use std::fmt;

use cel::common::types::{CelString, DYN_TYPE, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{Context, DeclarationError, ExecutionError, FunctionContext};
use parking_lot::Mutex;

use super::budget::Budget;
use super::regex::Matchers;

pub const METER: &str = "@meter";

/// The state of one evaluation.
pub struct Meter {
    pub budget: Budget,
    pub matchers: Matchers,
}

pub type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// It gets its target, if it has one, and then its arguments.
pub type MeteredFunction = for<'b, 'v> fn(Vec<CowVal<'b, 'v>>, &mut Meter) -> Outcome<'b, 'v>;

type CelFunction =
    Box<dyn for<'b, 'v> Fn(&mut FunctionContext<'b, 'v>) -> Outcome<'b, 'v> + Send + Sync>;

pub fn add_metered(
    context: &mut Context,
    name: &str,
    function: MeteredFunction,
) -> Result<(), DeclarationError> {
    let with_meter: CelFunction = Box::new(move |call| {
        let variable = call.ptx.get_variable(METER);
        let meter = variable.as_ref().and_then(|meter| meter.downcast_ref::<MeterVariable>());
        let Some(MeterVariable(meter)) = meter else { return Err(call.error("no budget")) };
        let mut operands = std::mem::take(&mut call.args);
        if let Some(target) = call.this.take() {
            operands.insert(0, target);
        }
        let mut meter = meter.lock();
        // Fails if the budget is used up, before the function does any work.
        meter.budget.spend(0)?;
        function(operands, &mut meter)
    });
    context.add_function(name, with_meter)
}

pub fn as_text(value: &dyn Val) -> Option<&str> {
    value.downcast_ref::<CelString>().map(CelString::inner)
}

/// The lock is never contended. CEL wants its values to be `Sync`.
pub struct MeterVariable(pub Mutex<Meter>);

impl fmt::Debug for MeterVariable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(METER)
    }
}

impl StaticVal for MeterVariable {}

impl Val for MeterVariable {
    fn get_type(&self) -> &Type {
        Self::cel_type()
    }

    fn cel_type() -> &'static Type {
        &DYN_TYPE
    }

    /// No expression can name it, so none copies it.
    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(CelString::from(METER))
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}
