//! The state folder and what is kept in it.

mod catalogs;
mod folder;
pub mod log;
mod served_users;
mod sign_ins;
mod socket;

pub use catalogs::CatalogFile;
pub use folder::StateFolder;
pub use sign_ins::{remove_server_sign_ins, sign_in_file};
