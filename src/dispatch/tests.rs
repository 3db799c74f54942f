//! The stages and their timeouts, on a real table, with the clock paused.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};

use super::{Caller, CallerRequest, Gateway, Subscriptions};
use crate::backend::{Backends, OpenApiTools};
use crate::capacity::Capacity;
use crate::config::{Desired, Loader};
use crate::launch::Job;
use crate::outbound::Outbound;
use crate::protocol::{Json, Method, Object, Outcome, Peer, code};
use crate::state::State;
use crate::store::StateFolder;
use crate::table::{CatalogSource, Credential, Observed, Scope, TableHandle, compile};
use crate::telemetry::Telemetry;
use crate::upstream::{Audience, Upstream, UpstreamContext};

/// `scale` needs a number, which Ann's rule reads. Its path needs a `name`, so without one a call
/// passes every stage and fails in `invoke`, with nothing sent.
const FILES: &str = "
tools:
  - name: scale
    server: ops
    input: {replicas: {type: integer, required: true}, name: {type: string}}
    backend: {type: rest, url: 'http://127.0.0.1:9/{name}'}
  - {name: wipe, server: ops, backend: {type: rest, url: 'http://127.0.0.1:9/'}}
roles:
  - name: staff
    allow: [{match: ops/scale, when: 'args.replicas < 3'}]
    rate_limit: 2/h
users: [{name: ann, roles: [staff]}]
";

/// An API whose document the test supplies, or never does.
const API: &str = "servers: [{name: wiki, type: openapi, spec: 'http://127.0.0.1:9/api.json'}]";

const MCP_SERVER: &str = "servers: [{name: notes, type: stdio, command: [never-run]}]";

struct Fixture {
    gateway: Arc<Gateway>,
    folder: TempDir,
    state: StateFolder,
}

impl Fixture {
    /// Serves the declared tools of `files`.
    fn new(files: &str) -> Self {
        Self::with(files, |desired, state| {
            let declared = Backends::new(Outbound::new(state), Arc::default()).observe(desired);
            Observed { declared, ..Observed::default() }
        })
    }

    /// Serves `API`, whose document is being fetched from now on.
    fn with_pending_api() -> Self {
        Self::with(API, |_, _| {
            let mut observed =
                Observed { pending_since: Some(Instant::now()), ..Observed::default() };
            observed
                .declared
                .apis
                .insert("wiki".into(), OpenApiTools { pending: true, ..OpenApiTools::default() });
            observed
        })
    }

    /// Serves `MCP_SERVER` from an upstream that is never released, and so starts nothing.
    fn with_silent_server() -> Self {
        Self::with(MCP_SERVER, |desired, state| {
            let context = UpstreamContext::for_tests(state);
            context.single_principal.store(true, Relaxed);
            let launch = desired.servers[0].launch().unwrap().any_copy().unwrap();
            let job = Job::new(&"notes".into(), launch, &desired.settings.docker);
            let upstream = Upstream::new(job, None, Audience::Operator, None, &context);
            let source = CatalogSource {
                catalogs: upstream.catalogs(),
                upstream: Some(upstream),
                is_from_lock: false,
            };
            Observed { sources: [(("notes".into(), None), source)].into(), ..Observed::default() }
        })
    }

    fn with(files: &str, observe: impl FnOnce(&Desired, &StateFolder) -> Observed) -> Self {
        let folder = TempDir::new().unwrap();
        let state = StateFolder::at(&folder.path().join("state")).unwrap();
        let desired = load(&folder, &state, files);
        let table = compile(&desired, &observe(&desired, &state), 1);
        let telemetry = Telemetry::for_tests(&state);
        let gateway = Gateway::new(
            Arc::new(TableHandle::new(table)),
            telemetry,
            Capacity::new(64 << 20),
            Arc::default(),
            &state,
            State::embedded(&state),
            true,
        );
        Self { gateway, folder, state }
    }

    /// Swaps in a table of `files` that offers nothing, and waits for nothing.
    fn reload(&self, files: &str) {
        let desired = load(&self.folder, &self.state, files);
        self.gateway.table.publish(Some(compile(&desired, &Observed::default(), 2)));
    }

