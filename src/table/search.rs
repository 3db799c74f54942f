//! Ranking tools for a query, with BM25 over their names, descriptions and parameters.

use std::collections::HashMap;

use super::entry::Entry;
use crate::protocol::Listing;

/// BM25's usual constants: how soon repetition stops counting, and how much length does.
const K1: f32 = 1.2;
const B: f32 = 0.75;
/// How many times a word counts in a tool's name, and in the description of a parameter.
const NAME_WEIGHT: f32 = 3.0;
const PARAMETER_DESCRIPTION_WEIGHT: f32 = 0.5;
const MAX_QUERY_WORDS: usize = 32;
/// A word can take twenty times its length in the index. So a server's tools share this many, and
/// of each tool only the first are indexed.
const MAX_WORDS_PER_SERVER: usize = 1_000_000;
const MAX_WORDS_PER_TOOL: usize = 5000;

/// An inverted index of all tools at `/mcp`. Entries are known by their index in the table.
pub struct SearchIndex {
    /// For each word, the tools that have it, in order.
    postings: HashMap<String, Vec<Posting>>,
    /// The weighted number of words of each entry.
    lengths: Vec<f32>,
    mean_length: f32,
    tool_count: f32,
}

struct Posting {
    entry: usize,
    /// The weighted number of times that the entry has the word.
    frequency: f32,
}

impl SearchIndex {
    pub fn new(entries: &[Entry]) -> Self {
        let mut this = Self {
            postings: HashMap::new(),
            lengths: vec![0.0; entries.len()],
            mean_length: 0.0,
            tool_count: 0.0,
        };
        let tools = entries.iter().enumerate().filter_map(|(index, entry)| {
            let name = entry.merged_name.as_ref().filter(|_| entry.listing == Listing::Tools)?;
            Some((index, name, entry))
        });
        let mut tools_per_server = HashMap::<&str, usize>::new();
        for (_, _, entry) in tools.clone() {
            *tools_per_server.entry(&entry.server).or_default() += 1;
        }
        for (index, name, entry) in tools {
            let max_words = MAX_WORDS_PER_SERVER / tools_per_server[&*entry.server];
            this.add_tool(index, name, entry, max_words.min(MAX_WORDS_PER_TOOL));
        }
        this.mean_length = this.lengths.iter().sum::<f32>() / this.tool_count.max(1.0);
        this
    }

    fn add_tool(&mut self, index: usize, name: &str, entry: &Entry, mut words_left: usize) {
        self.tool_count += 1.0;
        let mut add_text = |text: &str, weight| {
            for word in words(text).take(words_left) {
                self.add_word(index, word, weight);
                words_left -= 1;
            }
        };
        add_text(name, NAME_WEIGHT);
        let definition = entry.definition.object().unwrap_or_default();
        for key in ["title", "description"] {
            add_text(&definition.text(key).unwrap_or_default(), 1.0);
        }
        let schema = definition.object("inputSchema").unwrap_or_default();
        for (parameter, property) in schema.object("properties").unwrap_or_default().iter() {
            add_text(parameter, 1.0);
            let property = property.object().unwrap_or_default();
            let description = property.text("description").unwrap_or_default();
            add_text(&description, PARAMETER_DESCRIPTION_WEIGHT);
        }
    }

    fn add_word(&mut self, entry: usize, word: String, weight: f32) {
        self.lengths[entry] += weight;
        let postings = self.postings.entry(word).or_default();
        match postings.last_mut() {
            Some(last) if last.entry == entry => last.frequency += weight,
            _ => postings.push(Posting { entry, frequency: weight }),
        }
    }

    /// The indices of the `limit` best matches that are visible, best first.
    pub fn rank(
        &self,
        entries: &[Entry],
        query: &str,
        limit: usize,
        is_visible: impl Fn(usize) -> bool,
    ) -> Vec<usize> {
        let mut scores = self.scores(query);
        let mut found: Vec<_> =
            (0..scores.len()).filter(|&index| scores[index] > 0.0 && is_visible(index)).collect();
        for &index in &found {
            // A tool that is asked for by its exact name comes first.
            if entries[index].merged_name.as_deref() == Some(query) {
                scores[index] = f32::MAX;
            }
        }
        let best_first = |a: &usize, b: &usize| scores[*b].total_cmp(&scores[*a]).then(a.cmp(b));
        if found.len() > limit {
            found.select_nth_unstable_by(limit, best_first);
            found.truncate(limit);
        }
        found.sort_unstable_by(best_first);
        found
    }

    /// The BM25 score of every entry.
    fn scores(&self, query: &str) -> Vec<f32> {
        let mut scores = vec![0.0; self.lengths.len()];
        for word in words(query).take(MAX_QUERY_WORDS) {
            let Some(postings) = self.postings.get(&word) else { continue };
            let with_word = postings.len() as f32;
            let rarity = ((self.tool_count - with_word + 0.5) / (with_word + 0.5)).ln_1p();
            for &Posting { entry, frequency } in postings {
                let length = 1.0 - B + B * self.lengths[entry] / self.mean_length;
                scores[entry] += rarity * frequency * (K1 + 1.0) / (frequency + K1 * length);
            }
        }
        scores
    }
}

/// Splits snake_case and camelCase too, and reads a plural as its singular.
fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|letter: char| !letter.is_alphanumeric()).flat_map(split_camel_case).map(|word| {
        let word = word.to_lowercase();
        match (word.strip_suffix("ies"), word.strip_suffix('s')) {
            (Some(stem), _) if stem.len() > 2 => format!("{stem}y"),
            (_, Some(stem)) if stem.len() > 1 && !stem.ends_with('s') => stem.into(),
            _ => word,
        }
    })
}

fn split_camel_case(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let starts_word = |&(at, letter): &(usize, char)| {
            let after = &rest[at + letter.len_utf8()..];
            // The last capital of an acronym starts the next word, as in HTTPServer but not in IDs.
            let ends_acronym =
                after.chars().take(2).filter(|next| next.is_lowercase()).count() == 2;
            letter.is_uppercase() && (ends_acronym || !rest[..at].ends_with(char::is_uppercase))
        };
        let end = rest.char_indices().skip(1).find(starts_word).map_or(rest.len(), |(at, _)| at);
        let word = &rest[..end];
        rest = &rest[end..];
        (!word.is_empty()).then_some(word)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_fall_into_their_words() {
        let words: Vec<_> =
            super::words("getHTTPServer list_repositories userIDs, Größe").collect();
        assert_eq!(words, ["get", "http", "server", "list", "repository", "user", "id", "größe"]);
    }
}
