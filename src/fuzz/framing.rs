//! Lines and server-sent events, cut anywhere, against a reading of the whole stream at once.

use bytes::Bytes;
use fastrand::Rng;

use super::json_text::envelope;
use super::random::{for_seeds, pick, random_string};
use crate::protocol::{Frame, LineSplitter, Outline, SseEvent, SseParser};

/// Cuts `stream` at random places. A chunk may be empty.
fn random_chunks(rng: &mut Rng, stream: &[u8]) -> Vec<Bytes> {
    let mut rest = Bytes::copy_from_slice(stream);
    let max_length = 1 << rng.usize(..10);
    let mut chunks = Vec::new();
    while !rest.is_empty() {
        chunks.push(rest.split_to(rng.usize(..=rest.len().min(max_length))));
    }
    chunks
}

fn expected_frame(text: &[u8], limit: usize) -> Frame {
    if text.len() <= limit {
        Frame::Whole(text.to_owned().into())
    } else {
        Frame::TooLong(Outline::of(text))
    }
}

fn parse_in_chunks(rng: &mut Rng, stream: &[u8], limit: usize) -> Vec<SseEvent> {
    let mut parser = SseParser::new(limit);
    let mut events = Vec::new();
    for chunk in random_chunks(rng, stream) {
        parser.push(chunk);
        events.extend(std::iter::from_fn(|| parser.pop()));
    }
    events
}

fn check_lines(rng: &mut Rng, stream: &[u8], limit: usize) {
    let mut lines = LineSplitter::new(limit);
    let mut frames = Vec::new();
    for chunk in random_chunks(rng, stream) {
        lines.push(chunk);
        frames.extend(std::iter::from_fn(|| lines.pop()));
    }
    frames.extend(lines.finish());
    let expected: Vec<_> = stream
        .split_inclusive(|&byte| byte == b'\n')
        .map(|line| expected_frame(line.strip_suffix(b"\n").unwrap_or(line), limit))
        .collect();
    assert_eq!(frames, expected, "{}", stream.escape_ascii());
}

fn check_events(rng: &mut Rng, stream: &[u8], limit: usize) {
    let found = parse_in_chunks(rng, stream, limit);
    assert_eq!(parse_in_chunks(rng, stream, limit), found, "{}", stream.escape_ascii());
    for event in found {
        if let SseEvent::Message(Frame::Whole(data)) | SseEvent::Endpoint(data) = event {
            assert!(data.len() <= limit, "{}", stream.escape_ascii());
        }
    }
}

/// The first byte of `input` is the size limit, and the rest is a stream of lines or of events.
pub fn check_framing(input: &[u8]) {
    let Some((&limit, stream)) = input.split_first() else { return };
    let rng = &mut Rng::with_seed(input.len() as u64);
    check_lines(rng, stream, limit.into());
    check_events(rng, stream, limit.into());
}

#[test]
fn lines_are_those_of_the_whole_stream() {
    for_seeds(1000, |rng| {
        let stream: String =
            (0..4).flat_map(|_| [envelope(rng), random_string(rng, "\n|\n|\r|é", 3)]).collect();
        let limit = rng.usize(..120);
        check_lines(rng, stream.as_bytes(), limit);
    });
}

#[test]
fn any_stream_gives_the_same_events_however_it_is_cut_and_none_is_over_the_limit() {
    for_seeds(3000, |rng| {
        let pieces = "data:|data: |data|event:|endpoint|id:|retry:|:| |\n|\n\n|\r|\r\n|\u{feff}|\
                      {|}|\"|\"id\":1,|xxxxxxxx";
        let stream = random_string(rng, pieces, 40);
        let limit = rng.usize(..30);
        check_events(rng, stream.as_bytes(), limit);
    });
}

#[test]
fn a_message_in_an_event_comes_out_whole_or_with_its_outline() {
    for_seeds(2000, |rng| {
        let limit = rng.usize(20..150);
        let ending = pick(rng, "\n|\r|\r\n");
        let mut stream = String::new();
        let mut expected = Vec::new();
        for _ in 0..3 {
            let message = envelope(rng).replace('\r', "").replace('\n', pick(rng, "\n|"));
            for line in message.split('\n') {
                let other_line = pick(rng, "id: 7|: {\"|event: message|other");
                let field = if line.starts_with(' ') || rng.bool() { "data: " } else { "data:" };
                stream.extend([other_line, ending, field, line, ending]);
            }
            stream += ending;
            expected.push(SseEvent::Message(expected_frame(message.as_bytes(), limit)));
        }
        let found = parse_in_chunks(rng, stream.as_bytes(), limit);
        assert_eq!(found, expected, "{stream:?} within {limit}");
    });
}