    fn caller(&self, credential: Credential, scope: Scope) -> Caller {
        Caller::new(&self.gateway.table, credential, scope).unwrap()
    }

    fn ann(&self) -> Caller {
        self.caller(Credential::User("ann".into()), Scope::All)
    }

    fn operator(&self) -> Caller {
        self.caller(Credential::Operator, Scope::All)
    }

    async fn call(&self, caller: Caller, name: &str, arguments: &'static str) -> Outcome {
        let params = Object::new().with("name", name).with("arguments", Json::literal(arguments));
        self.gateway.serve_internal(caller, CallerRequest::new(Method::CallTool, params)).await
    }

    async fn list(&self, caller: Caller) {
        let request = CallerRequest::new(Method::ListTools, Object::new());
        self.gateway.serve_internal(caller, request).await.unwrap();
    }
}

fn load(folder: &TempDir, state: &StateFolder, files: &str) -> Arc<Desired> {
    let path = folder.path().join("remora.yaml");
    std::fs::write(&path, files).unwrap();
    Arc::new(Loader::new(&path, state).load().result.unwrap())
}

/// The text of a result that has `isError`.
fn tool_error(outcome: Outcome) -> String {
    let result = outcome.unwrap();
    assert!(result.is_true("isError"));
    result.get("content").unwrap().to_string()
}

async fn seconds_taken<T>(future: impl Future<Output = T>) -> (u64, T) {
    let start = Instant::now();
    let output = future.await;
    (start.elapsed().as_secs(), output)
}

/// Whether a call that was answered was denied for its arguments.
fn is_denied(outcome: crate::protocol::Outcome) -> bool {
    outcome.unwrap().to_json().to_string().contains(crate::telemetry::ARGUMENTS_DENIED)
}

#[tokio::test(start_paused = true)]
async fn a_denied_call_fails_like_an_unknown_one() {
    let fixture = Fixture::new(FILES);
    for (name, arguments) in [("absent", "{}"), ("wipe", "{}")] {
        let error = fixture.call(fixture.ann(), name, arguments).await.unwrap_err();
        assert_eq!(error.message, format!("Unknown tool: {name}"));
    }
}

