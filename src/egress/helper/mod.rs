//! The program in a helper container, `remora egress-helper`.
//!
//! `dns` gives each name a loopback address of its own, and asks nobody. `redirect` has the kernel
//! bring every TCP connection to one listener, and `connections` passes each on to Remora.

mod connections;
mod dns;
mod netlink;
mod redirect;

pub use connections::run;
