//! Calls to a legacy server that wait, between two requests, for a modern client's answers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::request_state::ANSWER_TIMEOUT;
use crate::capacity::{Charge, REQUEST_COST};
use crate::protocol::{
    CallError, Json, Method, Object, Outcome, Peer, PeerEvent, RpcError, translate, unique_id,
};

const MAX_PENDING_PER_USER: usize = 256;

type Reply = Result<Outcome, CallError>;

/// A call that can outlive the request that began it. Dropping it cancels it.
pub struct SuspendedCall {
    reply: BoxFuture<'static, Reply>,
    /// The peer that the server reaches. Its events go on to the peer of the current round.
    inbox: Arc<Peer>,
    unanswered: Vec<OpenQuestion>,
}

struct OpenQuestion {
    /// Its key in `inputRequests`, and so in `inputResponses`.
    key: String,
    request: Json,
    answer: oneshot::Sender<Outcome>,
}

pub enum RoundEnd {
    Finished(Reply),
    /// The server waits for the answers to these `inputRequests`.
    NeedsInput(SuspendedCall, Object),
}

impl SuspendedCall {
    /// `send` makes the call, on behalf of the peer that it is given. That is a copy of `client`,
    /// because `client` itself ends with the current request.
    pub fn new(client: &Peer, send: impl FnOnce(Arc<Peer>) -> BoxFuture<'static, Reply>) -> Self {
        let inbox = Peer::new(client.revision, client.abilities, client.client);
        let inbox = inbox.with_notifications(client.log_level, client.progress_token.clone());
        let inbox = Arc::new(inbox.charged_to(client.memory.clone()));
        Self { reply: send(inbox.clone()), inbox, unanswered: Vec::new() }
    }

    /// Runs until the call ends or needs an answer.
    pub async fn run_round(mut self, client: &Peer) -> RoundEnd {
        let reply = std::future::poll_fn(|cx| {
            let reply = self.reply.poll_unpin(cx);
            self.take_events(cx, client);
            match reply {
                Poll::Ready(reply) => Poll::Ready(Some(reply)),
                Poll::Pending if self.unanswered.is_empty() => Poll::Pending,
                Poll::Pending => Poll::Ready(None),
            }
        });
        if let Some(reply) = reply.await {
            return RoundEnd::Finished(reply);
        }
        let mut requests = Object::new();
        for question in &self.unanswered {
            requests.push(&question.key, question.request.clone());
        }
        RoundEnd::NeedsInput(self, requests)
    }

    /// Passes progress and logs on to the client, and collects the questions.
    fn take_events(&mut self, cx: &mut Context<'_>, client: &Peer) {
        while let Poll::Ready(event) = self.inbox.poll_event(cx) {
            match event {
                PeerEvent::Notification(Method::Progress, params) => {
                    client.forward_progress(params)
                }
                PeerEvent::Notification(Method::Log, params) => client.forward_log(params),
                PeerEvent::Notification(..) => {}
                PeerEvent::Question(question) => self.unanswered.push(OpenQuestion {
                    key: question.id.to_string(),
                    request: translate::input_request(&question.method, question.params).into(),
                    answer: question.answer,
                }),
            }
        }
    }

    /// A question that is left unanswered is asked again in the next round.
    fn answer(&mut self, responses: &Object) {
        for question in self.unanswered.extract_if(.., |question| responses.has(&question.key)) {
            question.answer.send(Ok(responses.object(&question.key).unwrap_or_default())).ok();
        }
    }
}

#[derive(Default)]
pub struct PendingCalls {
    calls: Mutex<Calls>,
}

#[derive(Default)]
struct Calls {
    by_id: HashMap<u64, PendingCall>,
    /// Has no entry for a user with none.
    count_by_user: HashMap<Option<Arc<str>>, usize>,
}

struct PendingCall {
    call: SuspendedCall,
    user: Option<Arc<str>>,
    /// Takes the place of the charge for the request that began it.
    _charge: Charge,
    /// The task that removes this entry. Resuming the call stops it.
    _expiry: AbortOnDropHandle<()>,
}

impl PendingCalls {
    /// Keeps a call until it is resumed, `ANSWER_TIMEOUT` has passed, or `cancelled` ends.
    /// Returns its id.
    pub fn insert(
        self: &Arc<Self>,
        call: SuspendedCall,
        user: Option<Arc<str>>,
        cancelled: impl Future + Send + 'static,
    ) -> Result<u64, CallError> {
        let charge = call.inbox.memory.charge(REQUEST_COST).map_err(CallError::answer_dropped)?;
        let mut calls = self.calls.lock();
        let count = calls.count_by_user.entry(user.clone()).or_default();
        if *count >= MAX_PENDING_PER_USER {
            return Err(CallError::sent(format!(
                "{MAX_PENDING_PER_USER} calls of this user are waiting for answers already"
            )));
        }
        *count += 1;
        let id = unique_id();
        let pending_calls = self.clone();
        let expiry = tokio::spawn(async move {
            let timed_out = timeout(ANSWER_TIMEOUT, cancelled).await.is_err();
            if let Some(pending) = pending_calls.remove(id) {
                tracing::debug!(
                    user = pending.user.as_deref(),
                    id,
                    timed_out,
                    "pending call cancelled"
                );
            }
        });
        calls.by_id.insert(
            id,
            PendingCall { call, user, _charge: charge, _expiry: AbortOnDropHandle::new(expiry) },
        );
        Ok(id)
    }

