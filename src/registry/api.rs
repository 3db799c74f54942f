//! Version 0.1 of the MCP registry's API.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::fetcher::{Fetcher, below, url_in};
use super::server_json::Listing;

const OFFICIAL: &str = "https://registry.modelcontextprotocol.io";
const VERSION: &str = "v0.1";
pub const MAX_RESULTS: usize = 50;
/// For each word. A page has up to 100 servers.
const MAX_PAGES: usize = 5;
const MAX_WORDS: usize = 4;

pub struct McpRegistry<'a> {
    fetcher: &'a Fetcher,
    servers: Url,
}

pub struct Found {
    pub listings: Vec<Listing>,
    /// Whether there may be more than [`MAX_RESULTS`].
    pub is_partial: bool,
}

impl<'a> McpRegistry<'a> {
    pub fn new(fetcher: &'a Fetcher) -> anyhow::Result<Self> {
        let base = url_in("REMORA_REGISTRY")?.unwrap_or(Url::parse(OFFICIAL)?);
        let has_version = base.path().trim_end_matches('/').ends_with(VERSION);
        let steps = if has_version { &["servers"][..] } else { &[VERSION, "servers"] };
        Ok(Self { fetcher, servers: below(&base, steps) })
    }

    /// `version` may be `latest`.
    pub async fn server(&self, name: &str, version: &str) -> anyhow::Result<Listing> {
        let found = self.get(&below(&self.servers, &[name, "versions", version])).await?;
        let found = found.with_context(|| {
            format!("the registry has no `{name}` ({version}); `remora search` finds its names")
        })?;
        let listing = Listing::deserialize(found).context("the registry's entry is malformed")?;
        ensure!(!listing.is_deleted(), "`{name}` has been deleted from the registry");
        Ok(listing)
    }

    /// The servers that have one word in their name, and the others there or in their description.
    ///
    /// The registry itself only looks for one piece of text in names.
    pub async fn search(&self, words: &[&str]) -> anyhow::Result<Found> {
        let words: Vec<String> = words.iter().map(|word| word.to_lowercase()).collect();
        let mut found = BTreeMap::new();
        let mut is_partial = false;
        for word in words.iter().take(MAX_WORDS) {
            let named = self.named_with(word).await?;
            is_partial |= named.is_partial;
            for listing in named.listings {
                let server = &listing.server;
                let text = format!("{} {}", server.name, server.description).to_lowercase();
                if words.len() == 1 || words.iter().all(|word| text.contains(word)) {
                    // `io.github.` is in most names, so a match after the slash comes first.
                    let own_name =
                        server.name.rsplit('/').next().unwrap_or_default().to_lowercase();
                    let misses = words.iter().filter(|word| !own_name.contains(*word)).count();
                    found.insert((listing.is_deprecated(), misses, server.name.clone()), listing);
                }
            }
        }
        is_partial |= found.len() > MAX_RESULTS;
        Ok(Found { listings: found.into_values().collect(), is_partial })
    }

    async fn named_with(&self, word: &str) -> anyhow::Result<Found> {
        let mut listings = Vec::new();
        let mut cursor = None;
        for _ in 0..MAX_PAGES {
            let mut url = self.servers.clone();
            url.query_pairs_mut()
                .extend_pairs([("search", word), ("version", "latest"), ("limit", "100")])
                .extend_pairs(cursor.iter().map(|cursor: &String| ("cursor", cursor)));
            let page = self.get(&url).await?.filter(|page| page.get("servers").is_some());
            let page = page.context("that is not an MCP registry; check REMORA_REGISTRY")?;
            // One malformed entry does not hide the others.
            let entries = page["servers"].as_array().into_iter().flatten();
            let readable = entries.filter_map(|entry| Listing::deserialize(entry).ok());
            listings.extend(readable.filter(|listing| !listing.is_deleted()));
            cursor = page["metadata"]["nextCursor"].as_str().map(String::from);
            if cursor.as_ref().is_none_or(String::is_empty) {
                return Ok(Found { listings, is_partial: false });
            }
        }
        Ok(Found { listings, is_partial: true })
    }

    async fn get(&self, url: &Url) -> anyhow::Result<Option<Value>> {
        let body = self.fetcher.get(url, "application/json").await;
        let Some(body) = body.context("cannot ask the registry")? else { return Ok(None) };
        serde_json::from_slice(&body)
            .context("the registry's answer is not JSON; check REMORA_REGISTRY")
    }
}
