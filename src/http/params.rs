//! The parameters of a query string or of a posted form.

use url::form_urlencoded::{self, Serializer};

const MAX_FILTER_WORDS: usize = 16;

/// Names and values, in their order. A name may occur more than once.
#[derive(Default)]
pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn parse(encoded: impl AsRef<[u8]>) -> Self {
        Self(form_urlencoded::parse(encoded.as_ref()).into_owned().collect())
    }

    /// The first value, or an empty one if the parameter is absent.
    pub fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub fn get_non_empty(&self, name: &str) -> Option<&str> {
        let value = self.get(name);
        if value.is_empty() { None } else { Some(value) }
    }

    pub fn get_or<'a>(&'a self, name: &str, default: &'a str) -> &'a str {
        self.get_non_empty(name).unwrap_or(default)
    }

    pub fn get_all(&self, name: &str) -> Vec<String> {
        self.0.iter().filter(|(key, _)| key == name).map(|(_, value)| value.clone()).collect()
    }

    /// The first of `names` that occurs more than once.
    pub fn find_repeated<'a>(&self, names: &[&'a str]) -> Option<&'a str> {
        let is_repeated = |name: &&str| self.0.iter().filter(|(key, _)| key == name).count() > 1;
        names.iter().copied().find(is_repeated)
    }

    pub fn add(&mut self, name: &str, value: impl Into<String>) {
        self.0.push((name.into(), value.into()));
    }

    pub fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    /// A query string of these parameters with `name` set to `value`. Empty values are left out.
    pub fn encode_with(&self, name: &str, value: &str) -> String {
        let mut query = Serializer::new(String::new());
        for (other_name, other_value) in &self.0 {
            if other_name != name && !other_value.is_empty() {
                query.append_pair(other_name, other_value);
            }
        }
        if !value.is_empty() {
            query.append_pair(name, value);
        }
        query.finish()
    }

    /// A relative link to the same page, with one parameter changed.
    pub fn link_with(&self, name: &str, value: &str) -> String {
        format!("?{}", self.encode_with(name, value))
    }

    /// A relative link to the same page.
    pub fn link(&self) -> String {
        self.link_with("", "")
    }

    /// The filter that was typed into the search box `name`.
    pub fn word_filter(&self, name: &str) -> WordFilter {
        let words = self.get(name).split_whitespace().take(MAX_FILTER_WORDS);
        WordFilter { words: words.map(str::to_lowercase).collect() }
    }
}

/// Matches a text that contains every one of some words, in either case.
pub struct WordFilter {
    words: Vec<String>,
}

impl WordFilter {
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub fn matches(&self, text: &str) -> bool {
        if self.is_empty() {
            return true;
        }
        let text = text.to_lowercase();
        self.words.iter().all(|word| text.contains(word))
    }
}
