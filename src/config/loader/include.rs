//! Reading the top file and everything that it includes.

use std::collections::{BTreeSet, HashSet};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::context::{Load, expand_setting};
use crate::config::diagnostics::{Fault, Span};
use crate::config::format::{IncludedFile, Read, Section, Template, TopFile};
use crate::config::source::{ConfigFile, Origin, is_glob, normalize};
use crate::config::yaml::{self, Node};
use crate::secret::PublicKey;

const MAX_NESTING: usize = 32;

pub struct HandWrittenFiles {
    /// The top file's settings.
    pub top: TopFile,
    /// What each file declares, depth first and starting with the top file.
    pub declarations: Vec<IncludedFile>,
}

pub fn read_files(load: &mut Load, top_file: &Path, text: Arc<str>) -> Option<HandWrittenFiles> {
    let canonical = load.recorder.canonicalize(top_file);
    let mut walker = IncludeWalker {
        load,
        top_folder: normalize(top_file.parent()?),
        ancestors: vec![canonical.clone()],
        seen: HashSet::from([canonical]),
        declarations: Vec::new(),
    };
    let root = walker.parse(top_file, text)?;
    if root.is_null() {
        let fault = Fault::error(root.span, "the configuration is empty");
        return walker.load.reject(fault.help("write `tools: []` if it should serve nothing"));
    }
    let top = TopFile::read(&root, "the file", walker.load)?;
    let declarations = IncludedFile::read_fields(&root, walker.load)?;
    walker.add(declarations);
    Some(HandWrittenFiles { top, declarations: walker.declarations })
}

/// Reads this one key of the top file.
pub fn read_recipients(load: &mut Load, top_file: &Path, text: Arc<str>) -> Option<Vec<PublicKey>> {
    let root = parse_file(load, top_file, top_file.file_name()?.to_string_lossy().into(), text)?;
    if !root.has("recipients") {
        return None;
    }
    let keys = root.entries().iter().map(|entry| entry.key.as_str());
    let other_keys: Vec<_> = keys.filter(|key| *key != "recipients").collect();
    let top = TopFile::read(&root.without(&other_keys), "the file", load)?;
    Some(top.recipients?.iter().map(|key| key.0.clone()).collect())
}

/// `name` is what messages call the file.
fn parse_file(load: &mut Load, path: &Path, name: String, text: Arc<str>) -> Option<Node> {
    let file = ConfigFile {
        name: name.into(),
        folder: path.parent()?.into(),
        text: text.clone(),
        origin: Origin::HandWritten,
    };
    let index = load.add_file(file);
    yaml::parse(&text, index, &mut load.aliases, &mut load.report)
}

struct IncludeWalker<'a> {
    load: &'a mut Load,
    top_folder: PathBuf,
    /// The canonical paths of the current file and of the files that led to it.
    ancestors: Vec<PathBuf>,
    /// The canonical path of every file so far.
    seen: HashSet<PathBuf>,
    declarations: Vec<IncludedFile>,
}

impl IncludeWalker<'_> {
    /// Adds a file's declarations, and then those of the files that it includes.
    fn add(&mut self, mut file: IncludedFile) {
        let includes = file.include.take();
        self.declarations.push(file);
        for include in includes.iter().flatten() {
            let Some(paths) = self.find_files(include) else {
                self.load.skipped_a_file = true;
                continue;
            };
            for path in paths {
                if self.include_file(&path, include.span).is_none() {
                    self.load.skipped_a_file = true;
                }
            }
        }
    }

    /// The files that one entry of `include` names: a pattern, a folder or a single file.
    fn find_files(&mut self, include: &Template) -> Option<BTreeSet<PathBuf>> {
        let span = include.span;
        let text = expand_setting(self.load, include)?;
        let path = self.load.resolve_path(span, &text);
        let recorder = &self.load.recorder;
        let found = if is_glob(&text) {
            recorder.glob(&self.load.files[span.file()].folder, &text)
        } else if recorder.read(&path).is_err_and(|error| error.kind == ErrorKind::IsADirectory) {
            let files = recorder.glob(&path, "*.y*ml");
            files.map(|files| files.into_iter().filter(|file| is_yaml(file)).collect())
        } else if self.ancestors.contains(&recorder.canonicalize(&path)) {
            let message = format!("including `{}` makes a cycle", self.display_name(&path));
            let help = "a file cannot include itself or a file that includes it";
            self.load.add(Fault::error(span, message).help(help));
            Ok(BTreeSet::new())
        } else {
            Ok(BTreeSet::from([path]))
        };
        match found {
            Ok(paths) => Some(paths),
            Err(error) => self.load.fail(span, format!("cannot include `{include}`: {error}")),
        }
    }

    /// A file that is reached twice, as by a pattern that also matches the top file, is read once.
    fn include_file(&mut self, path: &Path, span: Span) -> Option<()> {
        let canonical = self.load.recorder.canonicalize(path);
        if !self.seen.insert(canonical.clone()) {
            return Some(());
        }
        if self.ancestors.len() > MAX_NESTING {
            return self.load.fail(span, format!("includes nest more than {MAX_NESTING} deep"));
        }
        let root = match self.load.recorder.read(path) {
            Ok(text) => self.parse(path, text)?,
            Err(error) => {
                let name = self.display_name(path);
                return self.load.fail(span, format!("cannot include `{name}`: {error}"));
            }
        };
        if !root.is_null() {
            let file = IncludedFile::read(&root, "an included file", self.load)?;
            self.ancestors.push(canonical);
            self.add(file);
            self.ancestors.pop();
        }
        Some(())
    }

    fn parse(&mut self, path: &Path, text: Arc<str>) -> Option<Node> {
        let name = self.display_name(path);
        parse_file(self.load, path, name, text)
    }

    /// `path` relative to the top file's folder.
    fn display_name(&self, path: &Path) -> String {
        let path = normalize(path);
        for (levels_up, folder) in self.top_folder.ancestors().enumerate() {
            if let Ok(rest) = path.strip_prefix(folder) {
                return format!("{}{}", "../".repeat(levels_up), rest.display());
            }
        }
        path.display().to_string()
    }
}

fn is_yaml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml")
}
