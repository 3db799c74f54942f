//! The async runtime, which only the commands that need one start.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tokio::runtime::Builder;

use crate::telemetry::flush_log;

/// How many tasks are polled between checks of the sockets. It is above tokio's default, so that
/// under load calls pass each stage in batches.
const EVENT_INTERVAL: u32 = 256;
/// As much as the main thread has. In an unoptimized build, the deepest CEL expression needs 6 MiB.
const STACK_SIZE: usize = 8 << 20;
/// The stacks of tokio's default, 512, would take 4 GiB of address space.
const MAX_BLOCKING_THREADS: usize = 96;

/// Runs `work` on a new runtime. Tasks that are still running at its end are abandoned.
pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // On one core, the work-stealing scheduler would only add overhead.
    let mut builder =
        if cores == 1 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.thread_stack_size(STACK_SIZE).max_blocking_threads(MAX_BLOCKING_THREADS);
    let runtime = builder.event_interval(EVENT_INTERVAL).enable_all().build()?;
    let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(work)));
    // Dropping the runtime, as a panic would, waits for a read of stdin that nothing interrupts.
    runtime.shutdown_background();
    flush_log();
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}
