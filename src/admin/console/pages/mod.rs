//! A file for each page: the struct that its template renders, and the handlers of its routes.

pub mod access;
pub mod analytics;
pub mod approvals;
pub mod callback;
pub mod catalog;
pub mod connect;
pub mod consent;
pub mod dashboard;
pub mod editor;
pub mod error;
pub mod log;
pub mod oauth;
pub mod own_credentials;
pub mod own_page;
pub mod provider;
pub mod server;
pub mod sign_in;
pub mod tool;
pub mod traffic;
pub mod try_tool;
pub mod user;
pub mod user_access;
pub mod users;
pub mod who_may;
