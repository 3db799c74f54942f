//! Starting, watching and stopping a server's process or container.

mod docker;
mod process;

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};

use crate::config::{self, Launch, Runtime};
use crate::secret::Secret;
use crate::store::StateFolder;

pub type Reader = Box<dyn AsyncRead + Send + Unpin>;
pub type Sink = Box<dyn AsyncWrite + Send + Unpin>;

/// One server, with the settings that it must be restarted to change.
#[derive(Clone)]
pub struct Job {
    pub server: Arc<str>,
    pub launch: Arc<Launch>,
    /// That of `launch` and, for a container, of where it runs.
    pub fingerprint: [u8; 32],
    /// The id of its image, once that has been pulled or built.
    image: Arc<tokio::sync::Mutex<Option<String>>>,
}

pub enum Endpoint {
    Pipes {
        stdin: Sink,
        stdout: Reader,
    },
    /// It may be a while before anything listens there.
    Http {
        url: Secret,
        health_check: Option<Secret>,
    },
    /// It ended before it had an address.
    Gone,
}

pub struct Running {
    pub endpoint: Endpoint,
    pub stderr: Reader,
    pub handle: Handle,
}

pub enum Handle {
    Process(Box<process::ProcessGroup>),
    Container(Box<docker::Container>),
}

impl Job {
    pub fn new(server: &Arc<str>, launch: &Arc<Launch>, docker: &config::Docker) -> Self {
        let mut fingerprint = launch.fingerprint();
        if matches!(launch.runtime, Runtime::Container(_)) {
            let place = serde_json::json!([
                server,
                crate::util::hex(&fingerprint),
                docker.host,
                docker.network
            ])
            .to_string();
            fingerprint.copy_from_slice(
                aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, place.as_bytes()).as_ref(),
            );
        }
        Self { server: server.clone(), launch: launch.clone(), fingerprint, image: Arc::default() }
    }

    /// Whether two of it at once could spoil each other's files.
    pub fn writes_shared_data(&self) -> bool {
        let is_writable = |volume: &String| {
            let mut parts = volume.split(':').skip(1);
            parts.next().is_some() && !parts.any(|modes| modes.split(',').any(|mode| mode == "ro"))
        };
        match &self.launch.runtime {
            Runtime::Process(_) => true,
            Runtime::Container(container) => container.volumes.iter().any(is_writable),
            Runtime::Remote { .. } => false,
        }
    }
}

pub struct Launcher(Arc<docker::Engine>);

impl Launcher {
    pub fn new(state: &StateFolder, is_daemon: bool) -> Self {
        Self(docker::Engine::new(state, is_daemon))
    }

    pub fn configure(&self, settings: &config::Docker) {
        self.0.settings.store(Arc::new(settings.clone()));
    }

    /// Says what the files want, so that containers left by an earlier run are kept or removed.
    pub fn expect<'a>(&self, jobs: impl Iterator<Item = &'a Job>) {
        self.0.expect(jobs);
    }

    /// Call once everything has been stopped.
    pub async fn finish(&self) {
        self.0.finish().await;
    }

    /// Does the slow part, which can overlap a predecessor. Returns the image, if there is one.
    pub async fn prepare(
        &self,
        job: &Job,
        report: docker::Report<'_>,
    ) -> Result<Option<String>, String> {
        match &job.launch.runtime {
            Runtime::Container(container) => self.0.prepare(job, container, report).await.map(Some),
            _ => Ok(None),
        }
    }

    pub async fn digest(&self, image: &str) -> Result<String, String> {
        self.0.digest(image).await
    }

    pub async fn start(&self, job: &Job, image: Option<String>) -> Result<Running, String> {
        match (&job.launch.runtime, image) {
            (Runtime::Process(process), _) => process::start(process),
            (_, Some(image)) => self.0.start(job, image).await,
            (_, None) => Err("it is neither a process nor a container".into()),
        }
    }
}

impl Handle {
    /// Returns, with the cause, once it has ended.
    pub async fn exited(&mut self) -> String {
        match self {
            Self::Process(group) => group.exited().await,
            Self::Container(container) => container.exited().await,
        }
    }

    /// What else may be said about its end, given its last output.
    pub fn hint(&self, stderr: &[String]) -> &'static str {
        match self {
            Self::Process(_) => "",
            Self::Container(_) => docker::Container::hint(stderr),
        }
    }

    pub async fn stop(self) {
        match self {
            Self::Process(group) => group.stop().await,
            Self::Container(container) => container.stop().await,
        }
    }
}
