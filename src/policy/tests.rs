//! Rules, and the decisions that are compiled from them.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::json;

use super::uri::may_name;
use super::*;
use crate::protocol::{Json, MAX_NAME_BYTES};

fn rule(effect: Effect, target: &str) -> Rule {
    let place = Place { file: "remora.yaml".into(), line: 1 };
    Rule::new(effect, RuleTarget::parse(target).unwrap(), "role test".into(), place)
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn random_rights(rng: &mut Rng, conditions: &[Option<Arc<Condition>>]) -> Rights {
    let servers = ["git", "github", "git*", "home", "*"];
    let names = ["*", "*", "get_*", "*_x", "set_x", "prompt:*", "prompt:get_x", "resource:*x"];
    let mut rules = |effect, most| {
        let count = rng.usize(..=most);
        let one = |_| {
            let target = format!("{}/{}", pick(rng, &servers), pick(rng, &names));
            let read_only = pick(rng, &[None, None, None, Some(true), Some(false)]);
            Arc::new(Rule { read_only, when: pick(rng, conditions), ..rule(effect, &target) })
        };
        (0..count).map(one).collect::<Vec<_>>()
    };
    let (allow, deny) = (rules(Effect::Allow, 5), rules(Effect::Deny, 1));
    Rights::new((rng.u8(..8) > 0).then_some(allow), deny)
}

/// Whether the subject is allowed, always or on a condition.
fn is_listed(rights: &Rights, subject: Subject) -> bool {
    plainly_covering(rights.deny_list(), subject).iter().all(|rule| rule.when.is_some())
        && rights.allow_lists().all(|list| !plainly_covering(list, subject).is_empty())
}

/// With no index.
fn plainly_covering<'a>(rules: &'a Rules, subject: Subject) -> Vec<&'a Arc<Rule>> {
    let all = rules.parts().iter().flat_map(|list| list.rules());
    all.filter(|rule| rule.covers(subject)).collect()
}

#[test]
fn compiled_decisions_agree_with_the_plain_reading() {
    let mut subjects = Vec::new();
    for server in ["git", "github", "home"] {
        for kind in [SubjectKind::Tool, SubjectKind::Prompt, SubjectKind::Resource] {
            for (name, read_only) in [("get_x", true), ("get_y", false), ("set_x", false)] {
                subjects.push(Subject { server, kind, name, aliases: &[], read_only });
            }
        }
    }
    let when = |source| Some(Arc::new(Condition::compile(source).unwrap()));
    let conditions = [None, None, None, when("args.n > 1"), when("user.name == args.owner")];
    let calls = [json!({}), json!({"n": 2, "owner": "bob"}), json!({"n": 0.5, "owner": "ann"})];
    let mut outcomes = [0; 2];
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let [role, own, key] = [(); 3].map(|()| random_rights(&mut rng, &conditions));
        let user = Rights::union([&role, &own]);
        let rights = if rng.bool() { user.narrowed(&key) } else { user.clone() };
        let permissions =
            Resolver::new(&subjects, [&role, &own, &key], &Labels::default()).resolve(&rights);
        for (index, &subject) in subjects.iter().enumerate() {
            let listed = permissions.listed().contains(index);
            assert_eq!(listed, is_listed(&rights, subject), "seed {seed}, {subject:?}");
            assert!(!listed || rights.reaches(subject.server), "seed {seed}, {subject:?}");
            for args in &calls {
                let facts = Facts::new(&Json::of(args), "ann", &[]);
                let allowed = rights.decide(subject, &facts).allowed;
                assert_eq!(permissions.allows(index, &facts), allowed, "seed {seed}, {subject:?}");
                assert!(permissions.is_conditional(index) || allowed == listed, "seed {seed}");
                assert!(!allowed || user.decide(subject, &facts).allowed, "a key only narrows");
                outcomes[usize::from(allowed)] += 1;
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 3000), "{outcomes:?}");
}

