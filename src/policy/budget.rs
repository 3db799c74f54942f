//! How much one call's expressions may read, compute and build.
//!
//! Work is counted in steps and never timed, so a call gets the same answer on every machine and
//! from `can-i`. A step is about 25 ns of a release build.

use bytesize::ByteSize;
use cel::ExecutionError;

use super::size::Size;

pub const MAX_VALUES: usize = 100_000;
pub const MAX_REGEX_BYTES: usize = 4096;

const BASE_STEPS: usize = 1_000_000;
/// Added for each value that is read, so that work in proportion to the arguments fits.
const STEPS_PER_VALUE_READ: usize = 1000;
/// Added for each expression, since it is the files that say how many there are.
const STEPS_PER_EXPRESSION: usize = 20_000;
const MAX_STEPS: usize = 40_000_000;
/// Each expression has this many even after another has used up the call's, so that a costly allow
/// does not take away what a plain one grants.
const MIN_STEPS_PER_EXPRESSION: usize = 1000;
/// About a millisecond, which an async worker can spare.
const BRIEF_STEPS: usize = 40_000;
const BRIEF_STEPS_PER_BYTE_READ: usize = 8;
/// The size of what is read comes on top.
const BASE_MEMORY: usize = 64 << 20;

/// A limit that an expression has passed.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Limit {
    #[error("it reads more than the limit of {MAX_VALUES} values in the arguments; send fewer")]
    Values,
    #[error("it takes more than the limit of {0} steps for these arguments; send smaller ones")]
    Steps(usize),
    #[error("it needs more than the limit of {} of memory; send smaller arguments", ByteSize(*.0 as u64))]
    Memory(usize),
    #[error("a regular expression is longer than the limit of {MAX_REGEX_BYTES} bytes")]
    RegexLength,
}

impl Limit {
    /// What a caller is told when a condition has passed it.
    pub fn refusal(self) -> String {
        format!("a condition of the access rules cannot be evaluated: {self}")
    }
}

/// This only stops the evaluation. `||` and `exists` can swallow it, so the budget remembers.
impl From<Limit> for ExecutionError {
    fn from(_: Limit) -> Self {
        Self::InternalError(String::new())
    }
}

#[derive(Clone, Copy)]
pub struct Budget {
    is_brief: bool,
    steps_granted: usize,
    steps_left: usize,
    values_left: usize,
    max_memory: usize,
    /// What the running expression has put into lists and maps.
    memory_kept: usize,
    /// By the running expression. Once it is set, every charge fails.
    exceeded: Option<Limit>,
    /// By any expression of the call.
    first_exceeded: Option<Limit>,
}

impl Budget {
    pub fn full() -> Self {
        Self {
            is_brief: false,
            steps_granted: BASE_STEPS,
            steps_left: BASE_STEPS,
            values_left: MAX_VALUES,
            max_memory: BASE_MEMORY,
            memory_kept: 0,
            exceeded: None,
            first_exceeded: None,
        }
    }

    /// It does not grow with the arguments.
    pub fn brief() -> Self {
        Self { is_brief: true, steps_granted: BRIEF_STEPS, steps_left: BRIEF_STEPS, ..Self::full() }
    }

    pub fn start_expression(&mut self) {
        self.grant(STEPS_PER_EXPRESSION);
        self.steps_left = self.steps_left.max(MIN_STEPS_PER_EXPRESSION);
        self.exceeded = None;
    }

    /// What an evaluation has built is dropped when it ends.
    pub fn end_evaluation(&mut self) -> Result<(), Limit> {
        self.memory_kept = 0;
        self.exceeded.map_or(Ok(()), Err)
    }

    pub fn first_exceeded(&self) -> Option<Limit> {
        self.first_exceeded
    }

    pub fn steps_left(&self) -> usize {
        self.steps_left
    }

    pub fn values_left(&self) -> usize {
        self.values_left
    }

    /// Records the limit, and returns the first that the running expression has passed.
    pub fn exceed(&mut self, limit: Limit) -> Limit {
        self.first_exceeded.get_or_insert(limit);
        *self.exceeded.get_or_insert(limit)
    }

    /// Call this before parsing `bytes` of the arguments. Each is parsed once, which only a brief
    /// budget may not have time for.
    pub fn before_reading(&mut self, bytes: usize) -> Result<(), Limit> {
        self.spend(if self.is_brief { bytes * BRIEF_STEPS_PER_BYTE_READ } else { 0 })
    }

    /// Counts an argument's `values`, and grows with its `size`.
    pub fn after_reading(&mut self, values: usize, size: Size) {
        self.values_left -= values;
        self.max_memory += size.memory();
        self.grant(size.weight().saturating_mul(STEPS_PER_VALUE_READ));
    }

    fn grant(&mut self, steps: usize) {
        if !self.is_brief {
            let more = steps.min(MAX_STEPS - self.steps_granted);
            self.steps_granted += more;
            self.steps_left += more;
        }
    }

    /// Fails as `spend` would, but otherwise takes nothing.
    pub fn require(&mut self, steps: usize) -> Result<(), Limit> {
        if let Some(limit) = self.exceeded {
            return Err(limit);
        }
        if steps > self.steps_left {
            self.steps_left = 0;
            return Err(self.exceed(Limit::Steps(self.steps_granted)));
        }
        Ok(())
    }

    pub fn spend(&mut self, steps: usize) -> Result<(), Limit> {
        self.require(steps)?;
        self.steps_left -= steps;
        Ok(())
    }

    /// Pays for going through a value once, or for a copy that is soon dropped.
    pub fn touch(&mut self, size: Size) -> Result<(), Limit> {
        self.spend(size.steps())?;
        self.require_memory(size.memory())
    }

    /// Pays for memory that may be held until the evaluation ends.
    pub fn keep(&mut self, bytes: usize) -> Result<(), Limit> {
        self.require_memory(bytes)?;
        self.memory_kept += bytes;
        Ok(())
    }

    pub fn require_memory(&mut self, bytes: usize) -> Result<(), Limit> {
        if bytes > self.max_memory - self.memory_kept {
            return Err(self.exceed(Limit::Memory(self.max_memory)));
        }
        Ok(())
    }
}
