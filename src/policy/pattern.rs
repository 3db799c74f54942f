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
