//! What `remora lock` says about each server.

use serde_json::{Value, json};

use crate::cli::terminal::use_color;
use crate::config::{Difference, Pin};
use crate::reconcile::Skip;
use crate::review::{count, differences_as_text, escape_invisible};

#[derive(Default)]
pub struct Report {
    /// A line for each server, followed by its differences if it has any.
    pub text: String,
    /// How many servers are new, changed or removed.
    pub changed: usize,
    /// How many servers could not be asked.
    pub failed: usize,
    /// How many servers were not asked, although an answer was expected.
    pub skipped: usize,
}

impl Report {
    /// Adds a server that has no pin in the lockfile, with the sizes of its lists.
    pub fn add_new(&mut self, server: &str, label: &str, pin: &Pin) {
        let mut parts = vec![label.to_owned(), count(pin.tools.len(), "tool")];
        if !pin.prompts.is_empty() {
            parts.push(count(pin.prompts.len(), "prompt"));
        }
        if !pin.resources.is_empty() {
            parts.push(count(pin.resources.len(), "resource"));
        }
        self.changed += 1;
        self.add_line(server, &parts.join(", "));
    }

    /// Adds a server that has a pin in the lockfile, with whatever has changed since.
    pub fn add_comparison(&mut self, server: &str, old: &Pin, new: &Pin) {
        let mut differences = Vec::new();
        differences.extend(Difference::of("(image)".into(), Some(&image(old)), Some(&image(new))));
        let package = |pin: &Pin| json!({"name": pin.package, "versions": pin.versions});
        differences.extend(Difference::of(
            "(package)".into(),
            Some(&package(old)),
            Some(&package(new)),
        ));
        // The first `tag:`, `path:` or `method:` of a server makes its pin record them.
        let operations = |pin: &Pin| json!({"recorded": !pin.operations.is_empty()});
        differences.extend(Difference::of(
            "(tags, paths and methods)".into(),
            Some(&operations(old)),
            Some(&operations(new)),
        ));
        differences.extend(old.differences(new));
        if differences.is_empty() {
            self.add_line(server, "unchanged");
        } else {
            self.changed += 1;
            self.add_line(server, "changed");
            self.text += &differences_as_text(&differences, use_color());
        }
    }

    pub fn add_removed(&mut self, server: &str) {
        self.changed += 1;
        // This name comes from the lockfile, and has not been checked as those in the files are.
        self.add_line(&escape_invisible(server), "no longer in the files");
    }

    /// `is_expected` if the server is locked, or was named on the command line.
    pub fn add_skipped(&mut self, server: &str, skip: Skip, is_expected: bool) {
        let why = match skip {
            Skip::NeedsUser => "it needs a user's own credential; name one who has it with --user",
            Skip::Stopped => "it was stopped through the admin API; start it again",
            Skip::SwitchedOff if is_expected => {
                "it has `enabled: false`; enable it, or remove its entry from the lockfile"
            }
            Skip::SwitchedOff => "it has `enabled: false`",
        };
        if is_expected {
            self.skipped += 1;
        }
        self.add_line(server, &format!("skipped, because {why}"));
    }

    pub fn add_failed(&mut self, server: &str, why: &str) {
        self.failed += 1;
        self.add_line(server, &format!("failed: {}", escape_invisible(why)));
    }

    fn add_line(&mut self, server: &str, outcome: &str) {
        self.text += &format!("{server}: {outcome}\n");
    }
}

fn image(pin: &Pin) -> Value {
    json!({"name": pin.image, "digest": pin.digest})
}
