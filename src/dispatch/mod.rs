//! One request: may they, where to, and what came of it.

mod arguments;
mod call;
mod claim;
mod describe;
mod listen;
mod own;
mod parked;
mod rounds;
mod route;
mod seal;
mod search;

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

pub use listen::Subscriptions;
pub use route::unknown;

use crate::policy::Limiter;
use crate::protocol::{CallError, Json, Method, Object, Outcome, Peer, RpcError, code, translate};
use crate::secret::Signer;
use crate::store::StateFolder;
use crate::table::{Credential, Principal, Scope, Table, TableHandle};
use crate::telemetry::{self, Status, Telemetry};
use crate::upstream::{Awaited, Owner};

/// How long after a server's start a listing waits for it. Some clients give up after 10 s.
const LIST_TIMEOUT: Duration = Duration::from_secs(5);
/// The same where only that server is asked for.
const SERVER_TIMEOUT: Duration = Duration::from_secs(8);
/// The same where an older catalog can stand in.
const REFRESH_TIMEOUT: Duration = Duration::from_millis(1500);

pub struct Gateway {
    pub current: Arc<TableHandle>,
    pub telemetry: Telemetry,
    pub signer: Signer,
    /// The process is shutting down: streams end, and calls finish.
    pub closing: CancellationToken,
    rates: Limiter<Option<Arc<str>>>,
    /// The `requestState` values that have come back, by their digest.
    answered: Limiter<u64>,
    parked: parked::Parked,
}

#[derive(Clone)]
pub struct Caller {
    pub table: Arc<Table>,
    pub principal: Arc<Principal>,
    pub credential: Credential,
    pub scope: Scope,
    /// A legacy session, or a stdio client.
    pub session: Option<u64>,
}

pub struct Request {
    pub id: Json,
    pub method: Method,
    /// Without `_meta`.
    pub params: Object,
    /// What is left of `_meta` to pass on.
    pub meta: Object,
    /// `Mcp-Param-*`, where the caller's revision and transport have them.
    pub mirrored: Option<HeaderMap>,
    pub peer: Arc<Peer>,
    /// Those of the caller's session, for a request that changes them.
    pub subscriptions: Option<Arc<Subscriptions>>,
}

/// How a request ends without a result.
pub enum Failure {
    Rpc(RpcError),
    /// The error is the one that an unknown name gets. Only the log tells the two apart.
    Denied(RpcError),
    Call(CallError),
}

impl From<RpcError> for Failure {
    fn from(error: RpcError) -> Self {
        Self::Rpc(error)
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Self {
        Self::Call(error)
    }
}

impl Caller {
    pub fn new(
        current: &TableHandle,
        credential: Credential,
        scope: Scope,
    ) -> Result<Self, RpcError> {
        let table = current.load();
        let principal = table.resolve(&credential).ok().filter(|principal| principal.scopes.mcp);
        let revoked = || RpcError::new(code::UNAUTHORIZED, "The caller's access has ended");
        Ok(Self {
            principal: principal.ok_or_else(revoked)?,
            table,
            credential,
            scope,
            session: None,
        })
    }

    /// Moves on to the newest table.
    fn refresh(&mut self, current: &TableHandle) -> Result<(), RpcError> {
        let Self { table, principal, .. } =
            Self::new(current, self.credential.clone(), Scope::All)?;
        (self.table, self.principal) = (table, principal);
        Ok(())
    }

    fn user(&self) -> Option<&str> {
        self.principal.user.as_deref()
    }

    fn owner(&self) -> Owner {
        Owner { user: self.principal.user.clone(), session: self.session }
    }
}

impl Request {
    /// A request of the gateway's own making, whose caller hears nothing but the result.
    pub fn new(method: Method, params: Object) -> Self {
        let (meta, peer) = (Object::new(), Arc::new(Peer::silent()));
        Self { id: Json::NULL, method, params, meta, mirrored: None, peer, subscriptions: None }
    }
}

impl Gateway {
    pub fn new(current: Arc<TableHandle>, telemetry: Telemetry, state: &StateFolder) -> Arc<Self> {
        Arc::new(Self {
            current,
            telemetry,
            signer: Signer::new(state),
            closing: CancellationToken::new(),
            rates: Limiter::default(),
            answered: Limiter::default(),
            parked: parked::Parked::default(),
        })
    }

