//! Records packed into blocks. A block is one value in the database, which makes a record cheap.

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::MINUTE;
use super::codec::{Reader, put_bytes, put_number};

/// redb rounds a large value up to a power of two, so a block closes just short of one.
const FULL: usize = 31 * 1024;

/// How a request ended. The order is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok,
    Error,
    Denied,
    RateLimited,
    Unauthorized,
    Cancelled,
}

impl Status {
    pub const ALL: [Self; 6] = [
        Self::Ok,
        Self::Error,
        Self::Denied,
        Self::RateLimited,
        Self::Unauthorized,
        Self::Cancelled,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Error => "error",
            Self::Denied => "denied",
            Self::RateLimited => "rate_limited",
            Self::Unauthorized => "unauthorized",
            Self::Cancelled => "cancelled",
        }
    }

    /// A caller that gives up is nobody's failure.
    pub fn is_error(self) -> bool {
        !matches!(self, Self::Ok | Self::Cancelled)
    }
}

/// Who asked for what. A block spells each combination out once. Empty text means none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Labels<'a> {
    pub user: &'a str,
    pub key: &'a str,
    pub server: &'a str,
    pub method: &'a str,
    /// The name in the server's catalog. Unlike `asked_for`, no caller can invent it.
    pub name: &'a str,
    pub asked_for: &'a str,
}

/// What differs from one request to the next. Empty bytes mean none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outcome<'a> {
    /// When the request ended, in Unix milliseconds.
    pub time: u64,
    pub micros: u64,
    pub status: Status,
    pub error: &'a str,
    pub trace_id: &'a [u8],
    pub arguments: &'a [u8],
}

#[derive(Default)]
pub struct Block {
    pub(super) bytes: Vec<u8>,
    pub(super) records: u64,
    pub(super) newest: u64,
}

/// A run of blocks, of which the last is still being filled.
#[derive(Default)]
pub struct Blocks {
    pub(super) all: Vec<Block>,
    size: usize,
    /// The number of each set of labels that the last block has spelled out.
    spelled: HashMap<Box<[u8]>, u64>,
    scratch: Vec<u8>,
}

impl Blocks {
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn records(&self) -> u64 {
        self.all.iter().map(|block| block.records).sum()
    }

    pub fn push_request(&mut self, labels: &Labels, outcome: &Outcome) {
        let mut block = self.take_open(outcome.time);
        let out = &mut block.bytes;
        let Labels { user, key, server, method, name, asked_for } = labels;
        self.scratch.clear();
        for text in [user, key, server, method, name, asked_for] {
            put_bytes(&mut self.scratch, text.as_bytes());
        }
        if let Some(&number) = self.spelled.get(&self.scratch[..]) {
            put_number(out, number);
        } else {
            let number = self.spelled.len() as u64;
            self.spelled.insert(self.scratch[..].into(), number);
            put_number(out, number);
            out.extend_from_slice(&self.scratch);
        }
        put_number(out, outcome.time % MINUTE);
        put_number(out, outcome.micros);
        put_number(out, outcome.status as u64);
        put_bytes(out, outcome.error.as_bytes());
        put_bytes(out, outcome.trace_id);
        put_bytes(out, outcome.arguments);
        self.put_back(block, outcome.time);
    }

    pub fn push_line(&mut self, time: u64, line: &str) {
        let mut block = self.take_open(time);
        put_number(&mut block.bytes, time % MINUTE);
        put_bytes(&mut block.bytes, line.as_bytes());
        self.put_back(block, time);
    }

    /// A block stays within one minute, so it is counted as a whole and its times are short.
    fn take_open(&mut self, time: u64) -> Block {
        let has_room =
            |last: &mut Block| last.bytes.len() < FULL && last.newest / MINUTE == time / MINUTE;
        let block = self.all.pop_if(has_room).unwrap_or_else(|| {
            self.spelled.clear();
            Block::default()
        });
        self.size -= block.bytes.len();
        block
    }

    fn put_back(&mut self, mut block: Block, time: u64) {
        block.records += 1;
        block.newest = block.newest.max(time);
        self.size += block.bytes.len();
        self.all.push(block);
    }
}

/// A block of requests, read back.
pub struct Requests<'a> {
    pub labels: Vec<Labels<'a>>,
    /// Oldest first, each with its index in `labels`.
    pub outcomes: Vec<(usize, Outcome<'a>)>,
}

pub fn read_requests(newest: u64, bytes: &[u8]) -> Result<Requests<'_>> {
    let minute = newest - newest % MINUTE;
    let mut reader = Reader(bytes);
    let (mut labels, mut outcomes) = (Vec::new(), Vec::new());
    while !reader.is_empty() {
        let index = usize::try_from(reader.number()?)?;
        anyhow::ensure!(index <= labels.len(), "a stored request has no labels");
        if index == labels.len() {
            labels.push(Labels {
                user: reader.text()?,
                key: reader.text()?,
                server: reader.text()?,
                method: reader.text()?,
                name: reader.text()?,
                asked_for: reader.text()?,
            });
        }
        let outcome = Outcome {
            time: minute.saturating_add(reader.number()?),
            micros: reader.number()?,
            status: *Status::ALL.get(reader.number()? as usize).context("unknown status")?,
            error: reader.text()?,
            trace_id: reader.bytes()?,
            arguments: reader.bytes()?,
        };
        outcomes.push((index, outcome));
    }
    Ok(Requests { labels, outcomes })
}

/// The times and texts in a block of stderr, oldest first.
pub fn read_lines(newest: u64, bytes: &[u8]) -> Result<Vec<(u64, &str)>> {
    let minute = newest - newest % MINUTE;
    let mut reader = Reader(bytes);
    let mut lines = Vec::new();
    while !reader.is_empty() {
        lines.push((minute.saturating_add(reader.number()?), reader.text()?));
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(random: &mut fastrand::Rng, time: u64) -> (Labels<'static>, Outcome<'static>) {
        let mut text = || ["", "a", "ünï", "a longer name"][random.usize(..4)];
        let labels = Labels { user: text(), server: text(), name: text(), ..Labels::default() };
        let outcome = Outcome {
            time,
            error: text(),
            arguments: text().as_bytes(),
            trace_id: &[7; 16],
            micros: random.u64(..),
            status: Status::ALL[random.usize(..6)],
        };
        (labels, outcome)
    }

    #[test]
    fn requests_read_back_as_written_across_blocks_and_minutes() {
        let mut random = fastrand::Rng::with_seed(1);
        let written: Vec<_> = (0..5000).map(|n| sample(&mut random, n * 40)).collect();
        let mut blocks = Blocks::default();
        written.iter().for_each(|(labels, outcome)| blocks.push_request(labels, outcome));
        let mut read = Vec::new();
        for block in &blocks.all {
            let Requests { labels, outcomes } = read_requests(block.newest, &block.bytes).unwrap();
            read.extend(outcomes.into_iter().map(|(index, outcome)| (labels[index], outcome)));
        }
        assert!(blocks.all.len() > 4);
        assert_eq!(read, written);
    }

    #[test]
    fn a_block_that_is_cut_short_is_an_error() {
        let (labels, outcome) = sample(&mut fastrand::Rng::with_seed(2), 0);
        let mut blocks = Blocks::default();
        blocks.push_request(&labels, &outcome);
        let bytes = &blocks.all[0].bytes;
        assert!((1..bytes.len()).all(|end| read_requests(0, &bytes[..end]).is_err()));
    }
}
