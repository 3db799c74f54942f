//! The process or container of an instance, and the task that reads its stderr.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::handle::Instance;
use super::shared::ServerShared;
use crate::launch::{Endpoint, ServerHandle, ServerOutput};
use crate::protocol::{CallError, Frame};
use crate::util::LineReader;

/// Far more than is kept of a line, so that a secret is masked before the line is cut.
const MAX_STDERR_LINE_BYTES: usize = 1 << 20;
/// How long after its exit a server's last output may take to arrive.
const LAST_OUTPUT_TIMEOUT: Duration = Duration::from_millis(200);

pub struct Launched {
    handle: ServerHandle,
    stderr_reader: JoinHandle<()>,
}

impl Launched {
    /// Prepares the image if there is one, waits until the server is released, and starts it.
    pub async fn start(instance: &Instance) -> Result<(Self, Endpoint), CallError> {
        let shared = &instance.shared;
        let launcher = &shared.context.launcher;
        let report = |progress| instance.report_progress(progress);
        let prepared = launcher.prepare_image(&shared.job, &report).await;
        instance.update_status(|status| {
            status.is_prepared = prepared.is_ok();
            status.progress = None;
        });
        let image = prepared.map_err(CallError::unsent)?;

        shared.released.cancelled().await;
        let starting = launcher.start(&shared.job, image, instance.volume_owner());
        let running = starting.await.map_err(CallError::unsent)?;
        let stderr_reader = tokio::spawn(read_stderr(shared.clone(), running.stderr));
        Ok((Self { handle: running.handle, stderr_reader }, running.endpoint))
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

async fn read_stderr(shared: Arc<ServerShared>, stderr: ServerOutput) {
    let mut lines = LineReader::new(stderr);
    while let Some(frame) = lines.next(|| MAX_STDERR_LINE_BYTES).await {
        match frame {
            Frame::Whole(line) if line.trim_ascii().is_empty() => {}
            Frame::Whole(line) => shared.log(&String::from_utf8_lossy(line.trim_ascii_end())),
            Frame::TooLong(_) | Frame::NoRoom(..) => shared.log("skipped a line of over 1 MiB"),
        }
    }
}
