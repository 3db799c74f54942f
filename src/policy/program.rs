//! An expression that is ready to run within a budget.

use std::sync::{Arc, LazyLock};

use cel::common::value::Val;
use cel::{Context, ExecutionError, IdedExpr, Value};
use parking_lot::Mutex;

use super::budget::{Budget, Limit};
use super::costly_methods::{CALL_METHOD, call_method};
use super::functions::add_functions;
use super::language::{Variables, standard_context};
use super::meter::{METER, Meter, MeterVariable, add_metered};
use super::metering::{Precomputed, add_metering};
use super::probes::add_probes;
use super::regex::{Matchers, Regexes};

/// Every function, and no variable.
static FUNCTIONS: LazyLock<Context<'static, 'static>> = LazyLock::new(|| {
    let mut context = standard_context();
    // These only fail for a name that the standard library has.
    add_functions(&mut context).ok();
    add_probes(&mut context).ok();
    add_metered(&mut context, CALL_METHOD, call_method).ok();
    context
});

pub struct Program {
    expression: IdedExpr,
    constants: Vec<Box<dyn Val>>,
    regexes: Arc<Regexes>,
}

pub enum RunError {
    Exceeded(Limit),
    Failed(ExecutionError),
}

impl Program {
    pub fn new(mut expression: IdedExpr) -> Result<Self, String> {
        let Precomputed { constants, regexes } = add_metering(&mut expression)?;
        Ok(Self { expression, constants, regexes: Arc::new(regexes) })
    }

    /// Gives the result to `read`. Past a limit there is none, even if CEL has come to one.
    pub fn run<T>(
        &self,
        variables: &[(&str, &dyn Val)],
        budget: &mut Budget,
        read: impl FnOnce(&dyn Val) -> T,
    ) -> Result<T, RunError> {
        let matchers = Matchers::new(self.regexes.clone());
        let meter = MeterVariable(Mutex::new(Meter { budget: *budget, matchers }));
        let named = [variables, &[(METER, &meter as &dyn Val)]].concat();
        let variables = Variables { named: &named, constants: &self.constants };
        let functions: &Context = &FUNCTIONS;
        let mut context = functions.new_inner_scope();
        context.set_variable_resolver(&variables);
        let result = Value::resolve_val(&self.expression, &context);
        *budget = meter.0.lock().budget;
        budget.end_evaluation().map_err(RunError::Exceeded)?;
        result.map(|value| read(&*value)).map_err(RunError::Failed)
    }
}

/// Evaluates a name, or one call on literals, to see whether CEL knows it.
pub fn try_alone(expression: &IdedExpr) -> Result<Value, ExecutionError> {
    FUNCTIONS.resolve(expression)
}
