//! What the files ask for, checked and with every reference resolved.

mod access;
mod callers;
mod fingerprint;
mod http;
mod launch;
mod naming;
mod offer;
mod overrides;
mod per_user;
mod personal;
mod places;
mod resolved;
mod root;
mod server;
mod settings;
mod sign_in;
mod tool;
mod volume;

pub use self::http::*;
pub use access::*;
pub use callers::Callers;
pub use fingerprint::fingerprint;
pub use launch::*;
pub use offer::Offer;
pub use overrides::{Override, Overrides, argument_names};
pub use per_user::{PerUser, Personalize};
pub use personal::*;
pub use places::{ArgumentPlaces, UnknownArguments};
pub use resolved::{Resolved, SWITCHED_OFF};
pub use root::{AsWritten, Desired, Indexes, ManagedFault, ManagedUpdate};
pub use server::*;
pub use settings::*;
pub use sign_in::*;
pub use tool::*;
pub use volume::Volume;
