//! A server's catalog: the tools, prompts, resources and templates that it lists.

mod cache;
mod fetch;
mod lists;

pub use cache::{CatalogCache, Catalogs, PendingCatalog};
pub use fetch::fetch_catalog;
pub use lists::Catalog;
