//! A server's catalog: the tools, prompts, resources and templates that it lists.

mod awaited;
mod cache;
mod fetch;
mod lists;
mod own;

pub use awaited::FetchEvent;
pub use cache::{CatalogCache, Catalogs, PendingCatalog};
pub use fetch::fetch_catalog;
pub use lists::Catalog;
pub use own::{Lister, SessionLists};
