//! The top file's `shared_state`.

use super::http::TlsEntry;
use super::value::Template;

section! {
    /// The Valkey or Redis through which replicas act as one gateway.
    #[schemars(rename = "SharedState")]
    SharedStateEntry, "`shared_state`" {
        /// `redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]`, or `rediss://` for TLS.
        url: Template,
        /// What its keys start with, so that several gateways can use one server. Default `remora`.
        prefix: Option<Template>,
        /// Certificates for `rediss://`.
        tls: Option<TlsEntry>,
    }
}
