//! Gathers the flags from the command line, `QUORLOG_*` variables and the file, in that order of rank.
//!
//! Variables and keys are derived from the flags' names. The file's entries become arguments, and the
//! whole is parsed again, so a value means the same and is checked the same wherever it is given.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use super::Flags;
use super::values::MIB;
use crate::text;

/// The settings of `quorlog serve`, from every source, checked.
#[derive(Clone, Debug)]
pub struct ServeArgs(pub(super) Box<Flags>);

impl Args for ServeArgs {
    fn augment_args(command: Command) -> Command {
        Flags::augment_args(command).mut_args(|arg| match arg.get_long() {
            Some(long) => {
                let variable = format!("QUORLOG_{}", long.replace('-', "_").to_uppercase());
                arg.env(variable)
            }
            None => arg,
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for ServeArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let usage = |problem| clap::Error::raw(ErrorKind::InvalidValue, problem);
        let mut flags = Flags::from_arg_matches(matches)?;
        if let Some(path) = &flags.config {
            flags = with_file(matches, path).map_err(|problem| usage(format!("in {path:?}: {problem}")))?;
        }
        flags.check().map_err(usage)?;
        Ok(Self(Box::new(flags)))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

fn with_file(given: &ArgMatches, path: &Path) -> Result<Flags, String> {
    let text = File::open(path).and_then(|file| text::read(file, MIB));
    let text = text.map_err(|error| format!("cannot read the file: {error}"))?;
    let file: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let hint = "The file has a no-break space (U+00A0), which TOML does not take for a space.\n";
        format!("{error}{}", if text.contains('\u{a0}') { hint } else { "" })
    })?;
    let command = ServeArgs::augment_args(Command::new("serve").no_binary_name(true));
    let source = |flag: &Arg| given.value_source(flag.get_id().as_str());

    let mut arguments = Vec::new();
    for flag in command.get_arguments().filter(|flag| source(flag) == Some(ValueSource::CommandLine)) {
        let values = given.get_raw(flag.get_id().as_str()).into_iter().flatten();
        arguments.extend(values.filter_map(|value| argument(flag, value.to_owned())));
    }
    for (key, value) in file {
        let long = key.replace('_', "-");
        let flag = command.get_arguments().find(|flag| flag.get_long() == Some(&long) && long != "config");
        let flag =
            flag.ok_or_else(|| format!("unknown key {key:?}; the keys are the flags of `quorlog serve`"))?;
        let values =
            texts(flag, value).ok_or_else(|| format!("the key {key:?} has the wrong kind of value"))?;
        if matches!(source(flag), None | Some(ValueSource::DefaultValue)) {
            arguments.extend(values.into_iter().filter_map(|value| argument(flag, value.into())));
        }
    }
    // The first paragraph has the problem and the possible values. The rest is about the command line.
    let problem = |error: clap::Error| {
        error.to_string().split("\n\n").next().unwrap_or_default().trim_start_matches("error: ").to_owned()
    };
    command.try_get_matches_from(arguments).and_then(|all| Flags::from_arg_matches(&all)).map_err(problem)
}

/// The values of a key, as they would be typed.
fn texts(flag: &Arg, value: toml::Value) -> Option<Vec<String>> {
    match value {
        toml::Value::Boolean(on) => Some(vec![on.to_string()]),
        _ if !flag.get_action().takes_values() => None,
        toml::Value::String(text) => Some(vec![text]),
        toml::Value::Integer(number) => Some(vec![number.to_string()]),
        toml::Value::Array(values) => {
            values.into_iter().map(|value| Some(value.as_str()?.to_owned())).collect()
        }
        toml::Value::Float(_) | toml::Value::Datetime(_) | toml::Value::Table(_) => None,
    }
}

/// The argument that gives `flag` this value. A switch that is off needs none.
fn argument(flag: &Arg, value: OsString) -> Option<OsString> {
    let mut argument = OsString::from(format!("--{}", flag.get_long()?));
    if !flag.get_action().takes_values() {
        return (value == "true").then_some(argument);
    }
    argument.extend(["=".into(), value]);
    Some(argument)
}

#[cfg(test)]
mod tests {
    use quorlog_core::limits::Limits;

    use super::*;

    fn parse(arguments: &str, file: impl AsRef<[u8]>) -> Result<Box<Flags>, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("quorlog.toml");
        std::fs::write(&path, file).unwrap();
        let arguments =
            ["serve", "--config", path.to_str().unwrap()].into_iter().chain(arguments.split_whitespace());
        let matches = ServeArgs::augment_args(Command::new("serve")).try_get_matches_from(arguments);
        let parsed = matches.and_then(|matches| ServeArgs::from_arg_matches(&matches));
        parsed.map(|args| args.0).map_err(|error| error.to_string())
    }

    #[test]
    fn with_nothing_given_the_limits_are_the_cores() {
        assert_eq!(parse("", "").unwrap().limits(), Limits::default());
    }

    #[test]
    fn a_flag_wins_over_the_file_and_the_file_over_the_default() {
        let file = "max-tags = 5\nmax_logs = 6\ncache-bytes = '1MiB'\npeers = ['a=h:1', 'b=h:2']";
        let flags = parse("--max-tags 7 --name b", file).unwrap();
        let Limits { tags_per_event, logs, cache_bytes, .. } = flags.limits();
        assert_eq!((tags_per_event, logs, cache_bytes), (7, 6, 1 << 20));
        assert_eq!(flags.peer_listen(), Some("h:2"));
        assert_eq!(parse("--name b --peers a=h:3,b=h:4", file).unwrap().peer_listen(), Some("h:4"));
    }

    #[test]
    fn the_file_is_utf8_or_marked_utf16() {
        let text = "\u{feff}name = 'é'\r\nmax-tags = 5\r\n";
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for file in [text.as_bytes(), &utf16] {
            assert_eq!(parse("", file).unwrap().limits().tags_per_event, 5);
        }
        for file in [&utf16[2..], b"name = '\xe9'"] {
            assert!(parse("", file).unwrap_err().contains("save it as UTF-8"));
        }
    }

    #[test]
    fn every_flag_has_a_variable() {
        let command = ServeArgs::augment_args(Command::new("serve"));
        assert!(command.get_arguments().all(|flag| flag.get_env().is_some()));
        assert!(command.get_arguments().any(|flag| flag.get_env().unwrap() == "QUORLOG_MAX_IN_FLIGHT_BYTES"));
    }

    #[test]
    fn a_mistake_is_named() {
        for (arguments, file, named) in [
            ("", "max-tag = 5", "unknown key \"max-tag\""),
            ("", "max-tags = 0", "--max-tags"),
            ("", "[listen]", "\"listen\" has the wrong kind"),
            ("", "listen = ", "line 1"),
            ("", "log-format = 'JSON'", "text, json"),
            ("", "name =\u{a0}'a'", "no-break space"),
            ("--listen 8124", "", "HOST:PORT"),
            ("--peers a=h:1", "", "--name"),
            ("--name c --peers a=h:1,b=h:2", "", "must list this node"),
            ("--name a --peers a=h:1,b=h:1", "", "twice"),
            ("--name a --peers a=h:1", "join = 'h:2'", "only one"),
            ("--name a --join h:1", "", "--peer-listen"),
            ("--peer-listen 0.0.0.0:1", "", "--peer-advertise"),
        ] {
            let error = parse(arguments, file).unwrap_err();
            assert!(error.contains(named), "{arguments:?} with {file:?} gave {error}");
        }
    }
}
