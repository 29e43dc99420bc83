//! Each stand-in agrees with the library that it stands in for.

use fastrand::Rng;
use serde_json::Value;

use super::*;

fn splice(rng: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

#[test]
fn a_document_reads_as_serde_json_does() {
    let whole = r#" {"b": [1, -0, 2.50, 1e2, 18446744073709551616, true, false, null], "a": "x", "\u0061": {"": "é\n\ud83d\ude00"}} "#;
    let strays =
        ["\"", "\\", ",", ":", "[", "]", "{", "}", "0", "-", "e999", ".", "\n", "\0", "é", "\\ud800", "null"];
    let (mut rng, mut accepted) = (Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let mut text: Vec<char> = whole.chars().collect();
        let at = rng.usize(..text.len());
        text.splice(at..text.len().min(at + rng.usize(..4)), splice(&mut rng, &strays, 2).chars());
        let text = String::from_iter(text);
        let ours = Document::parse(text.as_bytes(), 8).ok().map(|document| {
            let mut written = String::new();
            document.root().write(&mut written);
            written
        });
        assert_eq!(ours, serde_json::from_str::<Value>(&text).ok().map(|value| value.to_string()), "{text}");
        accepted += usize::from(ours.is_some());
    }
    assert!((2000..18_000).contains(&accepted), "{accepted}");
}

#[test]
fn a_pattern_matches_as_the_regex_crate_does() {
    let pieces = [
        "a",
        "b",
        "É",
        ".",
        r"\w",
        r"\pL",
        "[^a]",
        r"(?-u:\w)",
        "(a|b)",
        "(ab?)",
        "(a*)",
        "(|b)",
        "|",
        "*",
        "+",
        "?",
        "{2}",
        "{0,2}",
        "{2,}",
        "^",
        "$",
        r"\b",
        r"\B",
        r"(?-u:\b)",
        r"\b{start}",
        r"\b{end-half}",
        "(?i)",
        "(?s)",
        "(?m)",
        "(?mR)",
        "[a&&b]",
    ];
    let (mut rng, mut threads, meter) = (Rng::with_seed(1), Threads::default(), Meter::new(usize::MAX));
    let mut verdicts = [0, 0];
    for _ in 0..1000 {
        let text = splice(&mut rng, &pieces, 5);
        let (ours, theirs) = (Pattern::anywhere(&text, &meter), regex::Regex::new(&text));
        assert_eq!(ours.is_ok(), theirs.is_ok(), "{text}");
        let (Ok(ours), Ok(theirs)) = (ours, theirs) else { continue };
        for _ in 0..20 {
            let subject = splice(&mut rng, &["a", "a", "b", "A", "é", " ", "\n", "\r"], 5);
            let is_match = theirs.is_match(&subject);
            assert_eq!(ours.is_match(&subject, &mut threads, &meter), Ok(is_match), "{text} on {subject:?}");
            verdicts[usize::from(is_match)] += 1;
        }
    }
    assert!(verdicts.iter().all(|&count| count > 3000), "{verdicts:?}");
}

#[test]
fn a_repeated_class_is_stored_once() {
    let pattern = Pattern::whole(r"\p{L}{1,200}-\p{L}{1,200}", &Meter::new(100_000)).unwrap();
    assert!(pattern.size_bytes() < 20_000, "{}", pattern.size_bytes());
}

#[test]
fn a_pattern_that_is_costly_to_compile_is_given_up() {
    let descending: String = ('\u{4e00}'..'\u{9fff}').rev().step_by(2).collect();
    for text in [
        r"(?i)\p{Any}".repeat(100),
        r"(?i)[\x00-\x{10FFFF}]".repeat(100),
        r"\pL".repeat(10_000),
        format!("[{descending}]"),
        "(((a{100}){100}){100}){100}".to_owned(),
    ] {
        assert!(Pattern::anywhere(&text, &Meter::new(10_000_000)).is_err(), "{text:.40}");
    }
}

#[test]
fn a_match_pays_for_each_way_that_it_follows() {
    let (text, meter) = ("a".repeat(10_000), || Meter::new(100_000));
    let run = |pattern| {
        Pattern::anywhere(pattern, &meter()).unwrap().is_match(&text, &mut Threads::default(), &meter())
    };
    assert_eq!(run("^(a+)+b"), Ok(false));
    assert_eq!(run("a{1000}b"), Err(Spent));
}
