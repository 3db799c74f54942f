//! Signing the gateway in to an OAuth server, from the console.

use askama::Template;
use http::StatusCode;

use super::Visit;
use super::page::{Frame, Page, Setback, html_as, status_of};
use super::text::Prose;
use crate::admin::request::bad;
use crate::http::HttpError;
use crate::outbound::oauth::Progress;

/// A sign-in that the visitor may make.
pub struct Account {
    /// `None` if everybody shares it.
    user: Option<String>,
    pub is_needed: bool,
}

#[derive(Template)]
#[template(path = "oauth.html")]
struct SigningIn<'a> {
    frame: &'a Frame,
    server: &'a str,
    id: &'a str,
    /// The provider's page.
    url: Option<String>,
    is_done: bool,
    failure: Option<Prose>,
    setback: Option<Setback>,
}

impl Visit<'_> {
    pub(super) fn account(&self, server: &str) -> Option<Account> {
        let outbound = &self.admin.control.context.outbound;
        let of = |user: Option<&str>| {
            let account = outbound.account_of(&self.table.desired, server, user).ok()?;
            Some(Account { user: user.map(Into::into), is_needed: account.needs_login() })
        };
        let own = self.actor.user.as_deref().and_then(|user| of(Some(user)));
        own.or_else(|| of(None).filter(|_| self.actor.is_admin))
    }

    pub(super) async fn oauth_start(&self, server: &str) -> Page {
        self.group(server)?;
        let none = || HttpError::new(StatusCode::FORBIDDEN, "This server has no sign-in for you");
        let user = self.account(server).ok_or_else(none)?.user;
        let only_for = self.actor.only_user().map(Into::into);
        let started = self.admin.start_login(server, user, only_for).await?;
        self.signing_in(server, &started.id, Some(started.url.clone()), None)
    }

    pub(super) async fn oauth_paste(&self, server: &str, id: &str) -> Page {
        self.group(server)?;
        let pasted = self.admin.logins.paste(id, self.form.get("redirect")).await;
        self.oauth_progress(server, id, pasted.err().map(|error| Setback::new(&bad(error))))
    }

    pub(super) fn oauth_progress(&self, server: &str, id: &str, setback: Option<Setback>) -> Page {
        self.group(server)?;
        self.signing_in(server, id, None, setback)
    }

    fn signing_in(
        &self,
        server: &str,
        id: &str,
        url: Option<String>,
        setback: Option<Setback>,
    ) -> Page {
        let (is_done, failure) = match self.admin.progress(id) {
            Ok(Progress::Waiting) => (false, None),
            Ok(Progress::Done) => (true, None),
            Ok(Progress::Failed(why)) | Err(HttpError { message: why, .. }) => {
                (false, Some(Prose::sentence(&why)))
            }
        };
        let page = SigningIn { frame: &self.frame, server, id, url, is_done, failure, setback };
        html_as(status_of(page.setback.as_ref()), &page)
    }
}
