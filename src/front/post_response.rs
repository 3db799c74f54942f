//! The response to a Streamable HTTP POST: plain JSON if possible, and otherwise an event stream.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use http::{Response, StatusCode};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::outgoing::{Framing, Kind, Outgoing};
use super::reply;
use crate::capacity::offloadable;
use crate::http::{ResponseBody, add_retry_headers, json_response};
use crate::protocol::code;

/// An answer that takes longer comes as a stream, whose comments keep proxies from giving up.
const JSON_RESPONSE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct ResponseOptions {
    pub is_modern: bool,
    /// If not, the response waits for the answer, and what comes before that is dropped.
    pub can_stream: bool,
}

/// Plain JSON if the answer is the first message and comes soon, and otherwise a stream.
pub async fn respond<S>(
    messages: S,
    options: ResponseOptions,
    detached_calls: &TaskTracker,
) -> Response<ResponseBody>
where
    S: Stream<Item = Outgoing> + Unpin + Send + 'static,
{
    // In a legacy revision, a client that disconnects has not cancelled its request.
    let detached_calls = if options.is_modern { None } else { Some(detached_calls.clone()) };
    let mut messages = DetachOnDrop { messages: Some(messages), detached_calls };
    // Reading the body has woken this task. Spend that wake-up before the call starts, or the call
    // would be polled once more for nothing.
    yield_to_ready_tasks().await;
    let first = loop {
        match timeout(JSON_RESPONSE_TIMEOUT, messages.next()).await {
            Ok(Some(answer)) if answer.is_answer() => {
                let response = json_answer(answer, options);
                drop(messages);
                // Answers that are ready together are then written together, which costs less CPU.
                yield_to_ready_tasks().await;
                return response;
            }
            Ok(Some(interim)) if options.can_stream => break Some(interim),
            Err(_) if options.can_stream => break None,
            Ok(Some(_)) | Err(_) => {}
            // A cancelled request gets no answer.
            Ok(None) => break None,
        }
    };
    reply::event_stream(first.map(Outgoing::into_event), messages.map(Outgoing::into_event))
}

/// Lets the other tasks that are ready run. tokio's `yield_now` would also wait for an I/O poll.
async fn yield_to_ready_tasks() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if has_yielded {
            return Poll::Ready(());
        }
        has_yielded = true;
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

fn json_answer(answer: Outgoing, options: ResponseOptions) -> Response<ResponseBody> {
    let kind = answer.kind;
    let mut response = json_response(StatusCode::OK, answer.into_bytes(Framing::Body));
    if let Kind::Error { code, retry_after_seconds } = kind {
        *response.status_mut() = error_status(code, options);
        add_retry_headers(&mut response, retry_after_seconds);
    }
    response.map(ResponseBody::Whole)
}

/// Most JSON-RPC errors come with 200. The modern revision gives a few more a status of their own.
fn error_status(error_code: i64, ResponseOptions { is_modern, .. }: ResponseOptions) -> StatusCode {
    match error_code {
        code::OVERLOADED => StatusCode::SERVICE_UNAVAILABLE,
        code::RATE_LIMITED => StatusCode::TOO_MANY_REQUESTS,
        code::UNAUTHORIZED => StatusCode::UNAUTHORIZED,
        code::METHOD_NOT_FOUND if is_modern => StatusCode::NOT_FOUND,
        code::HEADER_MISMATCH | code::MISSING_CAPABILITY if is_modern => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    }
}

/// A request's messages. If dropped before the answer, it can finish the request in a new task.
struct DetachOnDrop<S: Stream<Item = Outgoing> + Unpin + Send + 'static> {
    /// `None` once the request is over.
    messages: Option<S>,
    /// Tracks that task, for a shutdown. With `None`, dropping this cancels the request.
    detached_calls: Option<TaskTracker>,
}

impl<S: Stream<Item = Outgoing> + Unpin + Send> Stream for DetachOnDrop<S> {
    type Item = Outgoing;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Outgoing>> {
        let Some(messages) = &mut self.messages else { return Poll::Ready(None) };
        let next = ready!(messages.poll_next_unpin(cx));
        if next.as_ref().is_none_or(Outgoing::is_answer) {
            self.messages = None;
        }
        Poll::Ready(next)
    }
}

