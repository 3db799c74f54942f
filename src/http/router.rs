//! Handing a request to whatever is mounted on the listener.

use std::net::SocketAddr;
use std::sync::Arc;

use http::request::Parts;
use http::{HeaderMap, Request, Response};
use hyper::body::Incoming;

use super::body::ResponseBody;
use super::client::client_address;
use super::error::HttpError;
use super::guard::{self, Cors};
use super::slot::Slot;
use crate::config::Settings;
use crate::table::{Table, TableHandle};

/// A larger map would stay with an idle connection, which is not charged for it.
const MAX_REUSED_HEADERS: usize = 24;

/// Answers every request that comes to the TCP listener.
///
/// It is used as a type parameter, so that a request's future is not boxed.
pub trait Router: Send + Sync + 'static {
    fn route(
        &self,
        request: HttpRequest<'_>,
    ) -> impl Future<Output = Response<ResponseBody>> + Send;
}

/// A request whose body has not been read.
pub struct HttpRequest<'a> {
    /// The table that was current when the request came.
    pub table: Arc<Table>,
    pub head: &'a Parts,
    pub body: Incoming,
    /// Who sent it, as far as trusted proxies tell.
    pub client: SocketAddr,
    /// Of the connection that it came on.
    pub slot: &'a Arc<Slot>,
}

impl HttpRequest<'_> {
    pub fn settings(&self) -> &Settings {
        &self.table.desired.settings
    }

    /// Refuses a request that a foreign web page may have made. Only health checks skip this.
    pub fn check_host_and_origin(&self, listens_on_loopback: bool) -> Result<Cors, HttpError> {
        guard::check(self.settings(), &self.head.headers, listens_on_loopback)
    }
}

/// `peer` is the other end of the TCP connection.
pub async fn route_request(
    router: &impl Router,
    tables: &TableHandle,
    request: Request<Incoming>,
    peer: SocketAddr,
    slot: &Arc<Slot>,
) -> Response<ResponseBody> {
    let (head, body) = request.into_parts();
    let table = tables.load();
    let client = client_address(&table.desired.settings.trusted_proxies, &head.headers, peer);
    let mut response = router.route(HttpRequest { table, head: &head, body, client, slot }).await;
    reuse_header_map(head.headers, &mut response);
    response
}

/// Moves the response's headers into the request's map.
///
/// hyper keeps the response's map, and parses the connection's next request into it. The request's
/// map is already large enough for that, whereas the response's would have to grow each time.
fn reuse_header_map(mut map: HeaderMap, response: &mut Response<ResponseBody>) {
    if map.len() > MAX_REUSED_HEADERS {
        return;
    }
    map.clear();
    map.extend(response.headers_mut().drain());
    *response.headers_mut() = map;
}
