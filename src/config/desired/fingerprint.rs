//! SHA-256 over a value's `Hash`, so that `#[derive(Hash)]` decides what a fingerprint covers.

use std::hash::{Hash, Hasher};

use aws_lc_rs::digest::{Context, SHA256};

/// Unlike the standard hasher's result, this is the same in every run and resists collisions.
pub fn fingerprint(value: &impl Hash) -> [u8; 32] {
    let mut hasher = Sha256Hasher(Context::new(&SHA256));
    value.hash(&mut hasher);
    let digest = hasher.0.finish();
    std::array::from_fn(|index| digest.as_ref()[index])
}

/// A setting that hashes nothing while it has its default, and so leaves stored fingerprints valid.
#[derive(Clone, Default)]
pub struct UnlessUnset<T>(pub T);

impl<T: Default + PartialEq + Hash> Hash for UnlessUnset<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        if self.0 != T::default() {
            self.0.hash(state);
        }
    }
}

struct Sha256Hasher(Context);

impl Hasher for Sha256Hasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.clone().finish().as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes)
    }
}