#[tokio::test(start_paused = true)]
async fn rules_see_the_arguments_as_they_will_be_sent() {
    let fixture = Fixture::new(FILES);
    // As text, neither could be compared with 3, and both would be denied.
    let scale = async |arguments| fixture.call(fixture.ann(), "scale", arguments).await;
    assert!(!is_denied(scale(r#"{"replicas":"2"}"#).await));
    assert!(is_denied(scale(r#"{"replicas":"3"}"#).await));
}

#[tokio::test(start_paused = true)]
async fn the_rate_limit_comes_before_the_arguments_are_read_and_the_allowance_refills() {
    let fixture = Fixture::new(FILES);
    let allowed = async || fixture.call(fixture.ann(), "scale", r#"{"replicas":1}"#).await;
    let denied = async || fixture.call(fixture.ann(), "scale", r#"{"replicas":3}"#).await;
    assert!(is_denied(denied().await));
    assert!(allowed().await.is_ok());
    assert_eq!(allowed().await.unwrap_err().code, code::RATE_LIMITED);
    assert_eq!(denied().await.unwrap_err().code, code::RATE_LIMITED);

    sleep(Duration::from_secs(29 * 60)).await;
    assert_eq!(allowed().await.unwrap_err().message, "Rate limit reached; try again in 61 s");
    sleep(Duration::from_secs(60)).await;
    assert!(allowed().await.is_ok());
    assert_eq!(allowed().await.unwrap_err().code, code::RATE_LIMITED);
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_was_let_in_before_a_reload_is_judged_by_the_new_table() {
    let fixture = Fixture::new(FILES);
    let ann = fixture.ann();
    fixture.reload("users: [{name: bob}]");
    let error = fixture.call(ann, "scale", r#"{"replicas":1}"#).await.unwrap_err();
    assert_eq!(error.code, code::UNAUTHORIZED);
}

#[tokio::test]
async fn a_backend_that_never_answers_is_given_up_at_its_timeout() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let fixture = Fixture::new(&format!(
        "tools: [{{name: slow, backend: {{type: rest, timeout: 10m, url: 'http://{address}/'}}}}]"
    ));
    let backend = async {
        let (mut connection, _) = listener.accept().await.unwrap();
        connection.read_u8().await.unwrap();
        // Not before the request has arrived, or the clock would jump to the connect timeout.
        tokio::time::pause();
        connection
    };
    let call = seconds_taken(fixture.call(fixture.operator(), "slow", "{}"));
    let ((seconds, outcome), _connection) = tokio::join!(call, backend);
    assert_eq!(seconds, 600);
    assert!(tool_error(outcome).contains("the backend timed out after 10m"));
}

#[tokio::test]
async fn a_revocation_drops_the_notifications_that_a_slow_client_has_not_read() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let fixture = Fixture::new(&format!(
        "tools: [{{name: slow, backend: {{type: rest, url: 'http://{address}/'}}}}]
users: [{{name: ann, allow: ['*']}}]"
    ));
    let request = CallerRequest::new(Method::CallTool, Object::new().with("name", "slow"));
    let peer = request.peer.clone();
    let revocation = async {
        let connection = listener.accept().await.unwrap();
        peer.notify(Method::Progress, Object::new());
        fixture.reload("users: [{name: bob}]");
        connection
    };
    let (outcome, _connection) =
        tokio::join!(fixture.gateway.serve_internal(fixture.ann(), request), revocation);
    assert_eq!(outcome.unwrap_err().message, "The caller may no longer make this call");
    assert!(peer.poll_event(&mut Context::from_waker(Waker::noop())).is_pending());
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_a_minute_from_the_start_for_the_server_that_it_names() {
    let fixture = Fixture::with_pending_api();
    let call = async |name| seconds_taken(fixture.call(fixture.operator(), name, "{}")).await;
    let (seconds, _) = call("mail__send").await;
    assert_eq!(seconds, 0);

    sleep(Duration::from_secs(20)).await;
    let (seconds, outcome) = call("wiki__search").await;
    assert_eq!(seconds, 40);
    assert_eq!(outcome.unwrap_err().message, "Unknown tool: wiki__search");
    let (seconds, _) = call("wiki__search").await;
    assert_eq!(seconds, 0);
}

#[tokio::test(start_paused = true)]
async fn a_call_stops_waiting_when_the_catalog_arrives() {
    let fixture = Fixture::with_pending_api();
    let arrival = async {
        sleep(Duration::from_secs(25)).await;
        fixture.reload(API);
    };
    let call = seconds_taken(fixture.call(fixture.operator(), "wiki__search", "{}"));
    let ((seconds, _), ()) = tokio::join!(call, arrival);
    assert_eq!(seconds, 25);
}

#[tokio::test(start_paused = true)]
async fn a_list_waits_longer_for_a_server_at_its_own_route() {
    for (scope, expected) in [(Scope::All, 5), (Scope::Server("wiki".into()), 8)] {
        let fixture = Fixture::with_pending_api();
        let (seconds, ()) =
            seconds_taken(fixture.list(fixture.caller(Credential::Operator, scope))).await;
        assert_eq!(seconds, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_delays_all_subscriptions_of_a_request_once_and_a_renewal_not_at_all() {
    let fixture = Fixture::with_silent_server();
    let caller = fixture.caller(Credential::Operator, Scope::Server("notes".into()));
    let uris = ["notes://a", "notes://b", "notes://c"];
    let peer = Peer::silent();
    let subscriptions = Subscriptions::default();
    let subscribing = subscriptions.subscribing(&fixture.gateway, &caller, &peer);
    let subscribe = async {
        for uri in uris {
            subscribing.add(uri).await.unwrap().unwrap();
            subscribing.confirm(uri).await.unwrap();
        }
    };
    assert_eq!(seconds_taken(subscribe).await.0, 5);
    assert!(uris.iter().all(|uri| subscriptions.contains(uri)));

    let successor = Fixture::with_silent_server();
    let caller = successor.caller(Credential::Operator, caller.scope.clone());
    let subscribing = subscriptions.subscribing(&successor.gateway, &caller, &peer);
    assert_eq!(seconds_taken(subscribing.renew_all(true)).await.0, 0);
}
