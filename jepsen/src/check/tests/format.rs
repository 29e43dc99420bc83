use super::random::{Features, generate};
use super::script::*;
use crate::history::*;
use crate::{Verdict, check};

#[test]
fn a_history_survives_its_file() {
    for seed in 0..20 {
        let (history, mut file) = (generate(seed, 60, Features::from_seed(seed)), Vec::new());
        history.write_to(&mut file).unwrap();
        assert_eq!(History::read_from(&file[..]).unwrap(), history);
        let saved_on_windows =
            format!("\u{feff}{}\r\n", String::from_utf8(file).unwrap().replace('\n', "\r\n"));
        assert_eq!(History::read_from(saved_on_windows.as_bytes()).unwrap(), history);
    }
}

#[test]
fn the_documented_example_passes() {
    let page = include_str!("../../../../docs/history.md");
    let example = page.split("```jsonl").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    let report = check(&History::read_from(example.as_bytes()).unwrap());
    assert_eq!((report.violations, report.ok, report.refused, report.unknown), (Vec::new(), 2, 1, 1));
}

#[test]
fn a_bad_line_is_named() {
    let error = History::read_from(&b"{\"version\":1}\n\n{\"opration\":{}}\n"[..]).unwrap_err();
    assert!(error.to_string().starts_with("line 3 of the history: unknown variant"), "{error}");
    assert!(History::read_from(&b"{\"version\":2}"[..]).unwrap_err().problem.contains("version 2"));
}

#[test]
fn a_faulty_recording_is_blamed_on_the_recorder() {
    let verdict = |script: &Script| check(script.0.history()).violations[0].verdict;
    assert_eq!(verdict(Script::with(1).unknown(append(&[2, 1])).holds(&[1])), Verdict::Malformed);
    assert_eq!(verdict(Script::default().ok(append(&[1]), found(&[], 0))), Verdict::Malformed);
}

#[test]
fn an_unexpected_error_is_a_violation() {
    let mut script = Script::default();
    script.refused(append(&[1]), Refusal::Unexpected("boom".into())).breaks("honest errors", "boom", &[0]);
}
