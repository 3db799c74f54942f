//! The process or container of an instance, and the task that reads its stderr.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::task::coop::consume_budget;
use tokio::time::{sleep, timeout};

use super::handle::Instance;
use super::shared::ServerShared;
use crate::capacity::Charge;
use crate::launch::{Endpoint, ServerHandle, ServerOutput};
use crate::protocol::{CallError, Frame};
use crate::util::{Allowance, LineReader};

/// Three pipes, the watchdog's, and a handle on each of the two processes. A container takes fewer.
pub const DESCRIPTORS_PER_PROCESS: usize = 6;
/// How long a start waits for the descriptors of a process that is stopping.
const DESCRIPTOR_TIMEOUT: Duration = Duration::from_secs(3);
/// One is not always enough, since what is free may be kept for other users.
const MAX_EVICTIONS_FOR_A_START: usize = 3;
/// Far more than is kept of a line, so that a secret is masked before the line is cut.
const MAX_STDERR_LINE_BYTES: usize = 1 << 20;
/// How long after its exit a server's last output may take to arrive.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_millis(200);
/// A server that writes more than 100,000 lines or 20 MB a second to stderr is made to wait.
const READ_COST_PER_LINE: Duration = Duration::from_micros(10);
const READ_COST_PER_BYTE: Duration = Duration::from_nanos(50);
const READ_BURST: Duration = Duration::from_secs(2);
/// It then waits for at least this long, so that the reader does not wake for every line.
const MIN_READ_PAUSE: Duration = Duration::from_millis(20);

pub struct Launched {
    handle: ServerHandle,
    stderr_reader: JoinHandle<()>,
    /// `None` for a server that always runs, for which descriptors are kept.
    _descriptors: Option<[Charge; 2]>,
}

impl Launched {
    /// Prepares the image if there is one, waits until the server is released, and starts it.
    pub async fn start(instance: &Instance) -> Result<(Self, Endpoint), CallError> {
        let shared = &instance.shared;
        let launcher = &shared.context.launcher;
        let report = |progress| instance.report_progress(progress);
        let prepared = launcher.prepare_images(&shared.job, &report).await;
        instance.update_status(|status| {
            status.is_prepared = prepared.is_ok();
            status.progress = None;
        });
        let images = prepared.map_err(CallError::unsent)?;

        shared.released.cancelled().await;
        let descriptors = charge_descriptors(instance).await?;
        let starting = launcher.start(&shared.job, images, instance.volume_owner());
        let running = starting.await.map_err(CallError::unsent)?;
        let stderr_reader = tokio::spawn(read_stderr(shared.clone(), running.stderr));
        Ok((
            Self { handle: running.handle, stderr_reader, _descriptors: descriptors },
            running.endpoint,
        ))
    }

    /// Waits until it has exited, and says how.
    pub async fn exited(&mut self) -> String {
        self.handle.exited().await
    }

    /// If it exits within `wait`, says how, with a hint drawn from its last output.
    ///
    /// It must not be called again once it has returned `Some`.
    pub async fn explain_exit(&mut self, shared: &ServerShared, wait: Duration) -> Option<String> {
        let cause = timeout(wait, self.handle.exited()).await.ok()?;
        timeout(LAST_OUTPUT_TIMEOUT, &mut self.stderr_reader).await.ok();
        Some(cause + self.handle.exit_hint(shared.stderr.lock().make_contiguous()))
    }

    pub async fn stop(self) {
        self.handle.stop().await;
        self.stderr_reader.abort();
    }
}

/// Against the user's share, and against the bound on all that is open, where idle sockets give way.
async fn charge_descriptors(instance: &Instance) -> Result<Option<[Charge; 2]>, CallError> {
    let Some(holder) = instance.holder() else { return Ok(None) };
    let context = &instance.shared.context;
    let share = context.capacity.outbound.share(holder.clone());
    let has_room = || {
        share.charge(DESCRIPTORS_PER_PROCESS).is_ok()
            && context.outbound.has_descriptors(holder.clone(), DESCRIPTORS_PER_PROCESS)
    };
    for _ in 0..MAX_EVICTIONS_FOR_A_START {
        if has_room() {
            break;
        }
        let Some(stopped) = context.user_processes.evict_for(&holder) else { break };
        timeout(DESCRIPTOR_TIMEOUT, stopped.cancelled()).await.ok();
    }
    let of_user = share.charge_within(DESCRIPTORS_PER_PROCESS, DESCRIPTOR_TIMEOUT).await?;
    let of_all = context.outbound.charge_descriptors(holder, DESCRIPTORS_PER_PROCESS).await?;
    Ok(Some([of_user, of_all]))
}

async fn read_stderr(shared: Arc<ServerShared>, stderr: ServerOutput) {
    let mut lines = LineReader::new(stderr);
    let mut allowance = Allowance::new(READ_BURST);
    let mut last_if_skipped = None;
    while let Some(frame) = lines.next(|| MAX_STDERR_LINE_BYTES).await {
        let (line, length) = match frame {
            Frame::Whole(line) => (line.slice_ref(line.trim_ascii_end()), line.len()),
            Frame::TooLong(_) | Frame::NoRoom(..) => {
                ("skipped a line of over 1 MiB".into(), MAX_STDERR_LINE_BYTES)
            }
        };
        if !line.is_empty() {
            if shared.admit_line(line.len()) {
                shared.log(&String::from_utf8_lossy(&line));
                last_if_skipped = None;
            } else {
                last_if_skipped = Some(line);
            }
        }
        allowance.spend(READ_COST_PER_LINE + READ_COST_PER_BYTE * length as u32);
        if allowance.is_overdrawn() {
            sleep(allowance.overdraft().max(MIN_READ_PAUSE)).await;
        }
        consume_budget().await;
    }
    // A server's last words often say why it has exited.
    if let Some(line) = last_if_skipped {
        shared.log(&String::from_utf8_lossy(&line));
    }
}
