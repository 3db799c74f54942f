//! Calls that wait for a person.
//!
//! The stage `hold` makes a call's `draft`, has `find` look for its like, and waits. `approvers` says
//! who may decide, and `decide` takes their decision. `notify` tells them, and over stdio `elicit`
//! asks instead. `replies` is what the model hears.

pub mod approvers;
pub mod decide;
pub mod draft;
pub mod elicit;
pub mod find;
pub mod notify;
pub mod replies;
