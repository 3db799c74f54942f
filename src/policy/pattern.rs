//! Names with `*` as a wildcard.

use std::sync::Arc;

/// `*` stands for any run of characters, slashes included. Nothing else is special.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    text: Arc<str>,
    /// Where the first and the last `*` are.
    stars: Option<(usize, usize)>,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        Self { text: text.into(), stars: text.find('*').zip(text.rfind('*')) }
    }

    /// The URIs that a template expands to: each `{variable}` becomes `*`.
    pub fn for_uri_template(template: &str) -> Self {
        let literals = template.split('{').map(|part| match part.split_once('}') {
            Some((_variable, literal)) => literal,
            None => part,
        });
        Self::new(&literals.collect::<Vec<_>>().join("*"))
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn is_literal(&self) -> bool {
        self.stars.is_none()
    }

    /// What every name that it matches starts with.
    pub fn literal_start(&self) -> &str {
        self.stars.map_or(&self.text, |(first, _)| &self.text[..first])
    }

    /// Whether some name matches both.
    pub fn overlaps(&self, other: &Self) -> bool {
        let Some((_, last)) = self.stars else { return other.matches(&self.text) };
        let Some((_, other_last)) = other.stars else { return self.matches(&other.text) };
        // Each one's stars can take up whatever the other has in between.
        let (start, other_start) = (self.literal_start(), other.literal_start());
        let (end, other_end) = (&self.text[last + 1..], &other.text[other_last + 1..]);
        (start.starts_with(other_start) || other_start.starts_with(start))
            && (end.ends_with(other_end) || other_end.ends_with(end))
    }

    /// A pattern whose names all match both. `None` if they do not overlap, or one is literal.
    pub fn within_both(&self, other: &Self) -> Option<String> {
        let [(start, middle, end), (other_start, other_middle, other_end)] =
            [self.parts()?, other.parts()?];
        let longer = |one: &str, other: &str| {
            String::from(if one.len() > other.len() { one } else { other })
        };
        // Each middle starts and ends with a star, and one between them is enough.
        let middles = format!("{middle}{}", &other_middle[1..]);
        self.overlaps(other)
            .then(|| longer(start, other_start) + &middles + &longer(end, other_end))
    }

    /// What comes before the first star, from there to the last, and after that.
    fn parts(&self) -> Option<(&str, &str, &str)> {
        let (first, last) = self.stars?;
        Some((&self.text[..first], &self.text[first..=last], &self.text[last + 1..]))
    }

    pub fn matches(&self, name: &str) -> bool {
        let Some((first, last)) = self.stars else { return *self.text == *name };
        let (prefix, suffix) = (&self.text[..first], &self.text[last + 1..]);
        let Some(mut rest) = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix))
        else {
            return false;
        };
        // Taking each piece at its earliest leaves the most room for the next: no backtracking.
        for piece in self.text[first..last].split('*').skip(1) {
            let Some((_, after)) = rest.split_once(piece) else { return false };
            rest = after;
        }
        true
    }
}
