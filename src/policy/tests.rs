//! Rules, and the decisions that are compiled from them.

use std::sync::Arc;

use fastrand::Rng;
use serde_json::json;

use super::*;
use crate::protocol::Json;

fn rule(effect: Effect, target: &str) -> Rule {
    Rule {
        effect,
        target: RuleTarget::parse(target).unwrap(),
        read_only: None,
        when: None,
        owner: "role test".into(),
        place: Place { file: "remora.yaml".into(), line: 1 },
    }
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
    rights.denies_covering(subject).all(|rule| rule.when.is_some())
        && rights.allow_lists().all(|list| list.iter().any(|rule| rule.covers(subject)))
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
    let mut resolver = Resolver::new(&subjects);
    let mut outcomes = [0; 2];
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let [role, own, key] = [(); 3].map(|()| random_rights(&mut rng, &conditions));
        let user = Rights::union([&role, &own]);
        let rights = if rng.bool() { user.narrowed(&key) } else { user.clone() };
        let grant = resolver.resolve(&rights);
        for (index, &subject) in subjects.iter().enumerate() {
            let listed = grant.listed().contains(index);
            assert_eq!(listed, is_listed(&rights, subject), "seed {seed}, {subject:?}");
            assert!(!listed || rights.reaches(subject.server), "seed {seed}, {subject:?}");
            for args in &calls {
                let facts = Facts::new(&Json::of(args), "ann", &[]);
                let allowed = rights.decide(subject, &facts).allowed;
                assert_eq!(grant.allows(index, &facts), allowed, "seed {seed}, {subject:?}");
                assert!(grant.is_conditional(index) || allowed == listed, "seed {seed}");
                assert!(!allowed || user.decide(subject, &facts).allowed, "a key only narrows");
                outcomes[usize::from(allowed)] += 1;
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 3000), "{outcomes:?}");
}

#[test]
fn the_same_rules_written_twice_share_one_grant() {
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
    let mut resolver = Resolver::new(&subjects);
    let first = resolver.resolve(&rights(&["git/log", "home/*"]));
    assert!(Arc::ptr_eq(&first, &resolver.resolve(&rights(&["home/*", "git/log"]))));
    assert!(Arc::ptr_eq(&first, &resolver.resolve(&rights(&["*"]))));
    assert!(!Arc::ptr_eq(&first, &resolver.resolve(&rights(&["home/*"]))));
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
    let long = format!("file:///public/{}", "a".repeat(MAX_URI_BYTES));
    let normal = normalize_uri(&long);
    assert!(normal.len() < MAX_URI_BYTES && may_name(&normal, "file:///secret"));
}