impl<S: Stream<Item = Outgoing> + Unpin + Send> Drop for DetachOnDrop<S> {
    fn drop(&mut self) {
        if let Some(detached_calls) = &self.detached_calls
            && let Some(messages) = self.messages.take()
        {
            tracing::debug!("a legacy client disconnected; its request runs on");
            detached_calls.spawn(offloadable(run_detached(messages)));
        }
    }
}

/// Runs a request up to its answer. A question cancels it, since nobody is there to answer that.
async fn run_detached(mut messages: impl Stream<Item = Outgoing> + Unpin) {
    while let Some(Outgoing { kind: Kind::Notification, .. }) = messages.next().await {}
}

#[cfg(test)]
mod tests {
    use futures_util::stream::{self, BoxStream};
    use tokio::sync::oneshot;
    use tokio::time::{Instant, sleep};

    use super::*;
    use crate::capacity::Share;
    use crate::protocol::{Json, Message, Method, Object};

    const MODERN: ResponseOptions = ResponseOptions { is_modern: true, can_stream: true };
    const LEGACY: ResponseOptions = ResponseOptions { is_modern: false, can_stream: true };

    fn outgoing(message: Message) -> Outgoing {
        Outgoing::new(message, &mut Share::unlimited().empty_charge()).unwrap()
    }

    async fn respond(
        messages: BoxStream<'static, Outgoing>,
        options: ResponseOptions,
    ) -> Response<ResponseBody> {
        super::respond(messages, options, &TaskTracker::new()).await
    }

    /// A call that answers after `seconds`. The receiver gets an error if it is cancelled before.
    fn call(seconds: u64) -> (BoxStream<'static, Outgoing>, oneshot::Receiver<()>) {
        let (finish, finished) = oneshot::channel();
        let answer = stream::once(async move {
            sleep(Duration::from_secs(seconds)).await;
            finish.send(()).ok();
            outgoing(Message::response(Json::literal("1"), Ok(Object::new())))
        });
        (answer.boxed(), finished)
    }

    fn after(first: Message, rest: BoxStream<'static, Outgoing>) -> BoxStream<'static, Outgoing> {
        stream::iter([outgoing(first)]).chain(rest).boxed()
    }

    fn progress() -> Message {
        Message::Notification { method: Method::Progress, params: Object::new() }
    }

    /// After how many seconds the response begins, and of which kind it is.
    async fn response_to(
        messages: BoxStream<'static, Outgoing>,
        options: ResponseOptions,
    ) -> (u64, &'static str) {
        let start = Instant::now();
        let kind = match respond(messages, options).await.body() {
            ResponseBody::Whole(_) => "json",
            ResponseBody::Stream(_) => "stream",
        };
        (start.elapsed().as_secs(), kind)
    }

    #[tokio::test(start_paused = true)]
    async fn a_response_becomes_a_stream_after_two_seconds_or_at_a_notification() {
        assert_eq!(response_to(call(1).0, MODERN).await, (1, "json"));
        assert_eq!(response_to(call(600).0, MODERN).await, (2, "stream"));
        assert_eq!(response_to(after(progress(), call(1).0), MODERN).await, (0, "stream"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_takes_no_stream_gets_json_however_long_it_takes() {
        let options = ResponseOptions { can_stream: false, ..MODERN };
        assert_eq!(response_to(after(progress(), call(600).0), options).await, (600, "json"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_disconnect_cancels_a_modern_call_but_not_a_legacy_one() {
        for (options, runs_on) in [(MODERN, false), (LEGACY, true)] {
            let (messages, finished) = call(600);
            drop(respond(after(progress(), after(progress(), messages)), options).await);
            assert_eq!(finished.await.is_ok(), runs_on);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_detached_call_is_cancelled_at_its_first_question() {
        let (messages, finished) = call(600);
        let method = Method::parse("elicitation/create");
        let question = Message::Request { id: Json::literal("2"), method, params: Object::new() };
        drop(respond(after(progress(), after(question, messages)), LEGACY).await);
        assert!(finished.await.is_err());
    }
}
