//! Handing a request to whatever is mounted on the listener.

use std::net::SocketAddr;
use std::sync::Arc;

use http::header::CONNECTION;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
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
    /// Of the connection or the HTTP/2 stream that it came on.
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

/// The other end of a TCP connection.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: SocketAddr,
    pub speaks_tls: bool,
}

pub async fn route_request(
    router: &impl Router,
    tables: &TableHandle,
    request: Request<Incoming>,
    peer: Peer,
    slot: &Arc<Slot>,
) -> Response<ResponseBody> {
    let (head, body) = request.into_parts();
    let table = tables.load();
    let settings = &table.desired.settings;
    if settings.tls.is_some() && !peer.speaks_tls {
        return refuse_plain_http();
    }
    let client = client_address(&settings.trusted_proxies, &head.headers, peer.address);
    let mut response = router.route(HttpRequest { table, head: &head, body, client, slot }).await;
    reuse_header_map(head.headers, &mut response);
    response
}

/// Not a redirect, which would let a client go on sending its key in the clear.
fn refuse_plain_http() -> Response<ResponseBody> {
    let message = "This port speaks only HTTPS; use https:// in the URL";
    let mut response = HttpError::new(StatusCode::BAD_REQUEST, message).to_response();
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response.map(ResponseBody::Whole)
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
