//! Rewrites a regular expression in RE2's syntax, which CEL names, for Rust's engine.
//!
//! In RE2, `\d`, `\s`, `\w` and `\b` know only ASCII. Rust's own switch for that would also keep
//! `.` and `[^a]` from matching other characters.

use regex_syntax::ast::{
    self, AssertionKind, Ast, ClassPerl, ClassPerlKind, ClassSetBinaryOp, ClassSetItem,
    ClassUnicode, ClassUnicodeKind, Flag, Flags, Span, Visitor,
};

/// Compiling recurses this deep.
pub const MAX_NESTING: u32 = 100;
const ALL_CHARACTERS: usize = char::MAX as usize;

/// A pattern for Rust's engine, and what makes it slow to compile.
#[derive(Default)]
pub struct Rewritten {
    pub pattern: String,
    /// How many classes like `\pL` it has.
    pub unicode_classes: usize,
    /// At most this many characters are looked up one by one, for their other case.
    pub characters_to_fold: usize,
}

pub fn rewrite(pattern: &str) -> Result<Rewritten, String> {
    let mut parser = ast::parse::ParserBuilder::new().nest_limit(MAX_NESTING).build();
    let parsed = parser.parse(pattern).map_err(|error| error.kind().to_string())?;
    ast::visit(&parsed, Rewriter { source: pattern, ..Rewriter::default() })
}

#[derive(Default)]
struct Rewriter<'a> {
    source: &'a str,
    /// How much of `source` has been dealt with.
    copied: usize,
    result: Rewritten,
    /// An `(?i)` has come, whether or not it still holds.
    may_ignore_case: bool,
    /// At most this many characters are in the class that is being read.
    class_width: usize,
}

impl Rewriter<'_> {
    fn replace(&mut self, span: &Span, replacement: &str) {
        self.result.pattern += &self.source[self.copied..span.start.offset];
        self.result.pattern += replacement;
        self.copied = span.end.offset;
    }

    /// Rust's classes nest, so the replacement also works inside brackets.
    fn perl_class(&mut self, class: &ClassPerl) {
        let members = match class.kind {
            ClassPerlKind::Digit => "0-9",
            ClassPerlKind::Space => r"\t\n\f\r\x20",
            ClassPerlKind::Word => "0-9A-Za-z_",
        };
        let not = if class.negated { "^" } else { "" };
        self.replace(&class.span, &format!("[{not}{members}]"));
    }

    fn unicode_class(&mut self, class: &ClassUnicode) {
        if let ClassUnicodeKind::Named(name) = &class.kind
            && let Some(name) = name.strip_prefix('^')
        {
            let letter = if class.negated { 'p' } else { 'P' };
            self.replace(&class.span, &format!(r"\{letter}{{{name}}}"));
        }
        self.result.unicode_classes += 1;
        self.class_width = ALL_CHARACTERS;
        self.fold_class();
    }

    fn fold_class(&mut self) {
        if self.may_ignore_case {
            self.result.characters_to_fold += self.class_width.min(ALL_CHARACTERS);
        }
    }

    fn flags(&mut self, flags: Option<&Flags>) {
        let ignores_case = flags.and_then(|flags| flags.flag_state(Flag::CaseInsensitive));
        self.may_ignore_case |= ignores_case == Some(true);
    }
}

impl Visitor for Rewriter<'_> {
    type Output = Rewritten;
    type Err = String;

    fn finish(mut self) -> Result<Rewritten, String> {
        self.result.pattern += &self.source[self.copied..];
        Ok(self.result)
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), String> {
        use AssertionKind::{EndLine, EndText, StartLine, StartText};
        self.class_width = 0;
        match node {
            Ast::Flags(set) => self.flags(Some(&set.flags)),
            Ast::Group(group) => self.flags(group.flags()),
            Ast::ClassPerl(class) => self.perl_class(class),
            Ast::ClassUnicode(class) => self.unicode_class(class),
            Ast::Assertion(boundary)
                if !matches!(boundary.kind, StartLine | EndLine | StartText | EndText) =>
            {
                let written = &self.source[boundary.span.start.offset..boundary.span.end.offset];
                self.replace(&boundary.span, &format!("(?-u:{written})"));
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_post(&mut self, node: &Ast) -> Result<(), String> {
        if matches!(node, Ast::ClassBracketed(_)) {
            self.fold_class();
        }
        Ok(())
    }

    fn visit_class_set_item_post(&mut self, item: &ClassSetItem) -> Result<(), String> {
        let is_negated = match item {
            ClassSetItem::Perl(class) => {
                self.perl_class(class);
                class.negated
            }
            ClassSetItem::Unicode(class) => {
                self.unicode_class(class);
                false
            }
            ClassSetItem::Range(range) => {
                self.class_width += range.end.c as usize - range.start.c as usize;
                false
            }
            ClassSetItem::Bracketed(class) => {
                self.fold_class();
                class.negated
            }
            ClassSetItem::Ascii(class) => class.negated,
            _ => false,
        };
        if is_negated {
            self.class_width = ALL_CHARACTERS;
        }
        Ok(())
    }

    fn visit_class_set_binary_op_post(&mut self, _: &ClassSetBinaryOp) -> Result<(), String> {
        // Once for each side.
        self.fold_class();
        self.fold_class();
        Ok(())
    }
}
