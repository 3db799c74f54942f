//! The contents of `managed.yaml` as JSON that can be edited and written back.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::section::Section;
use crate::config::diagnostics::Report;
use crate::config::entry::override_patterns;
use crate::config::format::{
    MANAGED_FILE, UNICODE_LINE_BREAKS, UnusableFile, empty_managed_text, managed_text,
    parse_managed,
};
use crate::config::source::decode_text;
use crate::config::yaml::to_json_lossless;
use crate::store::StateFolder;

/// Entries have the same shape as in a hand-written file.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contents {
    pub version: u32,
    #[serde(default)]
    servers: Vec<Value>,
    #[serde(default)]
    roles: Vec<Value>,
    #[serde(default)]
    users: Vec<Value>,
    /// Listed apart from their users, because a user may be hand-written.
    #[serde(default)]
    pub keys: Vec<Value>,
    #[serde(default)]
    pub stopped: BTreeSet<String>,
    /// The entries whose place a hand-written one has taken. They stay left out when that is gone.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub displaced: BTreeSet<String>,
}

impl Contents {
    /// Returns the text too. Fails for a file that is damaged or newer, so that it is never
    /// overwritten.
    pub fn read(state: &StateFolder, last_good: Option<&str>) -> anyhow::Result<(Self, Arc<str>)> {
        let path = state.path(MANAGED_FILE);
        let path = path.display();
        let bytes = state.read(MANAGED_FILE).with_context(|| format!("cannot read {path}"))?;
        let bytes = bytes.unwrap_or_else(|| empty_managed_text().into());
        let text = decode_text(bytes).map_err(|_| UnusableFile::Damaged);
        match text.and_then(|text| Ok((Self::parse(&text, last_good)?, text))) {
            Ok(read) => Ok(read),
            Err(UnusableFile::Damaged) => bail!("{path} is damaged; mend it or move it away"),
            Err(UnusableFile::Newer) => bail!("{path} was written by a newer Remora"),
        }
    }

    /// Unlike `==`, it sees the order of the patterns in `overrides`.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let other_patterns = other.servers.iter().map(override_patterns);
        self == other && self.servers.iter().map(override_patterns).eq(other_patterns)
    }

    fn parse(text: &str, last_good: Option<&str>) -> Result<Self, UnusableFile> {
        let root = parse_managed(text, last_good, 0, &mut Report::default())?;
        // Release 0.1.0 wrote these unescaped. Only `serde_yaml` reads such a file back whole, and
        // writing it again makes it right for a load too.
        let json = if text.contains(UNICODE_LINE_BREAKS) {
            serde_yaml::from_str(text).map_err(|_| UnusableFile::Damaged)?
        } else {
            to_json_lossless(&root)
        };
        serde_json::from_value(json).map_err(|_| UnusableFile::Damaged)
    }

    /// YAML, unless a load would read something else from that. Then JSON, which is valid YAML too.
    pub fn to_text(&self) -> anyhow::Result<String> {
        let yaml = managed_text(&serde_yaml::to_string(self).context("cannot write YAML")?);
        if !yaml.contains(UNICODE_LINE_BREAKS)
            && Self::parse(&yaml, None).is_ok_and(|read_back| read_back == *self)
        {
            return Ok(yaml);
        }
        Ok(managed_text(&(escape_for_yaml(&serde_json::to_string_pretty(self)?) + "\n")))
    }

    pub fn list(&self, section: Section) -> &[Value] {
        match section {
            Section::Servers => &self.servers,
            Section::Roles => &self.roles,
            Section::Users => &self.users,
        }
    }

    pub fn list_mut(&mut self, section: Section) -> &mut Vec<Value> {
        match section {
            Section::Servers => &mut self.servers,
            Section::Roles => &mut self.roles,
            Section::Users => &mut self.users,
        }
    }

    pub fn index_of(&self, section: Section, name: &str) -> Option<usize> {
        self.list(section).iter().position(|entry| entry["name"] == name)
    }

    /// Removes a server's allows and its place in `stopped`. Its denies and asks stay, to hold for
    /// the next server of that name.
    pub fn remove_server_dependents(&mut self, server: &str) {
        self.stopped.remove(server);
        for owner in self.roles.iter_mut().chain(&mut self.users).chain(&mut self.keys) {
            remove_allows_for(owner, server);
        }
    }
}

