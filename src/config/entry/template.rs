//! Taking a value apart into literal text and `${…}` references, without expanding any.

pub enum Part<'a> {
    /// As it is written, so `$${` is still escaped.
    Literal(&'a str),
    Reference {
        name: &'a str,
        default: Option<&'a str>,
    },
}

pub fn parts(text: &str) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    let mut literal_start = 0;
    for (opening, _) in text.match_indices("${") {
        if opening < literal_start || text[..opening].ends_with('$') {
            continue;
        }
        let Some((reference, _)) = text[opening + 2..].split_once('}') else { break };
        if opening > literal_start {
            parts.push(Part::Literal(&text[literal_start..opening]));
        }
        parts.push(match reference.split_once(":-") {
            Some((name, default)) => Part::Reference { name, default: Some(default) },
            None => Part::Reference { name: reference, default: None },
        });
        literal_start = opening + reference.len() + "${}".len();
    }
    if literal_start < text.len() {
        parts.push(Part::Literal(&text[literal_start..]));
    }
    parts
}

/// What the value itself gives away: its literal text, and its references' defaults.
pub fn literal_text(text: &str) -> String {
    let shown = parts(text).into_iter().map(|part| match part {
        Part::Literal(literal) => literal,
        Part::Reference { default, .. } => default.unwrap_or_default(),
    });
    shown.collect()
}
