//! Ranking tools for a query, with BM25 over their names, descriptions and parameters.

use std::collections::HashMap;

use super::{Entry, Principal, Table};
use crate::protocol::Listing;

/// BM25's usual constants: how soon repetition stops counting, and how much length does.
const K1: f32 = 1.2;
const B: f32 = 0.75;
/// How many times a word in a name counts.
const NAME_WEIGHT: f32 = 3.0;
const MAX_QUERY_WORDS: usize = 32;

pub struct Index {
    /// For each word, the entries that have it and how often.
    postings: HashMap<String, Vec<(usize, f32)>>,
    lengths: Vec<f32>,
    mean_length: f32,
    tools: f32,
}

impl Index {
    fn new(entries: &[Entry]) -> Self {
        let (mut postings, mut lengths) =
            (HashMap::<_, Vec<(usize, f32)>>::new(), vec![0.0; entries.len()]);
        let mut tools = 0.0;
        for (index, entry) in
            entries.iter().enumerate().filter(|(_, it)| it.listing == Listing::Tools)
        {
            let Some(name) = &entry.merged else { continue };
            let mut add = |text: &str, weight: f32| {
                for word in words(text) {
                    lengths[index] += weight;
                    let holders = postings.entry(word).or_default();
                    match holders.last_mut() {
                        Some((last, count)) if *last == index => *count += weight,
                        _ => holders.push((index, weight)),
                    }
                }
            };
            add(name, NAME_WEIGHT);
            let definition = entry.definition.object().unwrap_or_default();
            ["title", "description"]
                .iter()
                .filter_map(|key| definition.text(key))
                .for_each(|text| add(&text, 1.0));
            let properties =
                definition.object("inputSchema").and_then(|it| it.object("properties"));
            for (name, property) in properties.unwrap_or_default().iter() {
                add(name, 1.0);
                add(
                    &property.object().unwrap_or_default().text("description").unwrap_or_default(),
                    0.5,
                );
            }
            tools += 1.0;
        }
        Self {
            postings,
            mean_length: lengths.iter().sum::<f32>() / f32::max(tools, 1.0),
            lengths,
            tools,
        }
    }
}

impl Table {
    /// The best matches among the tools that the principal may use.
    pub fn search(&self, who: &Principal, query: &str, limit: usize) -> Vec<&Entry> {
        let index = self.search.get_or_init(|| Index::new(&self.entries));
        let mut scores = vec![0.0f32; self.entries.len()];
        for holders in
            words(query).take(MAX_QUERY_WORDS).filter_map(|word| index.postings.get(&word))
        {
            let count = holders.len() as f32;
            let rarity = ((index.tools - count + 0.5) / (count + 0.5)).ln_1p();
            for &(entry, frequency) in holders {
                let length = 1.0 - B + B * index.lengths[entry] / index.mean_length;
                scores[entry] += rarity * frequency * (K1 + 1.0) / (frequency + K1 * length);
            }
        }
        let mut found: Vec<_> =
            (0..scores.len()).filter(|&at| scores[at] > 0.0 && who.lists(at)).collect();
        let is_named = |at: usize| self.entries[at].merged.as_deref() == Some(query);
        found.iter().copied().filter(|&at| is_named(at)).for_each(|at| scores[at] = f32::MAX);
        let better = |a: &usize, b: &usize| scores[*b].total_cmp(&scores[*a]).then(a.cmp(b));
        if found.len() > limit {
            found.select_nth_unstable_by(limit, better);
            found.truncate(limit);
        }
        found.sort_unstable_by(better);
        found.into_iter().map(|at| &self.entries[at]).collect()
    }
}

/// Splits snake_case and camelCase too, and reads a plural as its singular.
fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|letter: char| !letter.is_alphanumeric()).flat_map(humps).map(|word| {
        let word = word.to_lowercase();
        match (word.strip_suffix("ies"), word.strip_suffix('s')) {
            (Some(stem), _) if stem.len() > 2 => format!("{stem}y"),
            (_, Some(stem)) if stem.len() > 1 && !stem.ends_with('s') => stem.into(),
            _ => word,
        }
    })
}

fn humps(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let starts_word = |&(at, letter): &(usize, char)| {
            let after = &rest[at + letter.len_utf8()..];
            // The last capital of an acronym starts the next word, as in HTTPServer but not in IDs.
            let ends_acronym = after.chars().take(2).filter(|it| it.is_lowercase()).count() == 2;
            letter.is_uppercase() && (ends_acronym || !rest[..at].ends_with(char::is_uppercase))
        };
        let end = rest.char_indices().skip(1).find(starts_word).map_or(rest.len(), |(at, _)| at);
        let word;
        (word, rest) = rest.split_at(end);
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
