//! Packs records into blocks and reads them back.
//!
//! A block is one value in the database, so hundreds of records share the cost of one insert. All
//! its records are from the same minute. That lets the statistics count a block as a whole, and
//! lets each record store only its offset in the minute.
//!
//! ```text
//! request      labels index, [labels], offset, duration, status, error, trace id, arguments,
//!              [sizes], [decided by]
//! sizes        bytes given, bytes sent
//! labels       user, key, server, method, name, asked for
//! stderr line  offset, text
//! ```
//!
//! The labels follow their index only the first time that a block has them. The sizes are there if
//! the status has [`HAS_SIZES`] set, and who decided if it has [`HAS_DECIDER`].

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;

use super::codec::{ValueReader, put_bytes, put_number};
use super::record::{RequestLabels, RequestOutcome, RequestStatus, StderrLine};
use super::sizes::ResultWeight;
use super::units::{MINUTE, in_same_minute, round_down};

/// A block of this size takes no more records. redb rounds a large value up to a power of two, so
/// this is just short of one.
const FULL_BLOCK_BYTES: usize = 31 * 1024;
/// Bits above every status, which still leave that in one byte.
const HAS_DECIDER: u64 = 1 << 5;
const HAS_SIZES: u64 = 1 << 6;

#[derive(Default)]
pub struct Block {
    pub bytes: Vec<u8>,
    pub record_count: u64,
    pub newest_time: u64,
}

impl Block {
    fn accepts(&self, time: u64) -> bool {
        self.bytes.len() < FULL_BLOCK_BYTES && in_same_minute(self.newest_time, time)
    }
}

/// Encodes either requests or lines of stderr into a run of blocks.
#[derive(Default)]
pub struct BlockWriter {
    /// Oldest first. Only the last one still takes records.
    blocks: Vec<Block>,
    /// The size of all blocks together.
    byte_count: usize,
    /// The index of each set of labels in the last block, by its encoding.
    label_indexes: HashMap<Box<[u8]>, u64>,
    /// The labels of the request being pushed. Reused, so that looking them up allocates nothing.
    encoded_labels: Vec<u8>,
}

impl BlockWriter {
    pub(super) fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    pub fn byte_count(&self) -> usize {
        self.byte_count
    }

    pub fn record_count(&self) -> u64 {
        self.blocks.iter().map(|block| block.record_count).sum()
    }

    pub fn push_request(&mut self, labels: &RequestLabels, outcome: &RequestOutcome) {
        let mut block = self.start_record(outcome.time);
        let out = &mut block.bytes;
        self.put_labels(out, labels);
        put_number(out, outcome.time % MINUTE);
        put_number(out, outcome.duration_micros);
        let has_sizes = if outcome.result_weight.is_some() { HAS_SIZES } else { 0 };
        let has_decider = if outcome.decided_by.is_empty() { 0 } else { HAS_DECIDER };
        put_number(out, outcome.status as u64 | has_sizes | has_decider);
        put_bytes(out, outcome.error.as_bytes());
        put_bytes(out, outcome.trace_id);
        put_bytes(out, outcome.arguments);
        if let Some(size) = outcome.result_weight {
            put_number(out, size.given);
            put_number(out, size.sent);
        }
        if !outcome.decided_by.is_empty() {
            put_bytes(out, outcome.decided_by.as_bytes());
        }
        self.finish_record(block, outcome.time);
    }

    pub fn push_line(&mut self, line: StderrLine) {
        let mut block = self.start_record(line.time);
        put_number(&mut block.bytes, line.time % MINUTE);
        put_bytes(&mut block.bytes, line.text.as_bytes());
        self.finish_record(block, line.time);
    }

    /// Writes the labels' index, and the labels themselves if they are new to this block.
    fn put_labels(&mut self, out: &mut Vec<u8>, labels: &RequestLabels) {
        let RequestLabels { user, key, server, method, name, asked_for } = labels;
        self.encoded_labels.clear();
        for label in [user, key, server, method, name, asked_for] {
            put_bytes(&mut self.encoded_labels, label.as_bytes());
        }
        let encoded = self.encoded_labels.as_slice();
        if let Some(&index) = self.label_indexes.get(encoded) {
            put_number(out, index);
        } else {
            let index = self.label_indexes.len() as u64;
            self.label_indexes.insert(encoded.into(), index);
            put_number(out, index);
            out.extend_from_slice(encoded);
        }
    }

    /// Takes out the block for a record of this time: the last one, or else a new one.
    /// [`Self::finish_record`] puts it back.
    fn start_record(&mut self, time: u64) -> Block {
        if let Some(block) = self.blocks.pop_if(|last| last.accepts(time)) {
            self.byte_count -= block.bytes.len();
            return block;
        }
        self.label_indexes.clear();
        Block::default()
    }

