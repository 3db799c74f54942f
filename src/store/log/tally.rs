//! Counts and durations in a form that can be added up.

use anyhow::{Result, ensure};

use super::codec::{Reader, put_number};

/// Each doubling has 2^4 buckets, so the middle of one is within 3.2% of anything in it.
const PRECISION: u32 = 4;

/// The requests of one group in the current minute. There are thousands of these at once, and
/// most have seen only a few requests, so only the buckets in use are kept.
#[derive(Default)]
pub struct Sparse {
    errors: u64,
    /// Buckets and their counts, ascending.
    buckets: Vec<(u16, u32)>,
}

impl Sparse {
    pub fn record(&mut self, micros: u64, is_error: bool) {
        self.errors += u64::from(is_error);
        let bucket = bucket_of(micros);
        match self.buckets.binary_search_by_key(&bucket, |entry| entry.0) {
            Ok(index) => self.buckets[index].1 += 1,
            Err(index) => self.buckets.insert(index, (bucket, 1)),
        }
    }
}

/// A histogram with a place for every bucket in its range, so that adding needs no search.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub total: u64,
    pub errors: u64,
    /// The bucket that `counts` starts with.
    first: usize,
    counts: Vec<u64>,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        self.errors += other.errors;
        other.buckets().for_each(|(bucket, count)| self.put(bucket, count));
    }

    pub(super) fn add_sparse(&mut self, other: &Sparse) {
        self.errors += other.errors;
        other.buckets.iter().for_each(|&(bucket, count)| self.put(bucket.into(), count.into()));
    }

    pub(super) fn add_stored(&mut self, reader: &mut Reader) -> Result<()> {
        self.errors += reader.number()?;
        let mut bucket = 0;
        for _ in 0..reader.number()? {
            bucket = reader.number()?.saturating_add(bucket);
            ensure!(bucket <= bucket_of(u64::MAX).into(), "a stored duration is out of range");
            self.put(bucket as usize, reader.number()?);
        }
        Ok(())
    }

    fn put(&mut self, bucket: usize, count: u64) {
        if bucket.wrapping_sub(self.first) >= self.counts.len() {
            self.widen(bucket);
        }
        self.counts[bucket - self.first] += count;
        self.total += count;
    }

    /// By whole doublings, so that it is seldom needed.
    #[cold]
    fn widen(&mut self, bucket: usize) {
        let start = bucket >> PRECISION << PRECISION;
        if self.counts.is_empty() {
            self.first = start;
        } else if start < self.first {
            self.counts.splice(..0, std::iter::repeat_n(0, self.first - start));
            self.first = start;
        }
        self.counts.resize(self.counts.len().max(start + (1 << PRECISION) - self.first), 0);
    }

    /// The buckets in use and their counts, ascending.
    fn buckets(&self) -> impl Iterator<Item = (usize, u64)> {
        (self.first..).zip(self.counts.iter().copied()).filter(|(_, count)| *count > 0)
    }

    /// The duration, in microseconds, that `percent` of the requests did not exceed.
    pub fn percentile(&self, percent: u64) -> Option<u64> {
        let rank = (self.total * percent).div_ceil(100);
        let mut seen = 0;
        self.buckets().find_map(|(bucket, count)| {
            seen += count;
            (seen >= rank).then(|| middle_of(bucket as u16))
        })
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        put_number(out, self.errors);
        put_number(out, self.buckets().count() as u64);
        let mut previous = 0;
        for (bucket, count) in self.buckets() {
            put_number(out, (bucket - previous) as u64);
            put_number(out, count);
            previous = bucket;
        }
    }
}

fn bucket_of(micros: u64) -> u16 {
    let shift = micros.max(1).ilog2().saturating_sub(PRECISION);
    ((shift << PRECISION) + (micros >> shift) as u32) as u16
}

fn middle_of(bucket: u16) -> u64 {
    let shift = (u32::from(bucket) >> PRECISION).saturating_sub(1);
    let lowest = u64::from(u32::from(bucket) - (shift << PRECISION)).unbounded_shl(shift);
    lowest + 1_u64.unbounded_shl(shift) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_of_merged_tallies_are_close_to_the_exact_ones() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let scale = 1 << random.u32(..40);
            let mut exact: Vec<u64> =
                (0..random.usize(1..300)).map(|_| random.u64(..scale)).collect();
            let (mut merged, mut through_bytes) = (Tally::default(), Tally::default());
            for chunk in exact.chunks(17) {
                let (mut sparse, mut part) = (Sparse::default(), Tally::default());
                chunk.iter().for_each(|&micros| sparse.record(micros, micros % 2 == 1));
                part.add_sparse(&sparse);
                let mut bytes = Vec::new();
                merged.add(&part);
                part.write(&mut bytes);
                through_bytes.add_stored(&mut Reader(&bytes)).unwrap();
            }
            assert_eq!(merged, through_bytes);
            assert_eq!(merged.errors, exact.iter().map(|micros| micros % 2).sum::<u64>());
            exact.sort_unstable();
            for percent in [50, 95, 99] {
                let expected = exact[(exact.len() * percent).div_ceil(100) - 1];
                let found = merged.percentile(percent as u64).unwrap();
                assert!(found.abs_diff(expected) <= expected / 32, "{found} for {expected}");
            }
        }
    }

    #[test]
    fn a_tally_keeps_its_stored_form() {
        // One error; bucket 73 twice, and 200 buckets further on one that has 300.
        let stored = [1, 2, 73, 2, 0xc8, 1, 0xac, 2];
        let (mut tally, mut written) = (Tally::default(), Vec::new());
        tally.add_stored(&mut Reader(&stored)).unwrap();
        assert_eq!((tally.total, tally.errors, tally.percentile(50)), (302, 1, Some(1_146_880)));
        tally.write(&mut written);
        assert_eq!(written, stored);
        assert!(tally.add_stored(&mut Reader(&[0, 1, 0xff, 0x7f, 1])).is_err());
    }
}
