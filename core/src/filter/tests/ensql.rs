//! EnSQL.

use super::{assert_refused, check_mutations, sample, seeded};
use crate::codec;
use crate::filter::{Filter, FilterError, FilterSource, Language, Parameter, ParameterValue, Select};

const TRUE: &[&str] = &[
    "t",
    "t.*",
    "t.CourseOpened.1.20.3",
    "t.*.v1.20",
    "t.1 WHERE seats = 12 AND price < 10 AND price >= -9.5 AND open = TRUE",
    "t where name = 'Zoë''s 100%' and seats <> 1 and seats != 'many' and 11 < seats",
    "t WHERE seats = 12 OR seats = 1 AND seats = 2",
    "t WHERE region = 'payload' AND retries > 9 AND \"trace-id\" = 't1'",
    r"t WHERE name LIKE 'Zo_%\%' AND name ILIKE 'ZOË%' AND days = 'tue' AND big = 9007199254740993",
    "t WHERE seats = ? AND price = ? AND open = $3 AND name LIKE :who AND seats = @n LIMIT $n;",
];

const FALSE: &[&str] = &[
    "t.Other",
    "t.CourseOpened.1.2",
    "t.2",
    "t WHERE (seats = 12 OR seats = 1) AND seats = 2",
    "t WHERE absent != 1 OR gone != 1 OR absent LIKE '%'",
    "t WHERE name LIKE 'zo%' OR name LIKE 'Zo' OR name LIKE 'Z..%'",
];

fn parameters() -> Vec<Parameter> {
    let values = [
        ("n", ParameterValue::Integer(12)),
        ("", ParameterValue::FloatBits(9.5_f64.to_bits())),
        ("", ParameterValue::Boolean(true)),
        ("who", ParameterValue::Text("Zo%".into())),
        ("raw", ParameterValue::Bytes(vec![255])),
    ];
    values.map(|(name, value)| Parameter { name: name.into(), value }).into()
}

fn parse(text: &str) -> Result<Select, FilterError> {
    Select::parse(text, &parameters())
}

fn passes(text: &str) -> Result<bool, FilterError> {
    parse(text).map(|select| select.filter.matches(&sample()))
}

fn query(from: &&str) -> String {
    format!("SELECT * FROM {from}")
}

#[test]
fn type_version_and_condition_all_filter() {
    TRUE.iter().map(query).for_each(|text| assert_eq!(passes(&text), Ok(true), "{text}"));
    FALSE.iter().map(query).for_each(|text| assert_eq!(passes(&text), Ok(false), "{text}"));
}

#[test]
fn topics_may_be_ids_or_quoted_and_paging_comes_in_either_order() {
    for (from, topic, offset, limit) in [
        ("my-topic_2", "my-topic_2", 0, None),
        ("01GZ1ASDEPPFWD485HSQKDAS4K offset 3 limit 0;", "01GZ1ASDEPPFWD485HSQKDAS4K", 3, Some(0)),
        (r#""/a.b ""c"""."T.x" LIMIT 5 OFFSET ?"#, r#"/a.b "c""#, 12, Some(5)),
    ] {
        let select = parse(&query(&from)).unwrap();
        assert_eq!((select.topic.as_str(), select.offset, select.limit), (topic, offset, limit));
    }
}

#[test]
fn a_projection_is_a_json_object_in_the_order_asked() {
    let project =
        |text| parse(text).unwrap().project(&sample().event).map(|json| String::from_utf8(json).unwrap());
    assert_eq!(project("SELECT * FROM t"), None);
    assert_eq!(
        project(r#"SELECT seats AS "z""", room, retries, absent FROM t"#).unwrap(),
        r#"{"z\"":12,"room":{"floor":2},"retries":"10","absent":null}"#
    );
}

#[test]
fn an_explanation_shows_grouping_and_bound_parameters() {
    let select = parse("select a as b, c from t.T.1 where a = ? or b like 'x\n' and c > 1 limit 2 offset 1");
    let steps = [
        r#"read topic "t" in order"#,
        r#"keep type "T""#,
        "keep version 1",
        r#"keep ("a" = 12 OR ("b" LIKE 'x\n' AND "c" > 1))"#,
        "skip 1",
        "stop after 2",
        r#"return "a" as "b", "c""#,
    ];
    assert_eq!(select.unwrap().explain(), steps.join("\n"));
}

#[test]
fn a_bad_query_is_refused_with_its_column() {
    for (text, column, words) in [
        ("", 1, "expected SELECT"),
        ("SELECT FROM t", 8, "expected a field"),
        ("SELECT a, b AS a FROM t", 11, "only once"),
        ("SELECT * FROM", 14, "expected a topic"),
        ("SELECT * FROM t.T.x", 19, "a version"),
        ("SELECT * FROM t WHERE a", 24, "a comparison"),
        ("SELECT * FROM t WHERE a = 'x", 27, "never closed"),
        ("SELECT * FROM t WHERE a = :nobody", 27, "not given"),
        ("SELECT * FROM t WHERE a = $0", 27, "not given"),
        ("SELECT * FROM t WHERE a = :raw", 27, "not UTF-8"),
        ("SELECT * FROM t WHERE a LIKE b", 30, "must be 'text'"),
        ("SELECT * FROM t LIMIT -1", 23, "whole number"),
        ("SELECT * FROM t LIMIT 1 LIMIT 2", 25, "the end of the query"),
    ] {
        assert_refused(parse(text), column, words);
    }
}

#[test]
fn nesting_and_parameters_are_limited_but_flat_chains_are_not() {
    let nested = |depth| format!("SELECT * FROM t WHERE {}seats=12{}", "(".repeat(depth), ")".repeat(depth));
    assert_eq!(passes(&nested(64)), Ok(true));
    assert_refused(passes(&nested(65)), 23 + 64, "nest at most 64");
    assert_eq!(passes(&format!("SELECT * FROM t WHERE {}seats=12", "a=1 OR ".repeat(2300))), Ok(true));

    let long = [Parameter { name: String::new(), value: ParameterValue::Text("a".repeat(9000)) }];
    assert_refused(Select::parse("SELECT * FROM t WHERE $1 = $1", &long), 28, "at most 16384 bytes");
}

#[test]
fn a_stored_source_has_these_bytes_and_compiles() {
    let text = "SELECT * FROM t.Other";
    let source = FilterSource { language: Language::EnSql, text: text.into(), parameters: parameters() };
    let values =
        b"\x05\x01n\x00\x18\x00\x01\xfd\0\0\0\0\0\0\x23\x40\x00\x02\x01\x03who\x04\x03Zo%\x03raw\x03\x01\xff";
    assert_eq!(codec::encode(&source), [b"\x01\x15", text.as_bytes(), values].concat());
    assert!(!Filter::compile(&source).unwrap().matches(&sample()));
}

#[test]
fn mangled_queries_never_panic() {
    check_mutations(&TRUE.iter().chain(FALSE).map(query).collect::<Vec<_>>(), passes);
}

#[test]
fn any_text_equals_itself_quoted_or_bound() {
    fn property(text: String) -> bool {
        let mut stored = sample();
        stored.event.metadata.insert("key".into(), text.clone());
        let query = format!("SELECT * FROM t WHERE key = '{}' AND key = ?", text.replace('\'', "''"));
        let parameter = Parameter { name: String::new(), value: ParameterValue::Text(text) };
        Select::parse(&query, &[parameter]).unwrap().filter.matches(&stored)
    }
    seeded().quickcheck(property as fn(String) -> bool);
}
