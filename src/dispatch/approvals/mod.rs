//! Calls that wait for a person.
//!
//! The stage `hold` makes a call's `draft`, and waits on it. `approvers` says who may decide, and
//! `decide` takes their decision. `notify` tells them, and over stdio `elicit` asks instead.

pub mod approvers;
pub mod decide;
pub mod draft;
pub mod elicit;
pub mod notify;
