//! One error, warning or note, and the place in a file that it is about.

use super::warning::Warning;

/// How many unknown servers, tools, roles and users get a "did you mean" in one run. Each costs a
/// pass over all known names.
pub const MAX_SUGGESTIONS: usize = 10;

/// A range within one line. Lines count from 1; columns count characters from 0.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    file: u32,
    line: u32,
    column: u32,
    width: u32,
}

impl Span {
    pub fn new(file: usize, line: usize, column: usize, width: usize) -> Self {
        let narrow = |number| u32::try_from(number).unwrap_or(u32::MAX);
        Self {
            file: narrow(file),
            line: narrow(line),
            column: narrow(column),
            width: narrow(width),
        }
    }

    /// An index into the load's list of files.
    pub fn file(self) -> usize {
        self.file as usize
    }

    pub fn line(self) -> usize {
        self.line as usize
    }

    pub fn column(self) -> usize {
        self.column as usize
    }

    pub fn width(self) -> usize {
        self.width as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning(Warning),
    /// It may need no change, such as a variable that is not set on this machine.
    Note,
}

/// Messages may quote names and keys, but never a value that could be a secret.
///
/// Faults sort by `span` first, which is the order in which they are shown.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Fault {
    pub span: Span,
    pub severity: Severity,
    pub message: String,
    pub(super) help: Option<String>,
    pub(super) related: Option<Related>,
    /// Whether `managed.yaml` asked for something that only a hand-written file may.
    pub needs_hand_written_file: bool,
}

/// A second place that a fault is about, such as the first of two equal names.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Related {
    pub span: Span,
    /// The words that come before the position.
    pub label: &'static str,
}

impl Fault {
    pub fn new(severity: Severity, span: Span, message: impl Into<String>) -> Self {
        Self {
            span,
            severity,
            message: message.into(),
            help: None,
            related: None,
            needs_hand_written_file: false,
        }
    }

    pub fn error(span: Span, message: impl Into<String>) -> Self {
        Self::new(Severity::Error, span, message)
    }

    pub fn warning(name: Warning, span: Span, message: impl Into<String>) -> Self {
        Self::new(Severity::Warning(name), span, message)
    }

    /// The error for something that `managed.yaml` may not hold.
    pub fn not_for_managed(span: Span, what: &str) -> Self {
        let message = format!("{what} belongs in a hand-written file");
        Self { needs_hand_written_file: true, ..Self::error(span, message) }
    }

    /// Only the first help is kept, so a chain goes from the most specific to the most general.
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.help.get_or_insert_with(|| help.into());
        self
    }

    pub fn maybe_help(self, help: Option<impl Into<String>>) -> Self {
        match help {
            Some(help) => self.help(help),
            None => self,
        }
    }

    /// Helps with "did you mean", if one of `known` is close to `given`.
    pub fn suggest<'a>(self, given: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        self.maybe_help(did_you_mean(given, known))
    }

    pub fn related(self, label: &'static str, span: Span) -> Self {
        Self { related: Some(Related { span, label }), ..self }
    }

    pub fn related_span(&self) -> Option<Span> {
        self.related.as_ref().map(|related| related.span)
    }

    /// The same fault of `managed.yaml` as a warning, with `subject` before its message.
    pub fn into_warning(self, subject: &str) -> Self {
        let message = format!("{subject}: {}", self.message);
        Self { severity: Severity::Warning(Warning::ManagedEntry), message, ..self }
    }

    /// The message and its help, without the position.
    pub fn summary(&self) -> String {
        match &self.help {
            Some(help) => format!("{}; {help}", self.message),
            None => self.message.clone(),
        }
    }
}

pub fn did_you_mean<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    closest(given, known).map(|name| format!("did you mean `{name}`?"))
}

/// The known name that `given` is most likely a typo of.
pub fn closest<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let max_distance = (given.len() / 3).clamp(1, 4);
    let given = given.to_lowercase();
    known
        .into_iter()
        .filter(|name| name.len().abs_diff(given.len()) <= max_distance)
        .map(|name| (strsim::osa_distance(&given, &name.to_lowercase()), name))
        .filter(|&(distance, _)| distance <= max_distance)
        .min()
        .map(|(_, name)| name)
}
