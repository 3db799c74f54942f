//! Recognizing the entry by which a client reaches Remora, which must not become its own server.

use std::path::Path;

use serde_json::Value;
use url::{Origin, Url};

use crate::cli::Paths;
use crate::config::{DEFAULT_PORT, Loader};
use crate::http::base_url;

/// What may follow the program's name in a command that serves.
const SERVING_ARGUMENTS: [&str; 6] = ["serve", "bridge", "-c", "--config", "--state-dir", "--"];

/// The addresses of the gateway that the configuration describes.
pub struct OwnAddresses(Vec<Origin>);

impl OwnAddresses {
    /// Without a configuration that loads, it has the default address.
    pub fn new(paths: &Paths) -> Self {
        let mut urls = Vec::new();
        let (mut scheme, mut port) = ("http", DEFAULT_PORT);
        if let Ok(desired) = Loader::offline(&paths.config).load().result {
            let settings = &desired.settings;
            (scheme, port) = (settings.scheme(), settings.listen.port());
            urls.push(base_url(settings, settings.listen));
        }
        for host in ["127.0.0.1", "localhost", "[::1]", "0.0.0.0"] {
            urls.push(format!("{scheme}://{host}:{port}"));
        }
        Self(urls.iter().filter_map(|url| Some(Url::parse(url).ok()?.origin())).collect())
    }

    /// Why `server`, an entry for Remora's file, is taken for Remora. `None` if it is another.
    pub fn recognize(&self, name: &str, server: &Value) -> Option<&'static str> {
        // A shell's script has words of its own.
        let arguments =
            server["command"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let words: Vec<&str> = arguments.flat_map(str::split_whitespace).collect();
        let program = server["command"][0].as_str().unwrap_or_default();
        let is_own_url =
            |text: &str| Url::parse(text).is_ok_and(|url| self.0.contains(&url.origin()));
        let reaches_by_url = server["type"] == "remote" || words.iter().any(|it| is_bridge(it));
        let token = server["auth"]["token"].as_str().unwrap_or_default();

        if is_remora(program) || (1..words.len()).any(|index| starts_remora(&words, index)) {
            Some("it is Remora itself")
        } else if reaches_by_url
            && words.iter().copied().chain(server["url"].as_str()).any(is_own_url)
        {
            Some("its address is Remora's own")
        } else if token.ends_with("REMORA_KEY}") || token.starts_with("remora_") {
            Some("it is Remora itself, to judge by its key")
        } else if server["type"] == "remote" && name == "remora" {
            Some("it is Remora itself, to judge by its name")
        } else {
            None
        }
    }
}

fn is_bridge(word: &str) -> bool {
    ["mcp-remote", "mcp-proxy", "supergateway"].iter().any(|bridge| word.contains(bridge))
}

/// Whether a word names Remora's program or its image.
fn is_remora(word: &str) -> bool {
    let name = word.rsplit(['/', '\\']).next().unwrap_or_default();
    matches!(name.split([':', '@']).next(), Some("remora" | "remora.exe"))
        || std::env::current_exe().is_ok_and(|own| own == Path::new(word))
}

/// Whether `env`, `ssh`, `docker` or a shell starts Remora with this word. A server's argument may
/// also be a folder or a repository of that name.
fn starts_remora(words: &[&str], index: usize) -> bool {
    if !is_remora(words[index]) {
        return false;
    }
    match words.get(index + 1) {
        Some(next) => SERVING_ARGUMENTS.contains(next),
        None => {
            let is_image = words[1] == "run" && !words[index].starts_with(['/', '.']);
            let is_engine = ["docker", "podman"].iter().any(|it| words[0].ends_with(it));
            is_engine && is_image || matches!(words[index - 1], "-c" | "-lc" | "exec")
        }
    }
}
