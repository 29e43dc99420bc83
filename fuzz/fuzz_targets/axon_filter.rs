//! Any text is refused at a column inside it, or is a filter that disagrees with its own negation.

#![no_main]

use quorlog_core::filters::Filter;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (text, stored) = quorlog_fuzz::filters::split(input);
    match Filter::parse_axon(&text) {
        Ok(filter) => {
            let Some(passes) = filter.test(&stored) else { return };
            if let Ok(negation) = Filter::parse_axon(&format!("not ({text})")) {
                assert_ne!(Some(passes), negation.test(&stored));
            }
        }
        Err(error) => assert!((1..=text.chars().count() + 1).contains(&error.column)),
    }
});
