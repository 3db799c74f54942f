//! `remora.lock`: what each server ran and offered when somebody last reviewed it.

mod file;
mod masks;
mod pin;

pub use file::{LOCK_FILE, Lock, LockError};
pub use pin::{Definitions, Pin};