    /// Takes a call out, and gives its server the client's `inputResponses`.
    pub fn resume(&self, id: u64, responses: &Object) -> Result<SuspendedCall, RpcError> {
        let Some(PendingCall { mut call, .. }) = self.remove(id) else {
            return Err(RpcError::invalid_params(
                "The call behind this `requestState` has ended, or is on another replica; call again",
            ));
        };
        call.answer(responses);
        Ok(call)
    }

    /// The call is handed back so that it is dropped, and thereby cancelled, outside the lock.
    fn remove(&self, id: u64) -> Option<PendingCall> {
        let mut calls = self.calls.lock();
        let pending = calls.by_id.remove(&id)?;
        if let Entry::Occupied(mut count) = calls.count_by_user.entry(pending.user.clone()) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
        Some(pending)
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::time::Duration;

    use tokio::time::{Instant, sleep};
    use tokio_util::sync::CancellationToken;

    use super::*;
    use crate::protocol::{Abilities, Revision};

    fn client() -> Peer {
        Peer::new(Revision::MODERN, Abilities::QUESTIONS, None)
    }

    /// A call whose server has asked for roots, and will return the answer as its result.
    struct Asking {
        call: SuspendedCall,
        key: String,
        /// Cancelled when the call is dropped.
        dropped: CancellationToken,
    }

    async fn asking() -> Asking {
        let dropped = CancellationToken::new();
        let guard = dropped.clone().drop_guard();
        let call = SuspendedCall::new(&client(), |peer| {
            Box::pin(async move {
                let _guard = guard;
                let (_, answer) = peer.ask(Method::Roots, Object::new()).unwrap();
                Ok(answer.await.unwrap())
            })
        });
        let RoundEnd::NeedsInput(call, requests) = call.run_round(&client()).await else {
            panic!("the call did not ask");
        };
        let key = requests.iter().next().unwrap().0.to_owned();
        Asking { call, key, dropped }
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_in_the_last_second_finishes_the_call_once() {
        let calls = Arc::<PendingCalls>::default();
        let Asking { call, key, .. } = asking().await;
        let id = calls.insert(call, None, pending::<()>()).unwrap();
        sleep(Duration::from_secs(15 * 60 - 1)).await;

        let mut responses = Object::new();
        responses.push(&key, Json::literal(r#"{"roots":[]}"#));
        let call = calls.resume(id, &responses).unwrap();
        let RoundEnd::Finished(Ok(Ok(result))) = call.run_round(&client()).await else {
            panic!("the call did not finish");
        };
        assert_eq!(result.to_json().to_string(), r#"{"roots":[]}"#);
        assert!(calls.resume(id, &responses).is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_that_gets_no_answer_is_cancelled_after_fifteen_minutes() {
        let calls = Arc::<PendingCalls>::default();
        let Asking { call, dropped, .. } = asking().await;
        let start = Instant::now();
        let id = calls.insert(call, None, pending::<()>()).unwrap();
        dropped.cancelled().await;
        assert_eq!(start.elapsed().as_secs(), 15 * 60);
        assert!(calls.resume(id, &Object::new()).is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_is_cancelled_as_soon_as_its_caller_loses_access() {
        let calls = Arc::<PendingCalls>::default();
        let Asking { call, dropped, .. } = asking().await;
        let start = Instant::now();
        calls.insert(call, None, sleep(Duration::from_secs(90))).unwrap();
        dropped.cancelled().await;
        assert_eq!(start.elapsed().as_secs(), 90);
    }

    #[tokio::test(start_paused = true)]
    async fn an_unanswered_question_is_asked_again_and_gets_its_time_anew() {
        let calls = Arc::<PendingCalls>::default();
        let Asking { call, key, dropped } = asking().await;
        let start = Instant::now();
        let id = calls.insert(call, None, pending::<()>()).unwrap();
        sleep(Duration::from_secs(10 * 60)).await;

        let call = calls.resume(id, &Object::new()).unwrap();
        let RoundEnd::NeedsInput(call, requests) = call.run_round(&client()).await else {
            panic!("the call did not ask again");
        };
        assert!(requests.has(&key));
        calls.insert(call, None, pending::<()>()).unwrap();
        dropped.cancelled().await;
        assert_eq!(start.elapsed().as_secs(), 25 * 60);
    }

    #[tokio::test(start_paused = true)]
    async fn one_users_calls_leave_room_for_others_and_free_theirs_when_they_expire() {
        let calls = Arc::<PendingCalls>::default();
        let insert = async |user: &str| {
            calls.insert(asking().await.call, Some(user.into()), pending::<()>()).is_ok()
        };
        for _ in 0..MAX_PENDING_PER_USER {
            assert!(insert("ann").await);
        }
        assert!(!insert("ann").await);
        assert!(insert("bob").await);
        sleep(ANSWER_TIMEOUT + Duration::from_secs(1)).await;
        assert!(insert("ann").await);
    }
}
