//! The state folder and what is kept in it.

mod catalogs;
mod folder;
pub mod log;
mod served_users;
mod socket;

pub use catalogs::CatalogFile;
pub use folder::StateFolder;
