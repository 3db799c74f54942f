//! Reading files for a load, from the disk or from a bundle, and recording what was read.

mod bundle;
mod file;
mod glob;
mod inputs;
mod recorder;
mod snapshot;
mod tree;

pub use self::glob::is_glob;
pub use bundle::Bundle;
pub use file::{ConfigFile, Origin};
pub use inputs::Inputs;
pub use recorder::Recorder;
pub use snapshot::Snapshot;
pub use tree::{Disk, FileTree, MAX_FILE_SIZE, ReadError, decode_text, normalize};