/// Escapes the characters that JSON allows in a string, but that a YAML reader may refuse or take
/// for a line break.
fn escape_for_yaml(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        let is_unprintable = matches!(c, '\u{7f}'..='\u{9f}' | '\u{fffe}' | '\u{ffff}');
        if is_unprintable || UNICODE_LINE_BREAKS.contains(&c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Removes the allows of a role, user or key that name `server`.
fn remove_allows_for(owner: &mut Value, server: &str) {
    let names_server = |rule: &Value| {
        let target = rule.as_str().or(rule["match"].as_str()).unwrap_or_default();
        target.split_once('/').is_some_and(|(named, _)| named == server)
    };
    match owner.get_mut("allow") {
        Some(Value::Array(rules)) => rules.retain(|rule| !names_server(rule)),
        // The key stays, since leaving `allow` out could allow everything.
        Some(rule) if names_server(rule) => *rule = json!([]),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const HEADING: &str =
        "# Written by Remora's console and admin API. Your own files win a clash.\n";

    #[test]
    fn whatever_is_written_reads_back_the_same() {
        let pieces = [
            "\n",
            " ",
            "\t",
            "#",
            ": ",
            "- ",
            "'",
            "\"",
            "\\",
            "null",
            "~",
            "True",
            "1e3",
            "1e999",
            "0x1",
            "0",
            "1",
            ".",
            "+",
            "-",
            "_",
            "inf",
            "99999999999999999999",
            "\u{85}",
            "\u{2028}",
            "\u{2029}",
            "\u{feff}",
            "\0",
            "\r",
            "é",
            "!a",
            "---",
            "x-",
            "a",
        ];
        let mut rng = Rng::with_seed(7);
        let mut draw =
            || String::from_iter((0..rng.usize(..5)).map(|_| pieces[rng.usize(..pieces.len())]));
        let others = json!([1.0, 1e300, -0.1, u64::MAX, i64::MIN, true, {}, [], null]);
        for _ in 0..5000 {
            let server =
                json!({"name": draw(), "fixed_args": {draw(): others}, "command": [draw()]});
            let written = Contents { version: 1, servers: vec![server], ..Contents::default() };
            let text = written.to_text().unwrap();
            assert!(Contents::parse(&text, None).is_ok_and(|read| read == written), "{text:?}");
            let is_yaml = text.contains("\nversion: 1\n");
            assert!(is_yaml || text.contains("\\u2028") || text.contains("\\u2029"), "{text:?}");
            assert!(!text.contains(UNICODE_LINE_BREAKS), "{text:?}");
        }
    }

    fn with_display_name(text: &str) -> Contents {
        let server = json!({"name": "a", "display_name": text});
        Contents { version: 1, servers: vec![server], ..Contents::default() }
    }

    #[test]
    fn unicode_line_breaks_from_the_first_release_open_whole() {
        // A load finds extra spaces in the first, takes the next line for part of the second, and
        // takes part of the third for a top-level key.
        for text in ["a\u{2028}b", "a\nb\u{2029}", "\n\u{2028}a: #"] {
            let written = with_display_name(text);
            let released = HEADING.to_owned() + &serde_yaml::to_string(&written).unwrap();
            assert!(
                Contents::parse(&released, None).is_ok_and(|read| read == written),
                "{released:?}"
            );
        }
    }

    #[test]
    fn a_file_that_is_cut_at_any_byte_is_damaged() {
        let contents =
            Contents { stopped: ["a".into(), "b".into()].into(), ..with_display_name("x") };
        let written = contents.to_text().unwrap();
        let as_json = with_display_name("a\u{2028}b").to_text().unwrap();
        let released = HEADING.to_owned() + &serde_yaml::to_string(&contents).unwrap();
        let opening_cuts = |text: &str, last_good| -> Vec<String> {
            assert!(Contents::parse(text, last_good).is_ok());
            let cuts = (0..text.len() - 1).map(|length| &text[..length]);
            cuts.filter(|cut| Contents::parse(cut, last_good).is_ok()).map(String::from).collect()
        };
        assert_eq!(opening_cuts(&written, None), [""; 0]);
        assert_eq!(opening_cuts(&as_json, None), [""; 0]);
        assert_eq!(opening_cuts(&released, Some(&released)), [""; 0]);
        // With nothing to compare it to, this one is a file that the release could have written.
        assert_eq!(opening_cuts(&released, None), [released.replace("- b\n", "")]);
    }

    #[test]
    fn another_yaml_reader_takes_a_file_that_is_written_as_json() {
        let written = Contents {
            stopped: ["\u{7f}\u{80} \u{85} \u{feff}\u{ffff}".into()].into(),
            ..with_display_name("a\u{2028}b")
        };
        let text = written.to_text().unwrap();
        assert!(text.contains("\"version\": 1"), "{text:?}");
        assert!(serde_yaml::from_str::<Contents>(&text).unwrap() == written, "{text:?}");
    }
}