    fn finish_record(&mut self, mut block: Block, time: u64) {
        block.record_count += 1;
        block.newest_time = block.newest_time.max(time);
        self.byte_count += block.bytes.len();
        self.blocks.push(block);
    }
}

/// A block of requests, decoded.
pub struct RequestBlock<'a> {
    /// Each distinct set of labels, once.
    pub labels: Vec<RequestLabels<'a>>,
    /// Oldest first.
    pub requests: Vec<StoredRequest<'a>>,
}

pub struct StoredRequest<'a> {
    /// A valid index into [`RequestBlock::labels`].
    pub labels_index: usize,
    pub outcome: RequestOutcome<'a>,
}

/// Decodes a block of requests. `newest_time` tells which minute it is from.
pub fn read_requests(newest_time: u64, bytes: &[u8]) -> Result<RequestBlock<'_>> {
    let minute = round_down(newest_time, MINUTE);
    let mut reader = ValueReader::new(bytes);
    let mut block = RequestBlock { labels: Vec::new(), requests: Vec::new() };
    while !reader.is_empty() {
        let labels_index = usize::try_from(reader.number()?)?;
        ensure!(labels_index <= block.labels.len(), "a stored request has no labels");
        if labels_index == block.labels.len() {
            block.labels.push(RequestLabels {
                user: reader.text()?,
                key: reader.text()?,
                server: reader.text()?,
                method: reader.text()?,
                name: reader.text()?,
                asked_for: reader.text()?,
            });
        }
        let time = minute.saturating_add(reader.number()?);
        let duration_micros = reader.number()?;
        let flagged_status = reader.number()?;
        let status = RequestStatus::ALL.get((flagged_status & !(HAS_SIZES | HAS_DECIDER)) as usize);
        let outcome = RequestOutcome {
            time,
            duration_micros,
            status: *status.context("unknown status")?,
            error: reader.text()?,
            trace_id: reader.bytes()?,
            arguments: reader.bytes()?,
            result_weight: if flagged_status & HAS_SIZES == 0 {
                None
            } else {
                Some(ResultWeight { given: reader.number()?, sent: reader.number()? })
            },
            decided_by: if flagged_status & HAS_DECIDER == 0 { "" } else { reader.text()? },
        };
        block.requests.push(StoredRequest { labels_index, outcome });
    }
    Ok(block)
}

/// Decodes a block of stderr, oldest line first. `newest_time` tells which minute it is from.
pub fn read_lines(newest_time: u64, bytes: &[u8]) -> Result<Vec<StderrLine<'_>>> {
    let minute = round_down(newest_time, MINUTE);
    let mut reader = ValueReader::new(bytes);
    let mut lines = Vec::new();
    while !reader.is_empty() {
        let time = minute.saturating_add(reader.number()?);
        lines.push(StderrLine { time, text: reader.text()? });
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(
        random: &mut fastrand::Rng,
        time: u64,
    ) -> (RequestLabels<'static>, RequestOutcome<'static>) {
        let mut text = || ["", "a", "ünï", "a longer name"][random.usize(..4)];
        let labels =
            RequestLabels { user: text(), server: text(), name: text(), ..Default::default() };
        let outcome = RequestOutcome {
            time,
            decided_by: "",
            error: text(),
            arguments: text().as_bytes(),
            trace_id: &[7; 16],
            duration_micros: random.u64(..),
            status: RequestStatus::ALL[random.usize(..6)],
            result_weight: random.bool().then(|| ResultWeight { given: random.u64(..), sent: 7 }),
        };
        (labels, outcome)
    }

    #[test]
    fn requests_read_back_as_written_across_blocks_and_minutes() {
        let mut random = fastrand::Rng::with_seed(1);
        let written: Vec<_> = (0..5000).map(|n| sample(&mut random, n * 40)).collect();
        let mut writer = BlockWriter::default();
        for (labels, outcome) in &written {
            writer.push_request(labels, outcome);
        }
        let mut read = Vec::new();
        for block in writer.blocks() {
            let decoded = read_requests(block.newest_time, &block.bytes).unwrap();
            for request in decoded.requests {
                read.push((decoded.labels[request.labels_index], request.outcome));
            }
        }
        assert!(writer.blocks().len() > 4);
        assert_eq!(read, written);
    }

    #[test]
    fn a_block_that_is_cut_short_is_an_error() {
        let (labels, outcome) = sample(&mut fastrand::Rng::with_seed(2), 0);
        let mut writer = BlockWriter::default();
        writer.push_request(&labels, &outcome);
        let bytes = &writer.blocks()[0].bytes;
        assert!((1..bytes.len()).all(|end| read_requests(0, &bytes[..end]).is_err()));
    }
}
