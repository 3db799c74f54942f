//! What changes during a legacy session: its log level, its subscriptions and its stream.
//!
//! A session gets an entry only once it has one of these, or has ended. One with no entry is valid,
//! since the rest of it is in its token.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::session::format_id;
use crate::dispatch::Subscriptions;
use crate::protocol::LogLevel;

const MAX_SESSIONS: usize = 50_000;
/// A session that sends nothing for this long, and has no stream open, loses its entry.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub struct SessionStore {
    by_id: Mutex<HashMap<u64, SessionState>>,
}

struct SessionState {
    last_used: Instant,
    log_level: Option<LogLevel>,
    subscriptions: Option<Arc<Subscriptions>>,
    /// Cancelled to close the notification stream, and by the stream when it closes.
    stream: Option<CancellationToken>,
    has_ended: bool,
}

#[derive(Debug, PartialEq)]
pub struct SessionEnded;

impl SessionStore {
    /// Restarts the session's idle timeout, and returns its log level.
    pub fn touch(&self, id: u64) -> Result<Option<LogLevel>, SessionEnded> {
        let mut by_id = self.by_id.lock();
        let Some(state) = by_id.get_mut(&id) else { return Ok(None) };
        state.last_used = Instant::now();
        if state.has_ended { Err(SessionEnded) } else { Ok(state.log_level) }
    }

    pub fn set_log_level(&self, id: u64, level: LogLevel) {
        self.update(id, |state| state.log_level = Some(level));
    }

    pub fn subscriptions(&self, id: u64) -> Arc<Subscriptions> {
        self.update(id, |state| state.subscriptions.get_or_insert_default().clone())
    }

    /// Registers a notification stream, and closes the previous one so that nothing is sent twice.
    ///
    /// The stream must end when the returned token is cancelled, and cancel it when it ends.
    pub fn open_stream(&self, id: u64) -> CancellationToken {
        let stream = CancellationToken::new();
        if let Some(previous) = self.update(id, |state| state.stream.replace(stream.clone())) {
            previous.cancel();
        }
        stream
    }

    /// Keeps the entry, because the session's token would otherwise still be accepted.
    pub fn end(&self, id: u64) {
        self.update(id, |state| {
            if let Some(stream) = state.stream.take() {
                stream.cancel();
            }
            state.subscriptions = None;
            state.has_ended = true;
        });
    }

    pub fn remove(&self, id: u64) {
        self.by_id.lock().remove(&id);
    }

    pub fn expire_idle(&self) {
        let expired: Vec<u64> =
            self.by_id.lock().extract_if(|_, state| state.is_idle()).map(|(id, _)| id).collect();
        for id in expired {
            tracing::debug!(session = format_id(id), "session state expired");
        }
    }

    /// Changes a session's entry, which is added if it has none.
    fn update<T>(&self, id: u64, change: impl FnOnce(&mut SessionState) -> T) -> T {
        let now = Instant::now();
        let mut by_id = self.by_id.lock();
        if by_id.len() >= MAX_SESSIONS {
            evict_older_half(&mut by_id);
        }
        let state = by_id.entry(id).or_insert_with(|| SessionState::new(now));
        state.last_used = now;
        change(state)
    }
}

/// Spares the sessions that have a stream open.
fn evict_older_half(by_id: &mut HashMap<u64, SessionState>) {
    let mut last_uses: Vec<_> = by_id.values().map(|state| state.last_used).collect();
    let (_, &mut median, _) = last_uses.select_nth_unstable(MAX_SESSIONS / 2);
    by_id.retain(|_, state| state.last_used > median || state.has_open_stream());
    let evicted = last_uses.len() - by_id.len();
    tracing::debug!(evicted, "too many sessions; dropped the state of the least recently used");
}

impl SessionState {
    fn new(now: Instant) -> Self {
        Self {
            last_used: now,
            log_level: None,
            subscriptions: None,
            stream: None,
            has_ended: false,
        }
    }

