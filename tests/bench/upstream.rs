//! An MCP server and a REST API that cost next to nothing, so that the gateway is what is measured.
//!
//! `bench-upstream stdio TOOLS` speaks 2025-11-25. `bench-upstream PORT TOOLS` speaks 2026-07-28 at
//! `/mcp`, or in event streams at `/events`, and answers any GET. A call to `big` gives 32 MiB; any
//! other gives `pong`.

use std::io::{self, BufRead, BufReader, BufWriter, Write};

use memchr::memmem::find;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const ABOUT: &str = r#""capabilities":{"tools":{}},"serverInfo":{"name":"bench","version":"1"}"#;
const JSON: &str = "application/json";
const WORDS: [&str; 8] =
    ["issue", "repository", "light", "rule", "monitor", "user", "backup", "zone"];

fn tools(count: usize) -> String {
    let tool = |name: &str, about: &str| {
        let schema = r#"{"type":"object","properties":{"text":{"type":"string"}}}"#;
        format!(
            r#"{{"name":"{name}","description":"Get the state of one {about}.","inputSchema":{schema}}}"#
        )
    };
    let more = (2..count).map(|n| tool(&format!("get_{}_{n}", WORDS[n % 8]), WORDS[n / 8 % 8]));
    let all: Vec<_> = [tool("echo", "echo"), tool("big", "file")].into_iter().chain(more).collect();
    format!(r#"{{"tools":[{}]}}"#, all.join(","))
}

/// Empty for a notification.
fn answer(request: &[u8], count: usize, is_modern: bool) -> Vec<u8> {
    let Some(id) = find(request, br#""id":"#).map(|at| &request[at + 5..]) else {
        return Vec::new();
    };
    let id = id.split(|byte| b",}".contains(byte)).next().unwrap_or_default();
    let has = |text: &str| find(request, text.as_bytes()).is_some();
    let text = |text: &str| {
        format!(r#"{{"resultType":"complete","content":[{{"type":"text","text":"{text}"}}]}}"#)
    };
    let result = match () {
        () if has(r#""big""#) => text(&"x".repeat(32 << 20)),
        () if has("tools/call") => text("pong"),
        () if has("tools/list") => tools(count),
        () if has("server/discover") && is_modern => {
            format!(r#"{{"supportedVersions":["2026-07-28"],{ABOUT}}}"#)
        }
        () if has("initialize") && !is_modern => {
            format!(r#"{{"protocolVersion":"2025-11-25",{ABOUT}}}"#)
        }
        () => "{}".into(),
    };
    [br#"{"jsonrpc":"2.0","id":"#, id, br#","result":"#, result.as_bytes(), b"}\n"].concat()
}

fn serve_stdio(count: usize) -> io::Result<()> {
    let mut input = BufReader::with_capacity(1 << 16, io::stdin());
    let (mut output, mut line) = (BufWriter::with_capacity(1 << 16, io::stdout()), Vec::new());
    while input.read_until(b'\n', &mut line)? > 0 {
        output.write_all(&answer(&line, count, false))?;
        line.clear();
        if input.buffer().is_empty() {
            output.flush()?;
        }
    }
    Ok(())
}

/// Where the body starts and ends, once the head is there.
fn body_of(buffer: &[u8]) -> Option<(usize, usize)> {
    let start = find(buffer, b"\r\n\r\n")? + 4;
    let length = find(&buffer[..start], b"ength: ").and_then(|at| {
        str::from_utf8(buffer[at + 7..].split(|&byte| byte == b'\r').next()?).ok()?.parse().ok()
    });
    Some((start, start + length.unwrap_or(0)))
}

async fn serve_http(mut stream: TcpStream, count: usize) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut buffer = Vec::with_capacity(4096);
    while stream.read_buf(&mut buffer).await? > 0 {
        let Some((start, end)) = body_of(&buffer).filter(|(_, end)| *end <= buffer.len()) else {
            continue;
        };
        let answer = || answer(&buffer[start..end], count, true);
        let (kind, body) = match () {
            () if buffer.starts_with(b"GET") => (JSON, br#"{"said":"pong"}"#.to_vec()),
            () if buffer.starts_with(b"POST /events") => {
                ("text/event-stream", [b"event: message\ndata: ", &answer()[..], b"\n"].concat())
            }
            () => (JSON, answer()),
        };
        let head = format!(
            "HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        stream.write_all(&[head.as_bytes(), &body].concat()).await?;
        buffer.drain(..end);
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let [_, place, count] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("usage: bench-upstream stdio|PORT TOOLS");
    };
    let count = count.parse()?;
    if place == "stdio" {
        return Ok(serve_stdio(count)?);
    }
    let listener = TcpListener::bind(format!("127.0.0.1:{place}")).await?;
    loop {
        tokio::spawn(serve_http(listener.accept().await?.0, count));
    }
}
