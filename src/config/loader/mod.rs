//! Running a load, from the top file's path to `Desired` or to faults.

mod include;
mod load;

pub use load::{Loaded, Loader};
