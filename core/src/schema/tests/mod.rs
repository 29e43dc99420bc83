//! The schema languages: validation, compatibility, and their bounds.

mod avro;
mod avro_changes;
mod costs;
mod json;
mod json_changes;
mod json_keywords;
mod json_verdicts;
mod protobuf;
mod protobuf_changes;

use super::*;

fn schema(kind: SchemaType, text: &str) -> Schema {
    Schema::parse(kind, text, &Reading::default()).unwrap_or_else(|flaw| panic!("{text}: {flaw}"))
}

fn refusal(kind: SchemaType, text: &str) -> String {
    Schema::parse(kind, text, &Reading::default())
        .err()
        .unwrap_or_else(|| panic!("accepted: {text:.200}"))
        .to_string()
}

impl Schema {
    /// Compares a new version, as the reader, with the only earlier one.
    fn reads(&self, writer: &Self) -> Result<(), Flaw> {
        let budget = Budget::new(4_000_000);
        let verdict =
            self.outline().follows(writer.outline(), writer.outline(), Direction::Backward, &budget);
        assert!(!budget.is_exhausted());
        verdict
    }
}

/// What a property test has tried.
#[derive(Debug, Default)]
struct Tally {
    compatible: usize,
    incompatible: usize,
    /// Payloads that fit the writer of a compatible pair.
    payloads: usize,
    /// Incompatible pairs for which a payload has shown it, so the test can tell.
    shown_incompatible: usize,
}

impl Tally {
    /// Counts a pair of different schemas. `misread` is a payload of the writer's that the reader gets wrong.
    fn add(&mut self, pair: &str, verdict: &Result<(), Flaw>, payloads: usize, misread: Option<String>) {
        if verdict.is_ok() {
            assert_eq!(misread, None, "called compatible: {pair}");
            self.compatible += 1;
            self.payloads += payloads;
        } else {
            self.incompatible += 1;
            self.shown_incompatible += usize::from(misread.is_some());
        }
    }

    fn assert_varied(&self) {
        assert!(self.compatible > 200 && self.incompatible > 200, "{self:?}");
        assert!(self.payloads > 10 * self.compatible, "{self:?}");
        assert!(self.shown_incompatible * 3 > self.incompatible * 2, "{self:?}");
    }
}

fn pick<T: Clone>(rng: &mut fastrand::Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}

/// The field at fault, if there is a fault.
fn fault(result: Result<(), Flaw>) -> Option<String> {
    result.err().map(|flaw| flaw.field().to_owned())
}

/// Each row is a reader, a writer and the field at fault, the first two as `wrap` completes them.
fn check_evolution(kind: SchemaType, wrap: fn(&str) -> String, rows: &[(&str, &str, Option<&str>)]) {
    for &(reader, writer, expected) in rows {
        let result = schema(kind, &wrap(reader)).reads(&schema(kind, &wrap(writer)));
        assert_eq!(fault(result.clone()).as_deref(), expected, "{reader} reading {writer}: {result:?}");
    }
}

#[test]
fn the_plain_types_take_what_their_names_say() {
    let fits = |kind, payload: &[u8]| schema(kind, "").validate(payload).is_ok();
    assert!(fits(SchemaType::String, "é".as_bytes()) && !fits(SchemaType::String, b"\xff"));
    assert!(fits(SchemaType::Number, b"-1.5e3") && fits(SchemaType::Number, b"7"));
    assert!([&b"NaN"[..], b"", b"1 2", b"\"1\""].iter().all(|bad| !fits(SchemaType::Number, bad)));
    assert!(fits(SchemaType::Bytes, b"\xff"));
}

#[test]
fn schemas_of_different_types_are_incompatible() {
    assert!(schema(SchemaType::String, "").reads(&schema(SchemaType::String, "x")).is_ok());
    assert!(schema(SchemaType::String, "").reads(&schema(SchemaType::Number, "")).is_err());
}

#[test]
fn a_schema_has_a_size_limit() {
    assert!(refusal(SchemaType::Bytes, &" ".repeat(SCHEMA_BYTES + 1)).contains("limit"));
}

#[test]
fn a_flaw_is_one_short_line_whatever_it_quotes() {
    let payload = format!(r#"{{"\u001b\n{}": 1}}"#, "x".repeat(100_000));
    for text in [r#"{"additionalProperties": false}"#, r#"{"additionalProperties": {"type": "string"}}"#] {
        let flaw = schema(SchemaType::JsonSchema, text).validate(payload.as_bytes()).unwrap_err().to_string();
        assert!(flaw.len() < 1000 && !flaw.contains(char::is_control), "{flaw:?}");
    }
}

#[test]
fn random_bytes_get_a_verdict_and_mostly_a_refusal() {
    let mut rng = fastrand::Rng::with_seed(1);
    for schema in [schema(SchemaType::Avro, avro::LIST), schema(SchemaType::Protobuf, protobuf::ORDER)] {
        let mut payload = || (0..rng.usize(..12)).map(|_| rng.u8(..) >> rng.u8(..8)).collect::<Vec<_>>();
        let fitting = (0..20_000).filter(|_| schema.validate(&payload()).is_ok()).count();
        assert!((1..10_000).contains(&fitting), "{fitting}");
    }
}
