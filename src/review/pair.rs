//! The two sides of a comparison.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Default)]
pub struct Pair<T> {
    pub before: T,
    pub after: T,
}

impl<T> Pair<T> {
    pub fn map<U>(self, mut convert: impl FnMut(T) -> U) -> Pair<U> {
        Pair { before: convert(self.before), after: convert(self.after) }
    }

    pub fn as_ref(&self) -> Pair<&T> {
        Pair { before: &self.before, after: &self.after }
    }

    pub fn both(self) -> [T; 2] {
        [self.before, self.after]
    }

    /// Matches up the named items of the two sides. An item that one side lacks is `None` there.
    pub fn by_name<K: Ord, V>(self) -> BTreeMap<K, Pair<Option<V>>>
    where
        T: IntoIterator<Item = (K, V)>,
    {
        let mut pairs = BTreeMap::<K, Pair<Option<V>>>::new();
        for (name, item) in self.before {
            pairs.entry(name).or_default().before = Some(item);
        }
        for (name, item) in self.after {
            pairs.entry(name).or_default().after = Some(item);
        }
        pairs
    }
}

impl<T> Pair<Option<T>> {
    /// The sides that have it.
    pub fn present(self) -> impl Iterator<Item = T> {
        self.both().into_iter().flatten()
    }
}
