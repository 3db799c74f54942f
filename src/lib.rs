//! Remora, an MCP gateway. See docs/architecture.md for a tour.

// Proving that a request's future is `Send` walks every type under it, past the default depth.
#![recursion_limit = "256"]

mod admin;
mod backend;
mod bridge;
mod capacity;
mod cli;
mod clients;
mod config;
mod dispatch;
mod egress;
mod front;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod http;
mod identity;
mod issuer;
mod launch;
mod outbound;
mod policy;
mod protocol;
mod reconcile;
mod registry;
mod review;
mod search;
mod secret;
mod state;
mod store;
mod table;
mod telemetry;
mod upstream;
mod util;

pub use cli::main;
