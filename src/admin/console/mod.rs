//! The web console: pages that work as plain HTML, and a script that keeps them up to date.
//!
//! `routes` lists every route, checks the session, and calls a handler in `pages` with a
//! `RequestContext`. The handler fills in a struct, which askama renders from `templates/`.
//! A template's text passes through `escape`; what a form sends back is marked `|escape("form")`.

mod addresses;
mod alert;
mod assets;
mod chart;
mod context;
mod escape;
mod figures;
mod form;
mod format;
mod layout;
mod pager;
mod pages;
mod paths;
mod render;
mod routes;
mod session;
mod sorter;
mod stats;
mod tally;
mod visibility;
mod yaml;

pub use pages::callback::handle_callback_without_daemon;
pub use routes::handle;
pub use session::{SignInLink, SignedOutSessions};
