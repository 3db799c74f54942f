//! Faults as text: one line each for logs, and with an excerpt of the file for a terminal.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::excerpt::{Excerpt, Excerpts};
use super::fault::{Fault, Severity, Span};
use super::report::{MAX_FAULTS, Report};
use crate::config::source::ConfigFile;

/// Rendered faults, in the order of the files.
#[derive(Clone, Debug, Default)]
pub struct Faults(Arc<[RenderedFault]>);

#[derive(Clone, Debug)]
struct RenderedFault {
    severity: Severity,
    /// `file:line:column: message`.
    one_line: String,
    /// With the excerpt.
    full: String,
}

impl Faults {
    /// One error that has no line to point at.
    pub(in crate::config) fn without_position(message: String) -> Self {
        let full = format!("error: {message}");
        Self([RenderedFault { severity: Severity::Error, one_line: message, full }].into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// How many are warnings. Notes do not count.
    pub fn warning_count(&self) -> usize {
        self.0.iter().filter(|fault| matches!(fault.severity, Severity::Warning(_))).count()
    }

    pub fn without_notes(&self) -> Self {
        Self(self.0.iter().filter(|fault| fault.severity != Severity::Note).cloned().collect())
    }

    /// `file:line:column: message` for each.
    pub fn lines(&self) -> Vec<String> {
        self.0.iter().map(|fault| fault.one_line.clone()).collect()
    }
}

/// A paragraph for each error or warning, and a last one with all the notes.
impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut paragraphs = Vec::new();
        let mut notes = Vec::new();
        for fault in self.0.iter() {
            match fault.severity {
                Severity::Error | Severity::Warning(_) => paragraphs.push(fault.full.as_str()),
                Severity::Note => notes.push(fault.full.as_str()),
            }
        }
        let notes = notes.join("\n");
        if !notes.is_empty() {
            paragraphs.push(&notes);
        }
        f.write_str(&paragraphs.join("\n\n"))?;
        if self.len() == MAX_FAULTS {
            write!(f, "\n\nnote: only the first {MAX_FAULTS} are shown")?;
        }
        Ok(())
    }
}

impl std::error::Error for Faults {}

pub struct Rendered {
    pub errors: Faults,
    /// Warnings and notes.
    pub warnings: Faults,
}

pub fn render(report: Report, files: &[ConfigFile]) -> Rendered {
    // Making excerpts parses the file again, so that is done once, and only if it has a fault.
    let mut excerpts_by_file = BTreeMap::new();
    let mut render_all = |faults: BTreeSet<Fault>| {
        let rendered = faults.iter().map(|fault| {
            let file = fault.span.file();
            let excerpts =
                excerpts_by_file.entry(file).or_insert_with(|| Excerpts::new(&files[file].text));
            render_fault(fault, files, excerpts)
        });
        Faults(rendered.collect())
    };
    Rendered { errors: render_all(report.errors), warnings: render_all(report.warnings) }
}

fn render_fault(fault: &Fault, files: &[ConfigFile], excerpts: &Excerpts) -> RenderedFault {
    let Fault { span, severity, help, .. } = fault;
    let message = fault.message.replace(char::is_control, " ");
    let related = fault.related.as_ref();
    let related = related.map(|other| format!("{} {}", other.label, position(other.span, files)));
    let position = position(*span, files);

    let mut one_line = format!("{position}: {message}");
    for remark in [&related, help].into_iter().flatten() {
        one_line += &format!("; {remark}");
    }
    let level = match severity {
        Severity::Error => Level::ERROR,
        Severity::Warning(_) => Level::WARNING,
        Severity::Note => {
            let full = format!("note: {one_line}");
            return RenderedFault { severity: *severity, one_line, full };
        }
    };

    let file_name = &*files[span.file()].name;
    let mut group = Group::with_title(level.primary_title(&message));
    group = match excerpts.at(*span) {
        Some(Excerpt { text, underlined }) => {
            let snippet = Snippet::source(text).path(file_name).line_start(span.line());
            group.element(snippet.annotation(AnnotationKind::Primary.span(underlined)))
        }
        None => group.element(Origin::path(file_name)),
    };
    if let Some(related) = &related {
        group = group.element(Level::NOTE.message(related));
    }
    if let Some(help) = help {
        group = group.element(Level::HELP.message(help));
    }
    if let Severity::Warning(name) = severity {
        group = group.element(Level::NOTE.message(name.how_to_accept()));
        one_line += &format!(" [{}]", name.name());
    }
    let full = with_position(&Renderer::plain().render(&[group]), &position);
    RenderedFault { severity: *severity, one_line, full }
}

fn position(span: Span, files: &[ConfigFile]) -> String {
    format!("{}:{}:{}", files[span.file()].name, span.line(), span.column() + 1)
}

/// Replaces the position after the renderer's `-->`, which is off because masking shifts columns.
fn with_position(rendered: &str, position: &str) -> String {
    let rows = rendered.lines().map(|row| match row.split_once("--> ") {
        Some((margin, _)) if margin.trim().is_empty() => format!("{margin}--> {position}"),
        _ => row.into(),
    });
    rows.collect::<Vec<_>>().join("\n")
}
