//! An entry of a container's `volumes`.

use std::fmt;
use std::hash::{Hash, Hasher};

#[derive(Clone)]
pub struct Volume {
    /// An absolute path or a volume's name. Without one, Remora provides the volume.
    pub source: Option<String>,
    /// The source was written with `.` or `~`, so it is a path as Remora sees it, and not as the
    /// engine does.
    pub is_own_path: bool,
    pub target: String,
    /// Separated by commas, as in `ro,z`.
    pub modes: Option<String>,
}

impl Volume {
    /// Whether every container that has it would write to the same files.
    pub fn is_shared_and_writable(&self) -> bool {
        let mut modes = self.modes.iter().flat_map(|modes| modes.split(','));
        self.source.is_some() && !modes.any(|mode| mode == "ro")
    }
}

/// `SOURCE:TARGET[:MODES]` or `TARGET`, as the engine takes it.
impl fmt::Display for Volume {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(source) = &self.source {
            write!(formatter, "{source}:")?;
        }
        formatter.write_str(&self.target)?;
        if let Some(modes) = &self.modes {
            write!(formatter, ":{modes}")?;
        }
        Ok(())
    }
}

/// Stored fingerprints cover a volume as text.
impl Hash for Volume {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.to_string().hash(state);
    }
}
