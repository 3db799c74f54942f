//! Regular expressions whose work is counted.
//!
//! A search can cost the text's length times the pattern's size, though nearly none does. So it runs
//! on a lazy DFA, and pays little for a transition that is known and much for one that is new.
//! Each evaluation starts with none known, so that its cost does not depend on earlier calls.

use std::sync::Arc;

use cel::ExecutionError;
use foldhash::HashMap;
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::start;

use super::budget::{Budget, Limit, MAX_REGEX_BYTES};
use super::re2::rewrite;
use super::size::BYTES_PER_STEP;

const MAX_COMPILED_BYTES: usize = 10 << 20;

const STEPS_PER_COMPILATION: usize = 4000;
const STEPS_PER_PATTERN_BYTE: usize = 64;
const STEPS_PER_UNICODE_CLASS: usize = 4000;
const FOLDED_CHARACTERS_PER_STEP: usize = 4;
const STEPS_PER_NEW_TRANSITION: usize = 24;
const SEARCHED_BYTES_PER_STEP: usize = 8;

#[derive(Clone)]
pub struct Regex(Arc<DFA>);

/// By their patterns.
pub type Regexes = HashMap<String, Regex>;

impl Regex {
    /// For a pattern that is written out in an expression.
    pub fn compile(pattern: &str) -> Result<Self, String> {
        Self::build(&rewrite(pattern)?.pattern, MAX_COMPILED_BYTES).map_err(|error| match error {
            BuildError::TooLarge => "it is too large; lower its counts of repetitions".into(),
            BuildError::Invalid(why) => why,
        })
    }

    /// For a pattern that only a call brings.
    fn compile_within(pattern: &str, budget: &mut Budget) -> Result<Self, ExecutionError> {
        if pattern.len() > MAX_REGEX_BYTES {
            return Err(budget.exceed(Limit::RegexLength).into());
        }
        budget.spend(STEPS_PER_COMPILATION + pattern.len() * STEPS_PER_PATTERN_BYTE)?;
        let rewritten = rewrite(pattern).map_err(cannot_match)?;
        budget.spend(rewritten.unicode_classes * STEPS_PER_UNICODE_CLASS)?;
        budget.spend(rewritten.characters_to_fold / FOLDED_CHARACTERS_PER_STEP)?;
        // Each byte of the automaton takes about a step to build.
        let max_bytes = budget.steps_left().min(MAX_COMPILED_BYTES);
        match Self::build(&rewritten.pattern, max_bytes) {
            Ok(regex) => {
                let bytes = regex.0.get_nfa().memory_usage();
                budget.spend(bytes)?;
                budget.keep(bytes)?;
                Ok(regex)
            }
            Err(BuildError::TooLarge) => {
                budget.spend(max_bytes + 1)?;
                Err(budget.exceed(Limit::Memory(MAX_COMPILED_BYTES)).into())
            }
            Err(BuildError::Invalid(why)) => Err(cannot_match(why)),
        }
    }

    fn build(pattern: &str, max_bytes: usize) -> Result<Self, BuildError> {
        let parsed = regex_syntax::parse(pattern).map_err(|error| match error {
            regex_syntax::Error::Translate(error) => BuildError::invalid(error.kind()),
            error => BuildError::invalid(error),
        })?;
        let config = thompson::Config::new()
            .which_captures(WhichCaptures::None)
            .nfa_size_limit(Some(max_bytes));
        let nfa = thompson::Compiler::new().configure(config).build_from_hir(&parsed);
        let nfa = nfa.map_err(|error| match error.size_limit() {
            Some(_) => BuildError::TooLarge,
            None => BuildError::invalid(error),
        })?;
        let config = DFA::config().skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa);
        Ok(Self(Arc::new(dfa.map_err(BuildError::invalid)?)))
    }
}

enum BuildError {
    TooLarge,
    Invalid(String),
}

impl BuildError {
    fn invalid(why: impl ToString) -> Self {
        Self::Invalid(why.to_string())
    }
}

fn cannot_match(why: impl ToString) -> ExecutionError {
    ExecutionError::function_error("matches", why)
}

/// The regular expressions that one evaluation uses.
pub struct Matchers {
    compiled_at_load: Arc<Regexes>,
    by_pattern: HashMap<String, Matcher>,
}

impl Matchers {
    pub fn new(compiled_at_load: Arc<Regexes>) -> Self {
        Self { compiled_at_load, by_pattern: HashMap::default() }
    }

    pub fn is_match(
        &mut self,
        text: &str,
        pattern: &str,
        budget: &mut Budget,
    ) -> Result<bool, ExecutionError> {
        budget.spend(pattern.len() / BYTES_PER_STEP)?;
        if let Some(matcher) = self.by_pattern.get_mut(pattern) {
            return matcher.is_match(text, budget);
        }
        let regex = match self.compiled_at_load.get(pattern) {
            Some(regex) => regex.clone(),
            None => Regex::compile_within(pattern, budget)?,
        };
        let matcher = Matcher::new(regex, budget)?;
        self.by_pattern.entry(pattern.into()).or_insert(matcher).is_match(text, budget)
    }
}

struct Matcher {
    dfa: Arc<DFA>,
    cache: Cache,
    /// In bytes, of the DFA's states so far. A new transition takes time in proportion to it.
    largest_state: usize,
}

impl Matcher {
    fn new(Regex(dfa): Regex, budget: &mut Budget) -> Result<Self, Limit> {
        let cache = dfa.create_cache();
        budget.spend(dfa.get_nfa().states().len() / BYTES_PER_STEP)?;
        budget.keep(cache.memory_usage())?;
        Ok(Self { dfa, cache, largest_state: 0 })
    }

    fn is_match(&mut self, text: &str, budget: &mut Budget) -> Result<bool, ExecutionError> {
        let mut state =
            self.metered(budget, |dfa, cache| dfa.start_state(cache, &start::Config::new()).ok())?;
        let mut bytes = text.bytes();
        // Only a state that settles the answer is tagged.
        while !state.is_tagged() {
            let Some(byte) = bytes.next() else {
                state = self.metered(budget, |dfa, cache| dfa.next_eoi_state(cache, state).ok())?;
                break;
            };
            let known = self.dfa.next_state_untagged(&self.cache, state, byte);
            if known.is_unknown() {
                budget.spend(STEPS_PER_NEW_TRANSITION + self.largest_state)?;
                state =
                    self.metered(budget, |dfa, cache| dfa.next_state(cache, state, byte).ok())?;
            } else {
                state = known;
            }
        }
        budget.spend((text.len() - bytes.len()) / SEARCHED_BYTES_PER_STEP)?;
        Ok(state.is_match())
    }

    /// Makes a transition, and pays for the state that it may add.
    fn metered(
        &mut self,
        budget: &mut Budget,
        transition: impl FnOnce(&DFA, &mut Cache) -> Option<LazyStateID>,
    ) -> Result<LazyStateID, ExecutionError> {
        let before = self.cache.memory_usage();
        let state = transition(&self.dfa, &mut self.cache);
        let added = self.cache.memory_usage().saturating_sub(before);
        let table_row = size_of::<LazyStateID>() << self.dfa.byte_classes().stride2();
        let state_size = added.saturating_sub(table_row);
        self.largest_state = self.largest_state.max(state_size);
        budget.spend(state_size)?;
        // A cache that has been full grows no further.
        if self.cache.clear_count() == 0 {
            budget.keep(added)?;
        }
        state.ok_or_else(|| cannot_match("the search gave up"))
    }
}
