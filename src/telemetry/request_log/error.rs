//! Why a query of the request log has no answer.

/// Each variant holds a message for the user.
#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    /// A parameter of the query is wrong.
    #[error("{0}")]
    BadParameter(String),
    /// The log cannot answer now.
    #[error("{0}")]
    Unavailable(String),
}