#[test]
fn rules_that_come_to_the_same_share_one_set_of_bits() {
    let subjects = [Subject {
        server: "git",
        kind: SubjectKind::Tool,
        name: "log",
        aliases: &[],
        read_only: true,
    }];
    let rights = |targets: &[&str]| {
        let rules = targets.iter().map(|target| Arc::new(rule(Effect::Allow, target)));
        Rights::new(Some(rules.collect()), Vec::new())
    };
    let all = [&["git/log", "home/*"][..], &["home/*", "git/log"], &["*"], &["home/*"]].map(rights);
    let resolver = Resolver::new(&subjects, &all, &Labels::default());
    let [first, reordered, wider, other] = all.map(|rights| resolver.resolve(&rights));
    assert!(Arc::ptr_eq(first.listed(), reordered.listed()));
    assert!(Arc::ptr_eq(first.listed(), wider.listed()));
    assert!(!Arc::ptr_eq(first.listed(), other.listed()));
}

fn word(rng: &mut Rng, letters: &[&str], longest: usize) -> String {
    (0..rng.usize(1..=longest)).map(|_| pick(rng, letters)).collect()
}

/// Lists that are long enough to be indexed and cached, of rules that cover few subjects or many.
fn long_list(rng: &mut Rng, effect: Effect, when: &Option<Arc<Condition>>) -> Vec<Arc<Rule>> {
    let one = |rng: &mut Rng| {
        let name = match rng.u8(..4) {
            0 => format!("resource:x://{}", word(rng, &["a", "B", "/", "*", "{v}", "?"], 4)),
            1 => format!("prompt:{}", word(rng, &["a", "b", "_", "*"], 4)),
            _ => word(rng, &["a", "b", "é", "s__", "*"], 4),
        };
        let target = format!("{}/{name}", word(rng, &["s", "t", "*"], 2));
        let read_only = pick(rng, &[None, None, Some(true), Some(false)]);
        let when = when.clone().filter(|_| rng.bool());
        Arc::new(Rule { read_only, when, ..rule(effect, &target) })
    };
    (0..rng.usize(..60)).map(|_| one(rng)).collect()
}

#[test]
fn indexed_rules_agree_with_trying_every_rule() {
    let when = Some(Arc::new(Condition::compile("args.n > 1").unwrap()));
    let mut outcomes = [0; 3];
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let mut offers = Vec::new();
        for _ in 0..300 {
            let kind = pick(rng, &[SubjectKind::Tool, SubjectKind::Prompt, SubjectKind::Resource]);
            let name = match kind {
                SubjectKind::Resource => {
                    normalize_uri(&format!("x://{}", word(rng, &["a", "B", "/", "/..", "?"], 4)))
                }
                _ => word(rng, &["a", "b", "é", "_"], 3),
            };
            let prefixed = Alias { name: format!("s__{name}").into(), prefix_length: 3 };
            let aliases = [prefixed, Alias::without_prefix(&word(rng, &["a", "b"], 3))];
            offers.push((word(rng, &["s", "t"], 2), kind, name, aliases, rng.bool()));
        }
        let subjects = offers.iter().map(|(server, kind, name, aliases, read_only)| Subject {
            server,
            kind: *kind,
            name,
            aliases,
            read_only: *read_only,
        });
        let subjects: Vec<_> = subjects.collect();
        let [role, own] = [&when, &when].map(|when| {
            Rights::new(
                Some(long_list(rng, Effect::Allow, when)),
                long_list(rng, Effect::Deny, when),
            )
        });
        let rights = Rights::union([&role, &own]);
        let permissions = Resolver::new(&subjects, [&rights], &Labels::default()).resolve(&rights);
        for (index, &subject) in subjects.iter().enumerate() {
            let lists = [rights.allow_lists().next().unwrap(), rights.deny_list()];
            for rules in lists {
                let indexed = rules.covering(subject).map(Arc::as_ptr);
                let plain = plainly_covering(rules, subject).into_iter().map(Arc::as_ptr);
                assert!(indexed.eq(plain), "seed {seed}, {subject:?}");
            }
            assert_eq!(
                permissions.listed().contains(index),
                is_listed(&rights, subject),
                "seed {seed}"
            );
            for args in [json!({"n": 2}), json!({"n": 0}), json!({})] {
                let facts = Facts::new(&Json::of(&args), "ann", &[]);
                let [is_allowed, is_denied] = lists.map(|rules| {
                    plainly_covering(rules, subject).iter().any(|rule| rule.holds(&facts))
                });
                let expected = is_allowed && !is_denied;
                assert_eq!(permissions.allows(index, &facts), expected, "seed {seed}, {subject:?}");
                outcomes[usize::from(expected)
                    + usize::from(expected && permissions.is_conditional(index))] += 1;
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 300), "{outcomes:?}");
}

