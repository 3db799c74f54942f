//! The JSON API under `/api`. `routes` lists every route.

mod accounts;
mod approvals;
mod clients;
mod entries;
mod grants;
mod keys;
mod oauth;
mod pin;
mod plan;
mod response;
mod routes;

pub use routes::handle;
