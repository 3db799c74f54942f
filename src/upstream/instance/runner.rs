//! Starting, serving and stopping an instance: the I/O behind its supervisor's states.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tracing::Instrument;

use tokio::time::timeout;

use super::connector::{Connector, Target};
use super::handle::{Instance, Purpose};
use super::idle::until_idle;
use super::launched::Launched;
use super::lease::Lease;
use super::lifecycle::Diagnosis;
use super::refresh::CatalogRefresh;
use super::twin::Twin;
use crate::config::Runtime;
use crate::launch::Endpoint;
use crate::outbound::Client;
use crate::protocol::{CallError, Culprit, Revision};
use crate::telemetry;
use crate::upstream::session::{Connection, SubscriptionSync, until_unhealthy};
use crate::upstream::transport::CloseReason;

/// After a failure, how long pending calls wait for an exit status that would explain it.
const EXIT_TIMEOUT: Duration = Duration::from_millis(200);
/// How much longer the instance's status waits for it, since a busy Docker engine is slow to tell.
const LATE_EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// A process that the server has started may keep its stdout open.
const LAST_ANSWERS_TIMEOUT: Duration = Duration::from_secs(2);

/// Holds whatever a start has set up, so that it can be undone even if the start is cancelled.
pub struct Runner {
    instance: Arc<Instance>,
    connector: Connector,
    launched: Option<Launched>,
    /// Kept from the handshake until the clean-up, so that a stop or a failure can close it.
    connection: Option<Arc<Connection>>,
    /// Passed from [`Runner::start`] to [`Runner::serve`].
    session: Option<(Session, CatalogRefresh)>,
    twin: Option<Twin>,
}

/// What [`Runner::serve`] looks after.
struct Session {
    connection: Arc<Connection>,
    /// For a tenant of an HTTP server, the primary's connection at the time of its start.
    primary: Option<Arc<Connection>>,
    subscriptions: SubscriptionSync,
}

impl Runner {
    pub fn new(instance: Arc<Instance>) -> Self {
        let connector = Connector::default();
        Self { instance, connector, launched: None, connection: None, session: None, twin: None }
    }

    /// Launches the server unless it is running, connects, subscribes and fetches the catalog.
    pub async fn start(&mut self) -> Result<Arc<Connection>, CallError> {
        let span = tracing::info_span!("start", remora.server = self.instance.server());
        let connected = self.connect().instrument(span.clone()).await;
        let instance = &self.instance;
        let mut session = connected.inspect_err(|error| {
            telemetry::mark_failed(&span, &instance.shared.redact(&error.message));
        })?;
        drop(span);

        let connection = self.connection.insert(session.connection.clone());
        self.twin = Twin::of(connection, instance);
        let preparing = async {
            session.subscriptions.start(&instance.events.subscribers, connection).await;
            CatalogRefresh::start(instance, connection).await
        };
        let lost = until_lost(instance, &mut self.launched, connection, session.primary.as_deref());
        let catalog = tokio::select! {
            prepared = preparing => prepared?,
            error = lost => return Err(error),
        };
        self.session = Some((session, catalog));
        Ok(connection.clone())
    }

    async fn connect(&mut self) -> Result<Session, CallError> {
        let shared = self.instance.shared.clone();
        let mut pinned = shared.job.launch.protocol_version.as_deref().and_then(Revision::parse);
        let mut primary_connection = None;
        if let Some(tenancy) = &self.instance.tenancy
            && !shared.speaks_stdio()
        {
            // The tenant opens a legacy session on the server that the primary has reached.
            let primary = Lease::new(&tenancy.primary, Purpose::Call).connection().await?;
            pinned = Some(primary.revision().min(Revision::NEWEST_LEGACY));
            self.connector.client = primary.client.clone();
            primary_connection = Some(primary);
        }
        let target = match &self.connector.client {
            Some(client) => Target::Client(client.clone()),
            None => Target::Endpoint(self.endpoint().await?),
        };
        let connection = tokio::select! {
            connected = self.connector.connect(&self.instance, target, pinned) => connected?,
            cause = until_exit(&mut self.launched) => return Err(CallError::unsent(cause)),
        };
        let subscriptions = SubscriptionSync::default();
        Ok(Session { connection: Arc::new(connection), primary: primary_connection, subscriptions })
    }

    /// Where the server can be reached. One that is not remote is launched for this.
    async fn endpoint(&mut self) -> Result<Endpoint, CallError> {
        #[cfg(test)]
        if let Some(endpoint) = crate::upstream::fake_server::start_if_installed() {
            return Ok(endpoint);
        }
        if let Runtime::Remote { url } = &self.instance.shared.job.launch.runtime {
            return Ok(Endpoint::Http { url: url.clone(), health_check: None, tunnel: None });
        }
        let (launched, endpoint) = Launched::start(&self.instance).await?;
        self.launched = Some(launched);
        Ok(endpoint)
    }