#[test]
fn compiled_labels_and_guards_agree_with_trying_every_rule() {
    let when = Some(Arc::new(Condition::compile("args.n > 1").unwrap()));
    let mut outcomes = [0; 2];
    for seed in 0..20 {
        let rng = &mut Rng::with_seed(seed);
        let names: Vec<_> = (0..100).map(|_| word(rng, &["a", "b", "_"], 3)).collect();
        let aliases = [Alias::without_prefix("é")];
        let subjects = names.iter().map(|name| Subject {
            server: pick(rng, &["s", "t"]),
            kind: pick(rng, &[SubjectKind::Tool, SubjectKind::Prompt]),
            name,
            aliases: &aliases[..rng.usize(..=1)],
            read_only: rng.bool(),
        });
        let subjects: Vec<_> = subjects.collect();
        let written = long_list(rng, Effect::Label(Label::Private), &when);
        let mut labels = Labels::default();
        labels.set(Label::Private, written.clone());
        let of_label = |effect| -> Vec<_> {
            let parts = labels.labelled(Label::Private).iter().cloned();
            parts.map(|it| Arc::new(Rule { labelled: Some(it), ..rule(effect, "*") })).collect()
        };
        let rights = Rights::new(Some(of_label(Effect::Allow)), of_label(Effect::Ask));
        let resolver = Resolver::new(&subjects, [&rights], &labels);
        let permissions = resolver.resolve(&rights);
        for (index, &subject) in subjects.iter().enumerate() {
            let is_covered = written.iter().any(|rule| rule.covers(subject));
            assert_eq!(resolver.labels(index).contains(Label::Private), is_covered, "seed {seed}");
            assert_eq!(permissions.is_guarded(index), is_covered, "seed {seed}");
            for args in [json!({"n": 2}), json!({"n": 0}), json!({})] {
                let facts = Facts::new(&Json::of(&args), "ann", &[]);
                let holds_as = |effect| {
                    let mut rules = written.iter().map(|rule| Rule { effect, ..Rule::clone(rule) });
                    rules.any(|rule| rule.covers(subject) && rule.holds(&facts))
                };
                let guard = rights.guard(&[subject], Some(&facts), LabelSet::default());
                let is_asked = matches!(guard, Guard::Ask(asks) if asks.len() == 1);
                assert_eq!(is_asked, holds_as(Effect::Ask), "seed {seed}, {subject:?}");
                assert!(permissions.is_observed(index) || is_asked == is_covered, "seed {seed}");
                assert_eq!(
                    permissions.allows(index, &facts),
                    holds_as(Effect::Allow),
                    "seed {seed}"
                );
                outcomes[usize::from(is_asked)] += 1;
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 300), "{outcomes:?}");
}

#[test]
fn an_index_finds_every_pattern_that_matches_and_few_others() {
    let rng = &mut Rng::with_seed(1);
    let patterns: PatternList =
        (0..300).map(|_| Pattern::new(&word(rng, &["a", "b", "é", "*"], 6))).collect();
    for _ in 0..500 {
        let name = word(rng, &["a", "b", "é"], 6);
        let plain = (0..patterns.len()).filter(|&position| patterns[position].matches(&name));
        assert!(patterns.matching(&name).eq(plain), "{name}");
    }
    for shape in ["srv/get_N_x", "srv/get_N_*", "srv/*_N_x", "*/*_N_*", "srv/get*_N_*x"] {
        let texts: Vec<_> = (0..1000).map(|n| shape.replace('N', &n.to_string())).collect();
        assert_eq!(PatternIndex::new(&texts).candidates(["srv/get_17_x"]), [17], "{shape}");
    }
}

#[test]
fn patterns_agree_with_a_backtracking_matcher() {
    fn slowly(pattern: &[u8], name: &[u8]) -> bool {
        match pattern {
            [] => name.is_empty(),
            [b'*', rest @ ..] => (0..=name.len()).any(|skip| slowly(rest, &name[skip..])),
            [first, rest @ ..] => name.first() == Some(first) && slowly(rest, &name[1..]),
        }
    }
    let mut rng = Rng::with_seed(1);
    let mut word = |letters: &[char]| -> String {
        (0..rng.usize(..7)).map(|_| pick(&mut rng, letters)).collect()
    };
    for _ in 0..20_000 {
        let (pattern, name) = (word(&['a', 'é', '*']), word(&['a', 'é']));
        let expected = slowly(pattern.as_bytes(), name.as_bytes());
        assert_eq!(Pattern::new(&pattern).matches(&name), expected, "{pattern} on {name}");
    }
}

#[test]
fn two_patterns_overlap_if_some_name_matches_both() {
    let words = |letters: &str, length| {
        let mut words = vec![String::new()];
        for _ in 0..length {
            let longer =
                words.iter().flat_map(|word| letters.chars().map(move |c| format!("{word}{c}")));
            words = longer.chain([String::new()]).collect();
        }
        words
    };
    let names = words("ab", 6);
    let patterns: Vec<_> = words("ab*", 3).iter().map(|text| Pattern::new(text)).collect();
    for one in &patterns {
        for other in &patterns {
            let expected = names.iter().any(|name| one.matches(name) && other.matches(name));
            assert_eq!(one.overlaps(other), expected, "{one:?} and {other:?}");
        }
    }
}

#[test]
fn spellings_of_one_uri_normalize_alike() {
    for (spelling, normal) in [
        ("FILE://LocalHost/a/./b/../%63", "file:///a/c"),
        ("file:/a//b\\c", "file:///a/b/c"),
        ("file:///a/%252e%252E/b", "file:///b"),
        (" file:///se\tcret\n", "file:///secret"),
        ("FILE:///se%09cret%20", "file:///secret"),
        ("file:///a/.%0A./secret", "file:///secret"),
        ("file%3A///secret", "file:///secret"),
        ("http://host:80./a", "http://host/a"),
        ("HTTPS://me@Example.COM.:443/A?q=%41", "https://example.com/A?q=A"),
        ("file:///a%3Fb", "file:///a%3Fb"),
        ("notes://a/b/c/..", "notes://a/b/"),
        ("test://template/{id}/data", "test://template/{id}/data"),
        ("urn:isbn:1", "urn:isbn:1"),
    ] {
        assert_eq!(normalize_uri(spelling), normal);
        assert_eq!(normalize_uri(normal), normal);
    }
}

#[test]
fn a_name_that_is_not_one_segment_makes_no_folder() {
    let condition = Condition::compile(r#"args.path.within("/srv/" + user.name)"#).unwrap();
    let args = &json!({"path": "/srv/bob/notes"});
    let holds = |user| condition.holds(&Facts::new(&Json::of(args), user, &[]));
    assert_eq!((holds("bob"), holds("ann")), (Some(true), Some(false)));
    for name in ["", ".", "..", "bob/notes", "/bob", "%2e", " "] {
        assert_eq!(holds(name), None, "{name:?}");
    }
}

/// Whether the condition holds, and the limit that it has passed.
fn evaluate(source: &str, facts: &Facts) -> (Option<bool>, Option<Limit>) {
    (Condition::compile(source).unwrap().holds(facts), facts.exceeded())
}

#[test]
fn a_brief_budget_fits_a_usual_call_and_not_a_costly_one_of_the_same_size() {
    let args = json!({"path": "/srv/a", "ids": vec![1; 50], "unread": "x".repeat(1 << 20)});
    let facts = Facts::new(&Json::of(&args), "ann", &[]);
    let usual = r#"args.path.within("/srv") && args.path.matches("^[\\w/]{1,255}$")
        && args.ids.all(id, id in [1, 2, 3])"#;
    assert_eq!(evaluate(usual, &facts.brief()), (Some(true), None));
    for costly in ["args.ids.all(a, args.ids.all(b, a == b))", "args.unread != 'y'"] {
        assert!(matches!(evaluate(costly, &facts.brief()), (None, Some(Limit::Steps(_)))));
        assert_eq!(evaluate(costly, &facts), (Some(true), None));
    }
}

#[test]
fn a_comparison_is_strict_inside_opt_map_too() {
    let facts = Facts::new(&Json::literal(r#"{"id": "5"}"#), "ann", &[]);
    assert_eq!(evaluate("args.?id.optMap(id, id == 5).orValue(false)", &facts), (None, None));
}

#[test]
fn a_uri_past_the_limit_could_name_anything() {
    let long = format!("file:///public/{}", "a".repeat(MAX_NAME_BYTES));
    let normal = normalize_uri(&long);
    assert!(normal.len() < MAX_NAME_BYTES && may_name(&normal, "file:///secret"));
}
