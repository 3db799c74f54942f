//! Legacy sessions. Who a session is travels in its id; only what changes within it is kept here.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::dispatch::Subscriptions;
use crate::protocol::{Abilities, Json, LogLevel, Outcome, Peer, Revision};
use crate::secret::Signer;
use crate::util::random_bytes;

const TOKEN_FORMAT: u8 = 1;
const MAX_REMEMBERED: usize = 50_000;
/// A session that is silent for this long, with no stream open, loses its level and subscriptions.
const MEMORY: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Copy)]
pub struct Session {
    pub id: u64,
    pub revision: Revision,
    pub abilities: Abilities,
}

pub fn random_id() -> u64 {
    u64::from_be_bytes(random_bytes())
}

impl Session {
    pub fn token(self, signer: &Signer, user: Option<&str>) -> String {
        let head = [TOKEN_FORMAT, self.revision as u8, self.abilities.0];
        signer.sign(
            user.unwrap_or_default().as_bytes(),
            &[&head[..], &self.id.to_be_bytes()].concat(),
        )
    }

    /// `None` unless a gateway with this key gave it to this user.
    pub fn from_token(token: &[u8], signer: &Signer, user: Option<&str>) -> Option<Self> {
        let payload = signer.verify(user.unwrap_or_default().as_bytes(), token)?;
        let [TOKEN_FORMAT, revision, abilities, id @ ..] = &payload[..] else { return None };
        Some(Self {
            id: u64::from_be_bytes(id.try_into().ok()?),
            revision: *Revision::ALL.get(usize::from(*revision))?,
            abilities: Abilities(*abilities),
        })
    }
}

struct State {
    touched: Instant,
    log_level: Option<LogLevel>,
    subscriptions: Option<Arc<Subscriptions>>,
    /// Ends its notification stream.
    stream: Option<CancellationToken>,
    has_ended: bool,
}

#[derive(Default)]
pub struct Sessions {
    states: Mutex<HashMap<u64, State>>,
    /// The calls that can be cancelled, by client and request id.
    calls: Mutex<HashMap<(u64, Json), Arc<Peer>>>,
    /// The questions that are out, by client and their own id.
    questions: Mutex<HashMap<(u64, u64), oneshot::Sender<Outcome>>>,
}

impl Sessions {
    fn change<T>(&self, id: u64, change: impl FnOnce(&mut State) -> T) -> T {
        let (touched, mut states) = (Instant::now(), self.states.lock());
        if states.len() >= MAX_REMEMBERED {
            let mut times: Vec<_> = states.values().map(|state| state.touched).collect();
            let median = *times.select_nth_unstable(MAX_REMEMBERED / 2).1;
            states.retain(|_, state| state.touched > median || state.is_listening());
        }
        let blank =
            State { touched, log_level: None, subscriptions: None, stream: None, has_ended: false };
        let state = states.entry(id).or_insert(blank);
        state.touched = touched;
        change(state)
    }

    pub fn forget_the_silent(&self) {
        self.states
            .lock()
            .retain(|_, state| state.is_listening() || state.touched.elapsed() < MEMORY);
    }

    /// Its log level, or `None` if it has ended.
    pub fn visit(&self, id: u64) -> Option<Option<LogLevel>> {
        let mut states = self.states.lock();
        let Some(state) = states.get_mut(&id) else { return Some(None) };
        state.touched = Instant::now();
        (!state.has_ended).then_some(state.log_level)
    }

    pub fn set_log_level(&self, id: u64, level: LogLevel) {
        self.change(id, |state| state.log_level = Some(level));
    }

    pub fn subscriptions(&self, id: u64) -> Arc<Subscriptions> {
        self.change(id, |state| state.subscriptions.get_or_insert_default().clone())
    }

    /// A session hears everything once, so its older stream ends. Cancel the token when done.
    pub fn open_stream(&self, id: u64) -> CancellationToken {
        let token = CancellationToken::new();
        self.change(id, |state| state.stream.replace(token.clone()))
            .inspect(CancellationToken::cancel);
        token
    }

    pub fn end(&self, id: u64) {
        self.change(id, |state| {
            state.stream.take().inspect(CancellationToken::cancel);
            (state.has_ended, state.subscriptions) = (true, None);
        });
        self.calls.lock().iter().filter(|(key, _)| key.0 == id).for_each(|(_, peer)| peer.cancel());
        self.questions.lock().retain(|key, _| key.0 != id);
    }

    /// For a session that could not come back anyway.
    pub fn end_and_forget(&self, id: u64) {
        self.end(id);
        self.states.lock().remove(&id);
    }

    pub fn begin_call(&self, client: u64, id: &Json, peer: &Arc<Peer>) {
        self.calls.lock().insert((client, id.clone()), peer.clone());
    }

    pub fn end_call(&self, client: u64, id: &Json, peer: &Arc<Peer>) {
        let (key, mut calls) = ((client, id.clone()), self.calls.lock());
        // A client may have used the id again while this call ran.
        if let Some(other) = calls.remove(&key).filter(|other| !Arc::ptr_eq(other, peer)) {
            calls.insert(key, other);
        }
    }

    pub fn cancel(&self, client: u64, id: &Json) {
        self.calls.lock().get(&(client, id.clone())).inspect(|peer| peer.cancel());
    }

    pub fn ask(&self, client: u64, id: u64, answer: oneshot::Sender<Outcome>) {
        self.questions.lock().insert((client, id), answer);
    }

    pub fn withdraw(&self, client: u64, id: u64) {
        self.questions.lock().remove(&(client, id));
    }

    pub fn answer(&self, client: u64, id: u64, outcome: Outcome) {
        if let Some(answer) = self.questions.lock().remove(&(client, id)) {
            answer.send(outcome).ok();
        }
    }
}

impl State {
    fn is_listening(&self) -> bool {
        self.stream.as_ref().is_some_and(|stream| !stream.is_cancelled())
    }
}
