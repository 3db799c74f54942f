//! The admin API and the web console.
//!
//! `routes` hands each request to `api` or to `console`, which only read requests and write
//! responses. The operations that both offer are methods of [`Admin`], and check who is asking:
//! see `entries`, `servers`, `keys`, `grants`, `approvals`, `accounts`, `passwords`, `rules`, `oauth` and `request_log`.

mod accounts;
mod actor;
mod api;
mod approvals;
mod auth;
mod clients;
mod console;
mod describe;
mod entries;
mod error;
mod given_secrets;
mod grants;
mod keys;
mod managed;
mod merge_patch;
mod metrics;
mod oauth;
mod passwords;
mod request_log;
mod routes;
mod rules;
mod servers;
mod service;

pub use console::handle_callback_without_daemon;
pub use service::Admin;