    fn has_open_stream(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| !stream.is_cancelled())
    }

    fn is_idle(&self) -> bool {
        !self.has_open_stream() && self.last_used.elapsed() >= IDLE_TIMEOUT
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const ID: u64 = 7;
    const LEVEL: LogLevel = LogLevel::Error;

    async fn sweep_after(sessions: &SessionStore, minutes: u64) {
        advance(Duration::from_secs(minutes * 60)).await;
        sessions.expire_idle();
    }

    /// Unlike `touch`, this does not count as use.
    fn has_entry(sessions: &SessionStore, id: u64) -> bool {
        sessions.by_id.lock().contains_key(&id)
    }

    #[tokio::test(start_paused = true)]
    async fn an_idle_session_loses_its_level_and_subscriptions_after_an_hour_but_stays_valid() {
        let sessions = SessionStore::default();
        sessions.set_log_level(ID, LEVEL);
        let subscriptions = Arc::downgrade(&sessions.subscriptions(ID));

        sweep_after(&sessions, 59).await;
        assert!(subscriptions.upgrade().is_some());
        sweep_after(&sessions, 1).await;
        assert!(subscriptions.upgrade().is_none());
        assert_eq!(sessions.touch(ID), Ok(None));
    }

    #[tokio::test(start_paused = true)]
    async fn each_request_restarts_the_idle_timeout() {
        let sessions = SessionStore::default();
        sessions.set_log_level(ID, LEVEL);
        for _ in 0..3 {
            sweep_after(&sessions, 59).await;
            assert_eq!(sessions.touch(ID), Ok(Some(LEVEL)));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_keeps_a_session_only_while_it_is_open() {
        let sessions = SessionStore::default();
        let stream = sessions.open_stream(ID);
        sweep_after(&sessions, 24 * 60).await;
        assert!(has_entry(&sessions, ID));

        stream.cancel();
        sessions.expire_idle();
        assert!(!has_entry(&sessions, ID));
    }

    #[test]
    fn a_second_stream_closes_the_first() {
        let sessions = SessionStore::default();
        let first = sessions.open_stream(ID);
        let second = sessions.open_stream(ID);
        assert!(first.is_cancelled());
        assert!(!second.is_cancelled());
    }

    #[test]
    fn a_session_that_changes_nothing_takes_no_memory() {
        let sessions = SessionStore::default();
        assert_eq!(sessions.touch(ID), Ok(None));
        assert!(!has_entry(&sessions, ID));
    }

    #[tokio::test(start_paused = true)]
    async fn an_ended_session_loses_its_stream_and_is_refused_while_its_client_keeps_trying() {
        let sessions = SessionStore::default();
        let stream = sessions.open_stream(ID);
        let subscriptions = Arc::downgrade(&sessions.subscriptions(ID));
        sessions.end(ID);
        assert!(stream.is_cancelled());
        assert!(subscriptions.upgrade().is_none());
        for _ in 0..3 {
            sweep_after(&sessions, 59).await;
            assert_eq!(sessions.touch(ID), Err(SessionEnded));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_full_store_drops_the_least_recently_used_half_but_no_open_stream() {
        let sessions = SessionStore::default();
        let count = MAX_SESSIONS as u64;
        let _stream = sessions.open_stream(0);
        for id in 0..count {
            sessions.set_log_level(id, LEVEL);
            if id % 1000 == 0 {
                advance(Duration::from_secs(1)).await;
            }
        }
        sessions.touch(1).unwrap();
        assert_eq!(sessions.by_id.lock().len(), MAX_SESSIONS);

        sessions.set_log_level(count, LEVEL);
        for kept in [0, 1, count * 6 / 10, count] {
            assert!(has_entry(&sessions, kept), "{kept}");
        }
        for dropped in [2, count * 4 / 10] {
            assert!(!has_entry(&sessions, dropped), "{dropped}");
        }
    }
}
