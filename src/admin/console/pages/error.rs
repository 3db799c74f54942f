//! The page that shows nothing but an error.

use askama::Template;
use bytes::Bytes;
use http::Response;

use crate::admin::console::format::RichText;
use crate::admin::console::layout::Layout;
use crate::admin::console::render::render_with_status;
use crate::http::HttpError;

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    layout: &'a Layout,
    title: &'static str,
    message: RichText,
}

pub fn show(layout: &Layout, error: &HttpError) -> Response<Bytes> {
    let title = error.status.canonical_reason().unwrap_or_default();
    let page = ErrorPage { layout, title, message: RichText::sentence(&error.message) };
    render_with_status(&page, error.status).unwrap_or_else(|_| error.to_response())
}
