//! The page that signs the gateway in to an upstream OAuth server, and signing it out.

use askama::Template;

use crate::admin::console::alert::Alert;
use crate::admin::console::context::RequestContext;
use crate::admin::console::format::RichText;
use crate::admin::console::layout::Layout;
use crate::admin::console::paths::encode_segment;
use crate::admin::console::render::render_with_alert;
use crate::admin::error::{HttpResult, forbidden};
use crate::http::HttpError;
use crate::outbound::oauth::LoginProgress;

#[derive(Template)]
#[template(path = "oauth.html")]
struct OAuthPage<'a> {
    layout: &'a Layout,
    server: &'a str,
    login_id: &'a str,
    /// The provider's page. It is only known in the response that starts the sign-in.
    authorization_url: Option<&'a str>,
    is_done: bool,
    warning: Option<RichText>,
    failure: Option<RichText>,
    alert: Option<Alert>,
}

/// The account at a server that the actor may sign in to.
pub struct OAuthAccount<'a> {
    /// `None` if everybody shares it.
    user: Option<&'a str>,
    pub needs_login: bool,
}

impl<'a> OAuthAccount<'a> {
    /// The actor's own account or else, for an admin, the shared one.
    pub fn find(cx: &'a RequestContext, server: &str) -> Option<Self> {
        let outbound = &cx.admin.control.context.outbound;
        let account_of = |user| {
            let account = outbound.find_account(&cx.table.desired, server, user).ok()?;
            Some(Self { user, needs_login: account.needs_login() })
        };
        if let Some(user) = cx.actor.user.as_deref()
            && let Some(own) = account_of(Some(user))
        {
            return Some(own);
        }
        if cx.actor.is_admin { account_of(None) } else { None }
    }

    fn require(cx: &'a RequestContext, server: &str) -> HttpResult<Self> {
        cx.visible_group(server)?;
        Self::find(cx, server).ok_or_else(|| forbidden("This server has no sign-in for you"))
    }
}

pub async fn start(cx: &RequestContext<'_>, server: &str) -> HttpResult {
    let account = OAuthAccount::require(cx, server)?;
    let started = cx.admin.start_oauth_login(&cx.actor, server, account.user).await?;
    render_progress(cx, server, &started.id, Some(&started.url), None)
}

pub async fn sign_out(cx: &RequestContext<'_>, server: &str) -> HttpResult {
    let account = OAuthAccount::require(cx, server)?;
    cx.admin.log_out_of_server(&cx.actor, server, account.user).await?;
    Ok(cx.redirect_back("/"))
}

pub fn show(cx: &RequestContext, server: &str, login_id: &str) -> HttpResult {
    cx.visible_group(server)?;
    render_progress(cx, server, login_id, None, None)
}

pub async fn paste_redirect(cx: &RequestContext<'_>, server: &str, login_id: &str) -> HttpResult {
    cx.visible_group(server)?;
    let result =
        cx.admin.paste_oauth_redirect(&cx.actor, server, login_id, cx.form.get("redirect")).await;
    let alert = result
        .err()
        .map(|error| Alert::new(&HttpError::new(error.status, cx.shown_error(&error.message))));
    render_progress(cx, server, login_id, None, alert)
}

fn render_progress(
    cx: &RequestContext,
    server: &str,
    login_id: &str,
    authorization_url: Option<&str>,
    alert: Option<Alert>,
) -> HttpResult {
    let progress = cx.admin.oauth_login_progress(&cx.actor, server, login_id);
    let shown = |error: &str| RichText::sentence(&cx.shown_error(error));
    let page = OAuthPage {
        layout: &cx.layout,
        server,
        login_id,
        authorization_url,
        is_done: matches!(progress, Ok(LoginProgress::Done { .. })),
        warning: match &progress {
            Ok(LoginProgress::Done { warning }) => warning.as_deref().map(shown),
            _ => None,
        },
        failure: match progress {
            Ok(LoginProgress::Waiting | LoginProgress::Done { .. }) => None,
            Ok(LoginProgress::Failed { error }) => Some(shown(&error)),
            Err(expired) => Some(RichText::sentence(&expired.message)),
        },
        alert,
    };
    render_with_alert(&page, page.alert.as_ref())
}
