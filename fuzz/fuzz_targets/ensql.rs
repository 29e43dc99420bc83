//! Any text is refused at a column inside it, or is a query that can be run and safely shown.

#![no_main]

use quorlog_core::filters::{Parameter, ParameterValue, Select};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (text, stored) = quorlog_fuzz::filters::split(input);
    let values = [ParameterValue::Integer(1), ParameterValue::Bytes(stored.event.payload.clone())];
    match Select::parse(&text, &values.map(|value| Parameter { name: "p".into(), value })) {
        Ok(select) => {
            assert!(select.filter.matches(&stored) || !select.filter.matches_all());
            assert_eq!(select.project(&stored.event).is_none(), select.columns.is_empty());
            assert!(
                !select.explain().contains(|character: char| character.is_control() && character != '\n')
            );
        }
        Err(error) => assert!((1..=text.chars().count() + 1).contains(&error.column)),
    }
});
