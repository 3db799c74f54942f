//! A server's questions in the middle of a call: elicitation, sampling and roots.
//!
//! A legacy server asks with a request of its own while the call stays open. A modern one ends the
//! call with `input_required` and expects it again, with the answers: each such attempt is a round.
//! The gateway translates between the two ways, so that any client can answer any server.

pub mod answers;
pub mod pending;
pub mod request_state;
pub mod rounds;