    /// Answers a request in its caller's revision, and records it.
    pub async fn serve(
        self: Arc<Self>,
        mut caller: Caller,
        mut request: Request,
        mut record: telemetry::Call,
    ) -> Outcome {
        let (method, revision) = (request.method.clone(), request.peer.revision);
        let (caller, record_ref) = (&mut caller, &mut record);
        let served = match &method {
            Method::CallTool if caller.scope == Scope::Search => {
                Box::pin(self.search(caller, request, record_ref)).await
            }
            Method::CallTool | Method::GetPrompt | Method::ReadResource | Method::Complete => {
                self.call(caller, &mut request, record_ref).await
            }
            _ => Box::pin(self.answer_here(caller, &mut request, record_ref)).await,
        };
        translate::outcome(conclude(served, &method, record), &method, revision)
    }

    async fn answer_here(
        &self,
        caller: &mut Caller,
        request: &mut Request,
        record: &mut telemetry::Call,
    ) -> Result<Object, Failure> {
        if let Scope::Server(name) = &caller.scope {
            record.routed(name, None);
        }
        let is_modern = request.peer.revision.is_modern();
        match (&request.method, request.method.listing()) {
            (_, Some(listing)) => self.list(caller, listing, request).await,
            (Method::Discover, _) if is_modern => self.describe(caller, request).await,
            (Method::Listen, _) if is_modern => self.listen(caller, request).await,
            (Method::Initialize, _) if !is_modern => self.describe(caller, request).await,
            (Method::Ping | Method::SetLevel, _) if !is_modern => Ok(Object::new()),
            (Method::Subscribe | Method::Unsubscribe, _) if !is_modern => {
                self.change_subscription(caller, request, record).await
            }
            (other, _) => Err(RpcError::method_not_found(other.as_str()).into()),
        }
    }

    /// Waits for the catalogs that are on their way, each for as long as `patience` says.
    pub async fn settle(
        &self,
        caller: &mut Caller,
        patience: impl Fn(&crate::table::Group, Awaited) -> Duration,
    ) -> Result<(), RpcError> {
        let (mut news, began) = (self.current.subscribe(), Instant::now());
        loop {
            caller.refresh(&self.current)?;
            let groups = caller.table.reached(&caller.principal, &caller.scope);
            let deadlines = groups.filter_map(|group| {
                let awaited = group.awaited(caller.user())?;
                Some(awaited.since.min(began) + patience(group, awaited))
            });
            match deadlines.max().filter(|deadline| *deadline > Instant::now()) {
                Some(deadline) => drop(timeout_at(deadline, news.changed()).await),
                None => return Ok(()),
            }
        }
    }

    pub async fn settle_briefly(&self, caller: &mut Caller) -> Result<(), RpcError> {
        let first =
            if matches!(caller.scope, Scope::Server(_)) { SERVER_TIMEOUT } else { LIST_TIMEOUT };
        self.settle(caller, |group, awaited| match awaited.is_first {
            // The lockfile has its lists.
            true if group.server.as_ref().is_some_and(|server| server.pin.is_some())
                && group.upstreams().next().is_some() =>
            {
                Duration::ZERO
            }
            true => first,
            false => REFRESH_TIMEOUT,
        })
        .await
    }

    pub fn end_session(&self, session: u64) {
        let table = self.current.load();
        table
            .groups
            .values()
            .flat_map(|group| group.upstreams())
            .for_each(|it| it.end_session(session));
    }
}

/// The one place where a failure becomes MCP, and a line of the log.
fn conclude(served: Result<Object, Failure>, method: &Method, record: telemetry::Call) -> Outcome {
    let fail = |record: telemetry::Call, status, code, message: &str| {
        record.finish(status, Some(telemetry::Failure { code, message }));
    };
    match served {
        Ok(result) if result.is_true("isError") => {
            let first = result
                .get("content")
                .and_then(Json::items)
                .and_then(|it| it.first()?.object().ok());
            let first = first.unwrap_or_default();
            fail(record, Status::Error, None, &first.text("text").unwrap_or_default());
            Ok(result)
        }
        Ok(result) => {
            record.finish(Status::Ok, None);
            Ok(result)
        }
        Err(Failure::Call(error)) if *method == Method::CallTool => {
            fail(record, Status::Error, None, &error.message);
            Ok(error.to_tool_result())
        }
        Err(Failure::Call(error)) => conclude(Err(error.to_rpc_error().into()), method, record),
        Err(Failure::Denied(error)) => {
            fail(record, Status::Denied, Some(error.code), "denied by the access rules");
            Err(error)
        }
        Err(Failure::Rpc(error)) => {
            let status = match error.code {
                code::RATE_LIMITED => Status::RateLimited,
                code::UNAUTHORIZED => Status::Unauthorized,
                _ => Status::Error,
            };
            fail(record, status, Some(error.code), &error.message);
            Err(error)
        }
    }
}
