//! The cap on the text of a tool's result.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ResultSize {
    #[default]
    Unlimited,
    Bytes(usize),
}

impl ResultSize {
    /// Less would leave no room for a result beside the block that says that it was cut.
    pub const MIN_BYTES: usize = 512;

    pub fn max_bytes(self) -> usize {
        match self {
            Self::Bytes(cap) => cap,
            Self::Unlimited => usize::MAX,
        }
    }
}
