//! Which files a `.dockerignore` keeps out of a build context.

use std::io;
use std::path::Path;

use glob::{MatchOptions, Pattern};

pub struct DockerIgnore {
    rules: Vec<IgnoreRule>,
}

/// One line of the file.
struct IgnoreRule {
    pattern: Pattern,
    /// The line starts with `!`, and so brings back what an earlier line excluded.
    is_exception: bool,
}

impl DockerIgnore {
    /// A missing file excludes nothing. One that cannot be read may be meant to keep secrets out.
    pub fn read(folder: &Path) -> io::Result<Self> {
        match std::fs::read(folder.join(".dockerignore")) {
            Ok(bytes) => Ok(Self::parse(&String::from_utf8_lossy(&bytes))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::parse("")),
            Err(error) => Err(io::Error::other(format!(".dockerignore: {error}"))),
        }
    }

    fn parse(text: &str) -> Self {
        Self { rules: text.lines().map(str::trim).filter_map(IgnoreRule::parse).collect() }
    }

    pub fn has_exceptions(&self) -> bool {
        self.rules.iter().any(|rule| rule.is_exception)
    }

    /// The last line that matches decides. `path` is relative to the context.
    pub fn excludes(&self, path: &Path) -> bool {
        let last_match = self.rules.iter().rfind(|rule| rule.matches(path));
        last_match.is_some_and(|rule| !rule.is_exception)
    }
}

impl IgnoreRule {
    /// `None` for a blank line, a comment, or a pattern that is not valid.
    fn parse(line: &str) -> Option<Self> {
        if line.is_empty() || line.starts_with('#') {
            return None;
        }
        let glob = line.trim_start_matches('!').trim().trim_start_matches("./").trim_matches('/');
        // Docker allows `**` inside a name, where the glob crate does not.
        let pattern = Pattern::new(glob)
            .or_else(|_| Pattern::new(&format!("**/{}", glob.replace("**", "*"))))
            .ok()?;
        Some(Self { pattern, is_exception: line.starts_with('!') })
    }

    /// Whether the pattern matches `path`, or a folder above it.
    fn matches(&self, path: &Path) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        path.ancestors()
            .filter(|ancestor| !ancestor.as_os_str().is_empty())
            .any(|ancestor| self.pattern.matches_path_with(ancestor, options))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_line_that_matches_a_path_or_a_folder_above_it_decides() {
        let ignore = DockerIgnore::parse("# notes\n\n./target/\n*.md\n! README.md\n**.log\n");
        for path in ["target", "target/debug/app", "CHANGES.md", "a/b/c.log"] {
            assert!(ignore.excludes(Path::new(path)), "{path}");
        }
        for path in ["README.md", "docs/guide.md", "src/target", "# notes"] {
            assert!(!ignore.excludes(Path::new(path)), "{path}");
        }
    }
}
