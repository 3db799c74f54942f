//! What a handler is given about a request of somebody who is signed in.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Response};

use super::layout::Layout;
use super::session::Session;
use crate::admin::Admin;
use crate::admin::actor::Actor;
use crate::admin::describe::find_user;
use crate::http::Params;
use crate::table::{Principal, Table};

pub struct RequestContext<'a> {
    pub admin: &'a Admin,
    pub headers: &'a HeaderMap,
    pub client: SocketAddr,
    /// The table that was live when the request came. It does not show the request's own edits.
    pub table: Arc<Table>,
    pub session: Session,
    /// What they may manage.
    pub actor: Actor,
    /// Which tools, prompts and resources they may use.
    pub principal: Arc<Principal>,
    pub layout: Layout,
    pub query: Params,
    /// Empty unless the request is a POST.
    pub form: Params,
}

impl RequestContext<'_> {
    /// Redirects to the page that the form names in `back`, or else to `default`.
    pub fn redirect_back(&self, default: &str) -> Response<Bytes> {
        self.layout.redirect(self.form.get_or("back", default))
    }

    /// Redirects after the user `name` may have got a password, and keeps the actor signed in.
    ///
    /// A new password ends that user's sessions, and the first admin's password ends the
    /// operator's. In both cases the actor continues in a new session as that user.
    pub fn redirect_after_password_change(&self, name: &str, path: &str) -> Response<Bytes> {
        let mut response = self.layout.redirect(path);
        if let Ok(user) = find_user(&self.admin.desired(), name)
            && user.password_hash.is_some()
            && (self.actor.is_user(name) || (self.actor.is_operator() && user.admin))
        {
            self.admin.begin_session(Some(user), self.headers, &mut response);
        }
        response
    }
}
