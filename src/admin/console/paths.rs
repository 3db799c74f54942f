//! Building the paths of the console's pages, without the public prefix.

use crate::config::Section;

/// Such as `/users/ada`.
pub fn entry_path(section: Section, name: &str) -> String {
    format!("/{}/{}", section.key(), encode_segment(name))
}

/// The name is in the query, since a server may call a tool `..`.
pub fn tool_path(server: &str, name: &str) -> String {
    format!("{}/tool?name={}", entry_path(Section::Servers, server), encode_segment(name))
}

pub fn encode_segment(segment: &str) -> String {
    let Ok(encoded) = askama::filters::urlencode_strict(segment);
    encoded.0.to_string()
}
