//! Sending a user who lacks their own secret or sign-in to the page `/connect/{server}`.
//!
//! `link` makes the failure that has the page's URL, and `elicit` turns it into a URL elicitation
//! for a client that has those. `hints` tells a model of the servers that its lists lack.
//!
//! The link names nobody and proves nothing. The page finds out who has opened it.

pub mod elicit;
pub mod hints;
pub mod link;
