//! Making a tool's result fit a model.
//!
//! `select` picks from the result's JSON. `cut` takes the `body` of one that is over its cap, puts it
//! in the `store`, and answers with its first `page`. `read` is the tool that gives the rest.

mod blocks;
mod body;
pub mod cut;
mod find;
mod page;
mod query;
pub mod read;
pub mod select;
mod sharing;
pub mod store;
