//! The state folder and what is kept in it.

mod account_id;
mod catalogs;
mod documents;
mod folder;
pub mod log;
mod origin;
mod served_users;
mod sign_ins;
mod socket;

pub use account_id::{ACCOUNT_ID_SEPARATOR, AccountNumber, split_account_id};
pub use catalogs::CatalogFile;
pub use documents::{DocumentFile, DocumentFolder, DocumentFormat};
pub use folder::StateFolder;
pub use origin::MovedConfig;
pub use sign_ins::{
    has_sign_ins, is_sign_in_to, is_signed_in, remove_server_sign_ins, remove_sign_ins,
    sign_in_file, sign_in_ids,
};
