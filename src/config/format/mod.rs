//! The file format: which keys there are, and what their values may be.
//!
//! The JSON Schema is derived from these types. The doc comments on sections, their fields and
//! their enums are therefore user documentation, which editors show.

#[macro_use]
mod section;

mod access;
mod advice;
mod approvals;
mod argument;
mod collection;
mod files;
mod http;
mod ignore_warnings;
mod key_rules;
mod managed;
mod mapping;
mod read;
mod scalar;
mod schema;
mod search;
mod server;
mod shared_state;
mod sign_in;
mod tool;
mod value;

pub use self::http::*;
pub use access::*;
pub use approvals::{ApprovalsEntry, NotifyEntry};
pub use argument::Argument;
pub use collection::{Dict, List};
pub use files::*;
pub use managed::{
    MANAGED_COPY, MANAGED_FILE, MANAGED_VERSION, UNICODE_LINE_BREAKS, UnusableFile,
    displaced_key_label, displaced_label, empty_managed_text, is_version_1, managed_text,
    parse_managed,
};
pub use mapping::{CEL_KEY, HeaderEntry, MappingEntry};
pub use read::{Read, wrong_shape};
pub use scalar::{Choice, Scalar};
pub use schema::{included_schema, top_schema};
pub use search::EmbeddingsEntry;
pub use section::Section;
pub use server::*;
pub use shared_state::SharedStateEntry;
pub use sign_in::{OAuthServerSwitch, OidcEntry};
pub use tool::*;
pub use value::{Any, Fixed, Template, value_of};
