//! Plays a script of commands, and compares their JSON output with the script's.
//!
//! | A line that starts with | Is |
//! |---|---|
//! | `>` | A command, split at spaces. It must succeed unless a `!` line follows. |
//! | `<` | A line of its input |
//! | `{` | A line of its output, with at least these fields. If one is given, all must be. |
//! | `-` | That it has no output |
//! | `!` | Words of its error |
//! | `=` | A name, and the field of its output to keep under that name |
//!
//! `@` stands for the half, and `$NAME` for what was kept. A time at which the fixtures were being made reads
//! `"then"`, and one a millennium after that `"much later"`.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;

use quorlog_tests::{Finished, Node, Process};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{MILLENNIUM_MS, fixture, tests_folder};

/// What differs each time that the fixtures are made.
#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    pub made_ms: Range<i64>,
    /// For each half, the tokens that the server chose. The secrets among them open only the fixtures.
    pub kept: BTreeMap<String, BTreeMap<String, String>>,
}

impl Record {
    pub fn load(format: u16) -> Self {
        serde_json::from_slice(&fs::read(fixture(format, "record.json")).unwrap()).unwrap()
    }

    pub fn save(&self, format: u16) {
        fs::write(fixture(format, "record.json"), serde_json::to_string_pretty(self).unwrap() + "\n")
            .unwrap();
    }

    /// Plays all of `script`, and then fails with every difference.
    pub fn play(&mut self, script: &str, node: &Node, half: &str) {
        let text = fs::read_to_string(tests_folder().join("e2e/formats").join(script)).unwrap();
        let steps = Vec::from_iter(text.split("\n> ").skip(1));
        assert!(!steps.is_empty(), "{script} has no command");
        let differences = Vec::from_iter(steps.iter().filter_map(|step| self.step(step, node, half).err()));
        assert!(differences.is_empty(), "{script}, for the {half} half:\n{}", differences.join("\n"));
    }

    fn step(&mut self, step: &str, node: &Node, half: &str) -> Result<(), String> {
        let kept = self.kept.entry(half.into()).or_default();
        let fill = |text: String, (name, value): (&String, &String)| text.replace(&format!("${name}"), value);
        let step = kept.iter().fold(step.replace('@', half), fill);
        let (command, rest) = step.split_once('\n').unwrap_or((&step, ""));
        assert!(
            rest.lines().all(|line| line.is_empty() || line.starts_with(['<', '{', '-', '!', '=', '#'])),
            "{step}"
        );
        let marked = |mark: char| rest.lines().filter(move |line| line.starts_with(mark));

        let input = String::from_iter(marked('<').map(|line| format!("{}\n", &line[2..])));
        let mut process = node.command(&Vec::from_iter(command.split(' ')));
        process.args(["--output=json", "--timeout=60s"]);
        let Finished { code, stdout, stderr } =
            Process::spawn_with_input(&mut process, input.as_bytes()).wait();
        let output = serde_json::Deserializer::from_slice(&stdout).into_iter().map(Result::unwrap);
        let output = Vec::from_iter(output.map(|line| self.undated(line)));

        let expected =
            Vec::from_iter(marked('{').map(|line| serde_json::from_str::<Value>(line).expect(line)));
        let is_free = expected.is_empty() && marked('-').next().is_none();
        let is_as_expected = match marked('!').next() {
            Some(words) => code != Some(0) && stderr.contains(&words[2..]),
            None => code == Some(0) && (is_free || covers(&output.clone().into(), &expected.into())),
        };
        if !is_as_expected {
            let output = String::from_iter(output.iter().map(|line| format!("{line}\n")));
            return Err(format!("> {command}\n{output}{stderr}"));
        }
        for (name, field) in marked('=').map(|line| line[2..].split_once(' ').unwrap()) {
            let value = output[0][field].as_str().expect(field).to_owned();
            self.kept.entry(half.into()).or_default().insert(name.into(), value);
        }
        Ok(())
    }

    fn undated(&self, value: Value) -> Value {
        let follows =
            |by_ms: i64| value.as_i64().is_some_and(|ms| self.made_ms.contains(&ms.saturating_sub(by_ms)));
        match value {
            _ if follows(0) => "then".into(),
            _ if follows(MILLENNIUM_MS) => "much later".into(),
            Value::Array(items) => items.into_iter().map(|item| self.undated(item)).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, field)| (key, self.undated(field))).collect()
            }
            other => other,
        }
    }
}

/// Equality, but a later release may print more fields. An event's metadata is data, and may not grow.
fn covers(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) => expected.iter().all(|(key, expected)| {
            let found = found.get(key).unwrap_or(&Value::Null);
            if key == "metadata" { found == expected } else { covers(found, expected) }
        }),
        (Value::Array(found), Value::Array(expected)) => {
            found.len() == expected.len()
                && found.iter().zip(expected).all(|(found, expected)| covers(found, expected))
        }
        _ => found == expected,
    }
}
