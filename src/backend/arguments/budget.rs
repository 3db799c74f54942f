//! Bounds the work of checking one call's arguments against a schema.
//!
//! That work is the product of the two, and with choices that refer to themselves it doubles with
//! each level of the arguments. The validator has no limit, and no way to be told to stop. So the
//! work is counted in steps, and unwinds when they run out. That is no panic, and logs nothing.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::prepared::invalid_arguments;
use crate::protocol::{CallError, MAX_VALUES};

#[cfg(panic = "abort")]
compile_error!("work that is over its budget is stopped by unwinding");

/// A step is about one look at a value, or one byte of memory that is kept.
const BASE_STEPS: usize = 1_000_000;
const STEPS_PER_VALUE: usize = 200;
/// Scanning this many bytes is a step.
const BYTES_PER_STEP: usize = 64;
/// Comparing a name with this many others is a step.
pub const NAMES_PER_STEP: usize = 8;
/// How often all of the arguments may be scanned. A value is scanned once for each level above it.
const SCANS: usize = 32;
/// Half of a thread's stack.
const MAX_STACK_BYTES: usize = 1 << 20;
/// What a `pattern` costs cannot be counted from outside its engine, so it is timed.
const MAX_CPU_TIME: Duration = Duration::from_secs(5);
/// Reading that clock is a system call, which small arguments are spared.
const SCANS_BETWEEN_TIMINGS: usize = 16;

thread_local! {
    static SCANS_MADE: Cell<usize> = const { Cell::new(0) };
    /// The thread's CPU time when it was first read for this work.
    static FIRST_TIMING: Cell<Option<Duration>> = const { Cell::new(None) };
    /// `None` outside [`within_budget`].
    static STEPS_LEFT: Cell<Option<usize>> = const { Cell::new(None) };
    /// Where the stack stood when the work began.
    static STACK_START: Cell<usize> = const { Cell::new(0) };
}

pub struct OverBudget;

impl From<OverBudget> for CallError {
    fn from(_: OverBudget) -> Self {
        invalid_arguments(
            "checking them against the tool's schema is past the limit on that work; send fewer \
             values, or nest them less deep",
        )
    }
}

/// Runs `work` on arguments of `size` bytes. It must hold no lock, and change nothing that lasts.
pub fn within_budget<T>(size: usize, work: impl FnOnce() -> T) -> Result<T, OverBudget> {
    let most_values = MAX_VALUES.min(size / 2);
    let steps = BASE_STEPS + STEPS_PER_VALUE * most_values + size / BYTES_PER_STEP * SCANS;
    STEPS_LEFT.set(Some(steps));
    STACK_START.set(stack_position());
    SCANS_MADE.set(0);
    FIRST_TIMING.set(None);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    STEPS_LEFT.set(None);
    outcome.map_err(|cause| match cause.downcast() {
        Ok(over_budget) => *over_budget,
        Err(panic) => resume_unwind(panic),
    })
}

/// Ends the work in [`within_budget`] if that has run out of steps, or of stack.
pub fn spend(steps: usize) {
    let Some(left) = STEPS_LEFT.get() else { return };
    if steps > left || STACK_START.get().abs_diff(stack_position()) > MAX_STACK_BYTES {
        resume_unwind(Box::new(OverBudget));
    }
    STEPS_LEFT.set(Some(left - steps));
}

pub fn spend_on_scan(bytes: &[u8]) {
    spend(1 + bytes.len() / BYTES_PER_STEP);
    SCANS_MADE.set(SCANS_MADE.get() + 1);
    if SCANS_MADE.get().is_multiple_of(SCANS_BETWEEN_TIMINGS) && is_past_cpu_time() {
        spend(usize::MAX);
    }
}

fn is_past_cpu_time() -> bool {
    let now = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let first = FIRST_TIMING.get().unwrap_or(now);
    FIRST_TIMING.set(Some(first));
    now.saturating_sub(first) > MAX_CPU_TIME
}

fn stack_position() -> usize {
    let local = 0_u8;
    (&raw const local).addr()
}
