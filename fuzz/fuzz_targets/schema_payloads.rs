//! Any schema is refused in one short line, or gives the right verdict on a payload: in JSON Schema the library's,
//! and in Avro and Protobuf that a value made for the schema fits, and the same value cut short does not.

#![no_main]

use quorlog_fuzz::schemas::{Dice, KINDS, Model, assert_presentable, compile};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let dice = &mut Dice(input);
    let (kind, is_mangled) = (dice.pick(&KINDS), dice.below(4) == 3);
    let model = Model::new(kind, dice);
    let mut text = model.text().into_bytes();
    if is_mangled {
        dice.mangle(&mut text);
    }
    let Some(schema) = compile(kind, &String::from_utf8_lossy(&text)) else { return };
    let library = match &model {
        Model::Json(document) if !is_mangled => {
            let options = jsonschema::options()
                .offline()
                .should_validate_formats(true)
                .with_pattern_options(jsonschema::PatternOptions::regex());
            Some(options.build(document).unwrap_or_else(|error| panic!("{document}: {error}")))
        }
        _ => None,
    };
    let fits = |payload: &[u8]| {
        schema.validate(payload).map_err(|flaw| assert_presentable(&flaw.to_string())).is_ok()
    };
    for _ in 0..4 {
        let mut payload = model.payload(dice);
        if !is_mangled && library.is_none() {
            assert!(fits(&payload), "{payload:?} under {}", model.text());
            assert!(
                payload.split_last().is_none_or(|(_, cut)| !fits(cut)),
                "{payload:?} under {}",
                model.text()
            );
        }
        if dice.below(4) == 3 {
            dice.mangle(&mut payload);
        }
        let verdict = fits(&payload);
        if let Some(library) = &library {
            let expected = serde_json::from_slice(&payload).is_ok_and(|value| library.is_valid(&value));
            assert_eq!(verdict, expected, "{} under {}", payload.escape_ascii(), model.text());
        }
    }
});
