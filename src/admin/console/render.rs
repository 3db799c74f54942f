//! Rendering a page's template into a response, with the security headers.

use askama::Template;
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_FRAME_OPTIONS};
use http::{Response, StatusCode};

use super::alert::Alert;
use crate::admin::error::{HttpResult, internal_error};
use crate::http::{HttpError, add_retry_headers};

const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' data:; connect-src 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn render(page: &impl Template) -> HttpResult {
    render_with_status(page, StatusCode::OK)
}

/// If the page shows an alert, the response has that error's status.
pub fn render_with_alert(page: &impl Template, alert: Option<&Alert>) -> HttpResult {
    render_with_status(page, alert.map_or(StatusCode::OK, |alert| alert.status))
}

pub fn render_with_status(page: &impl Template, status: StatusCode) -> HttpResult {
    render_under_policy(page, status, &format!("{SECURITY_POLICY}; form-action 'self'"))
}

/// A page that asks who somebody is. After a wrong answer, it has that error's status.
pub fn render_asking(
    page: &impl Template,
    first_status: StatusCode,
    error: Option<HttpError>,
) -> HttpResult {
    let status = error.as_ref().map_or(first_status, |error| error.status);
    let mut response = render_with_status(page, status)?;
    let wait = error.and_then(|error| error.retry_after);
    add_retry_headers(&mut response, wait.map(|wait| wait.as_secs() + 1));
    Ok(response)
}

/// For a page whose form is answered with a redirect to another site. Chromium applies `form-action`
/// to that redirect, and to all that follow it.
pub fn render_leading_away(page: &impl Template, status: StatusCode) -> HttpResult {
    render_under_policy(page, status, SECURITY_POLICY)
}

fn render_under_policy(page: &impl Template, status: StatusCode, policy: &str) -> HttpResult {
    let html = page.render().map_err(internal_error)?;
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, "text/html; charset=utf-8")
        .header(CONTENT_SECURITY_POLICY, policy)
        .header(X_FRAME_OPTIONS, "DENY")
        .header(REFERRER_POLICY, "same-origin")
        .body(html.into())
        .map_err(internal_error)
}
