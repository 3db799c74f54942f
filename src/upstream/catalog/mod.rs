//! A server's catalog: the tools, prompts, resources and templates that it lists.

mod awaited;
mod cache;
mod fetch;
mod keywords;
mod lists;
mod own;
mod repair;
mod schedule;
mod tools;
mod variants;

pub use awaited::FetchEvent;
pub use cache::{CatalogCache, Catalogs, PendingCatalog};
pub use fetch::CatalogFetcher;
pub use lists::Catalog;
pub use own::{Lister, SessionLists};
pub use repair::repair;
pub use variants::Variant;