    /// Looks after a started instance until it fails, or until it is idle, which returns `Ok`.
    pub async fn serve(&mut self) -> Result<(), CallError> {
        let Some((session, mut catalog)) = self.session.take() else {
            return Err(CallError::unsent("it is down"));
        };
        let Session { connection, primary, mut subscriptions } = session;
        let instance = &self.instance;
        let subscribers = &instance.events.subscribers;
        let lost = until_lost(instance, &mut self.launched, &connection, primary.as_deref());
        tokio::select! {
            () = until_idle(instance) => Ok(()),
            error = until_unhealthy(&connection) => Err(error),
            error = lost => Err(error),
            error = catalog.keep_fresh() => Err(error),
            never = instance.events.updates.deliver_deferred(subscribers) => match never {},
            never = subscriptions.keep_in_sync(subscribers, &connection) => match never {},
        }
    }

    /// Gives up a connection whose session the server has lost. The container keeps running.
    pub fn drop_lost_session(&mut self) {
        if let Some(connection) = self.connection.take() {
            connection.channel.state.close(&CloseReason::session_lost());
        }
    }

    /// Closes the connection after a failure, and finds out what happened. How the process or
    /// container exited, if it did, says more than `error` and replaces it.
    pub async fn diagnose(&mut self, mut error: CallError) -> Diagnosis {
        let mut exit = self.explain_exit(EXIT_TIMEOUT).await;
        // Its last answers may still be in the pipe, or wait to be parsed.
        if let (Some(exit), Some(connection)) = (&exit, &self.connection)
            && connection.client.is_none()
        {
            let state = &connection.channel.state;
            state.close(&CloseReason::new(self.instance.shared.redact(exit)));
            timeout(LAST_ANSWERS_TIMEOUT, state.output_read.cancelled()).await.ok();
        }
        self.close_failed_connection(exit.as_ref().unwrap_or(&error.message));
        // A server that the gateway has given up on exits only because its input was closed.
        if exit.is_none() && error.culprit != Culprit::Gateway {
            exit = self.explain_exit(LATE_EXIT_TIMEOUT).await;
        }

        let shared = &self.instance.shared;
        let mut last_stderr_line = None;
        if let Some(exit) = exit {
            error = CallError::sent(exit);
            last_stderr_line = line_that_says_why(shared.stderr.lock().make_contiguous());
        }
        error.message = shared.redact(&error.message).into_owned();
        let connection = self.connection.take();
        Diagnosis {
            error,
            last_stderr_line,
            has_answered_a_caller: connection
                .is_some_and(|connection| connection.channel.state.mux.has_answered_a_caller()),
            needs_login: self.client().is_some_and(Client::needs_login),
            next_start_skips_probe: self.connector.skips_probe,
        }
    }

    async fn explain_exit(&mut self, wait: Duration) -> Option<String> {
        self.launched.as_mut()?.explain_exit(&self.instance.shared, wait).await
    }

    fn close_failed_connection(&self, cause: &str) {
        let Some(connection) = &self.connection else { return };
        let reason = CloseReason::new(self.instance.shared.redact(cause));
        // An HTTP server that this instance did not launch keeps running, and may yet answer the
        // pending calls, since each has a stream of its own.
        if connection.client.is_some() && self.launched.is_none() {
            connection.channel.state.close(&reason);
        } else {
            connection.channel.state.end(&reason);
        }
    }

    /// For a server on HTTP, the client that this run used.
    pub fn client(&self) -> Option<&Client> {
        self.connector.client.as_ref()
    }

    /// Fails the pending calls of a healthy instance, and ends its session.
    pub async fn disconnect(&self) {
        if let Some(connection) = &self.connection {
            let reason = CloseReason::new("it was stopped");
            connection.channel.state.close(&reason);
            connection.channel.flush().await;
            connection.channel.state.end(&reason);
            connection.channel.delete_session().await;
        }
    }

    /// Undoes the start, and waits until the process or container has stopped.
    pub async fn clean_up(&mut self) {
        self.session = None;
        self.connection = None;
        self.connector.client = None;
        if let Some(twin) = self.twin.take() {
            twin.stop().await;
        }
        if let Some(launched) = self.launched.take() {
            launched.stop().await;
        }
    }
}

/// The last line, unless one shortly before it names an error: Node ends with a stack and its version.
fn line_that_says_why(stderr: &[String]) -> Option<String> {
    const LINES_OF_A_CRASH: usize = 30;
    let names_error = |line: &&String| {
        let is_stack_frame = line.starts_with(char::is_whitespace);
        let line = line.to_lowercase();
        !is_stack_frame
            && ["error:", "error [", "exception:", "fatal", "panic"]
                .iter()
                .any(|word| line.contains(word))
    };
    stderr.iter().rev().take(LINES_OF_A_CRASH).find(names_error).or(stderr.last()).cloned()
}

/// Waits until the server exits or either connection closes, and says why.
async fn until_lost(
    instance: &Instance,
    launched: &mut Option<Launched>,
    connection: &Connection,
    primary: Option<&Connection>,
) -> CallError {
    let primary_closed = async {
        match primary {
            // A session in the primary's container ends with it. One on a remote server does not.
            Some(primary) if !instance.shared.is_remote() => primary.channel.state.closed().await,
            _ => pending().await,
        }
    };
    tokio::select! {
        cause = until_exit(launched) => CallError::sent(cause),
        reason = connection.channel.state.closed() => reason.to_sent_error(),
        reason = primary_closed => reason.to_sent_error(),
    }
}

async fn until_exit(launched: &mut Option<Launched>) -> String {
    match launched {
        Some(launched) => launched.exited().await,
        None => pending().await,
    }
}
