//! Compiles a tool's schema for the validator, at the tool's first call.

use jsonschema::{PatternCache, PatternOptions, Validator};
use serde_json::Value;

use super::extent::Extent;
use super::metered::Metered;
use super::prune::{Pruned, pruned, remove_pattern_properties};
use crate::protocol::{CallError, Json, MAX_VALUES, clip};

/// Each removal costs a compilation. So they are limited, and so are the bytes that all compile.
const MAX_REMOVED_KEYWORDS: usize = 256;
const MAX_COMPILED_BYTES: usize = 16 << 20;
/// The validator keeps the path to each keyword.
const MAX_PATH_BYTES: usize = 4096;
/// For all of a schema's compiled patterns, which get equal parts within the two bounds.
const BYTES_FOR_PATTERNS: usize = 16 << 20;
const MIN_PATTERN_BYTES: usize = 128 << 10;
const MAX_PATTERN_BYTES: usize = 4 << 20;
const MAX_BACKTRACKS: usize = 100_000;
/// The keywords of which each error keeps a copy.
const COPIED_KEYWORDS: [&str; 3] = ["not", "pattern", "required"];

pub struct CompiledSchema {
    /// Without the keywords that the validator refused.
    pub schema: Value,
    pub validator: Validator<Metered>,
    /// How long the path of keywords to an error can grow with each level of the arguments.
    pub path_per_level: usize,
    /// The most of the schema that one error copies, in bytes.
    pub largest_copy: usize,
    /// With one, even small arguments can take long to check.
    pub has_patterns: bool,
}

impl CompiledSchema {
    /// For a tool's `input`, which was checked when the files were read.
    pub fn declared(schema: &Value) -> Result<Self, CallError> {
        let built = jsonschema::options_for().offline().build(schema);
        let validator = built.map_err(|error| unusable(clip(&error.to_string())))?;
        Ok(Self::new(schema.clone(), validator, 1))
    }

    /// For a schema that Remora's files do not hold. A keyword that the validator cannot use, such
    /// as a pattern in another dialect or a `$ref` to a URL, is removed, and so left for the server
    /// to check. So is `format`. Nothing is fetched.
    pub fn derived(json: &Json) -> Result<Self, CallError> {
        if json.has_too_many_values() {
            return Err(unusable(&format!("it holds more than {MAX_VALUES} values")));
        }
        let whole: Value = json.read().ok_or_else(|| unusable("a number is out of range"))?;
        if Extent::of(&whole).longest_path > MAX_PATH_BYTES {
            return Err(unusable(&format!("a path in it is longer than {MAX_PATH_BYTES} bytes")));
        }
        let Pruned { mut schema, reference_depth } = pruned(&whole);
        drop(whole);
        let pattern_bytes = (BYTES_FOR_PATTERNS / count_patterns(json).max(1))
            .clamp(MIN_PATTERN_BYTES, MAX_PATTERN_BYTES);
        let patterns = PatternOptions::fancy_regex()
            .backtrack_limit(MAX_BACKTRACKS)
            .size_limit(pattern_bytes)
            .dfa_size_limit(MIN_PATTERN_BYTES);
        let options = jsonschema::options_for()
            .offline()
            .should_validate_formats(false)
            .with_pattern_options(patterns)
            .with_pattern_cache(PatternCache::new());
        for _ in 0..=MAX_REMOVED_KEYWORDS.min(MAX_COMPILED_BYTES / json.as_bytes().len()) {
            let error = match options.build(&schema) {
                Ok(validator) => return Ok(Self::new(schema, validator, reference_depth)),
                Err(error) => error,
            };
            // The error for a dialect that the validator does not know points to no keyword.
            let removed = remove_keyword(&mut schema, error.instance_path().as_str())
                .or_else(|| remove_keyword(&mut schema, "/$schema"));
            if removed.is_none() {
                return Err(unusable(clip(&error.to_string())));
            }
        }
        Err(unusable("too many of its keywords are not valid"))
    }

    fn new(schema: Value, validator: Validator<Metered>, reference_depth: usize) -> Self {
        let path_per_level = Extent::of(&schema).longest_path * reference_depth;
        let has_patterns = count_patterns(&Json::of(&schema)) > 0;
        Self {
            has_patterns,
            path_per_level,
            largest_copy: largest_copy(&schema),
            schema,
            validator,
        }
    }
}

/// Roughly, since an argument may be called `pattern` too.
fn count_patterns(schema: &Json) -> usize {
    memchr::memmem::find_iter(schema.as_bytes(), br#""pattern"#).count()
}

fn unusable(why: &str) -> CallError {
    CallError::gateway(format!(
        "the arguments cannot be checked, because the tool's schema is not usable: {why}"
    ))
}

/// Removes and returns the object member at a JSON pointer.
fn remove_keyword(schema: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, keyword) = pointer.rsplit_once('/')?;
    let holder_of_patterns = [pointer, parent].map(|it| it.strip_suffix("/patternProperties"));
    if let Some(holder) = holder_of_patterns.into_iter().flatten().next() {
        return remove_pattern_properties(schema.pointer_mut(holder)?.as_object_mut()?);
    }
    schema.pointer_mut(parent)?.as_object_mut()?.shift_remove(keyword)
}

fn largest_copy(schema: &Value) -> usize {
    let in_items = schema.as_array().into_iter().flatten().map(largest_copy);
    let in_members = schema.as_object().into_iter().flatten().map(|(keyword, value)| {
        let is_copied = COPIED_KEYWORDS.contains(&keyword.as_str());
        if is_copied { Extent::of(value).bytes } else { largest_copy(value) }
    });
    in_items.chain(in_members).max().unwrap_or(0)
}
