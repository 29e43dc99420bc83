//! A schema is compatible with itself, and a reader that is called compatible takes what its writer writes.

#![no_main]

use quorlog_core::fuzzing::reads;
use quorlog_core::schemas::SchemaType;
use quorlog_fuzz::schemas::{Dice, KINDS, Model, assert_presentable, compile};

/// A tenth of the product's limit, since a build that records coverage is that much slower.
const STEPS: usize = 400_000;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let dice = &mut Dice(input);
    let kind = dice.pick(&KINDS);
    // The reader is made of the writer's choices with a few changed, so that the two are often nearly alike.
    let edits: Vec<_> = (0..=dice.below(3)).map(|_| (dice.below(256), dice.below(256) as u8)).collect();
    let mut changed = dice.0.to_vec();
    for (at, byte) in edits {
        changed.iter_mut().skip(at).take(1).for_each(|old| *old = byte);
    }
    let (model, reader_text) = (Model::new(kind, dice), Model::new(kind, &mut Dice(&changed)).text());
    let text = model.text();
    let Some(writer) = compile(kind, &text) else { return };
    let again = compile(kind, &format!("{text} ")).expect("white space changes nothing");
    assert_eq!(reads(&again, &writer, STEPS).unwrap_or(Ok(())), Ok(()), "{text}");

    // An Avro value can only be read with its writer's schema, so these have known verdicts instead.
    if kind == SchemaType::Avro {
        let nullable = compile(kind, &format!(r#"["null", {text}]"#)).expect("a record can be a branch");
        assert_eq!(reads(&nullable, &writer, STEPS).unwrap_or(Ok(())), Ok(()), "{text}");
        assert_ne!(reads(&writer, &nullable, STEPS), Some(Ok(())), "{text}");
    }
    let Some(reader) = compile(kind, &reader_text) else { return };
    match reads(&reader, &writer, STEPS) {
        Some(Ok(())) if kind != SchemaType::Avro => {
            for payload in
                (0..8).map(|_| model.payload(dice)).filter(|payload| writer.validate(payload).is_ok())
            {
                assert_eq!(
                    reader.validate(&payload),
                    Ok(()),
                    "{reader_text} reading {} of {text}",
                    payload.escape_ascii()
                );
            }
        }
        Some(Err(flaw)) => assert_presentable(&flaw.to_string()),
        _ => {}
    }
});
