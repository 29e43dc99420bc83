//! `quorlog schema`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use quorlog_core::schemas::SCHEMA_BYTES;
use quorlog_net::client::Timestamp;
use quorlog_net::client::schemas::{Mode, SchemaInfo, SchemaType, SubjectInfo};
use serde_json::{Value, json};

use super::consent::Consent;
use super::exit::Usage;
use super::flags::{ClientArgs, Format};
use super::losses;
use super::output::{Output, calendar, note};
use crate::text;

/// The arguments of `quorlog schema`.
#[derive(Args)]
pub struct SchemaArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Add a version to a subject, which is created if need be
    Add {
        /// 1 to 512 bytes, with no control characters
        subject: String,
        /// The schema's text, or - for standard input; string, number and bytes need none
        #[arg(value_parser = crate::path::local())]
        file: Option<PathBuf>,
        /// The schema's language
        #[arg(long = "type", value_name = "TYPE")]
        #[arg(value_parser = PossibleValuesParser::new(SchemaType::NAMES).try_map(|name| name.parse::<SchemaType>()))]
        kind: SchemaType,
        /// The compatibility that this version and later ones must keep; a new subject starts with backward
        #[arg(long, value_parser = PossibleValuesParser::new(Mode::NAMES).try_map(|name| name.parse::<Mode>()))]
        mode: Option<Mode>,
        /// For protobuf, the message that payloads encode; a new subject starts with the file's first
        #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
        message: Option<String>,
    },
    /// List subjects in order of name
    List,
    /// Describe a subject's latest version
    Show {
        /// The subject
        subject: String,
        /// This version instead
        #[arg(long, value_name = "N")]
        version: Option<u32>,
        /// Print only the schema's text
        #[arg(long)]
        definition: bool,
    },
    /// Delete a subject with all its versions
    Delete {
        /// The subject
        subject: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Make a log take only payloads that fit a subject's latest version
    Enforce {
        /// The log, which is created if need be
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        log: String,
        /// The subject
        subject: String,
    },
    /// Let a log take any payload again
    Unenforce {
        /// The log
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        log: String,
    },
}

/// Carries out the action.
pub fn run(args: SchemaArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        let (mut output, format) = (Output::new(), args.client.output);
        let mut confirm = |json: Value, text: String| match format {
            Format::Json => output.json(&json),
            Format::Text => {
                note(text);
                Ok(())
            }
        };
        match &args.action {
            Action::Add { subject, file, kind, mode, message } => {
                let text = definition(*kind, file.as_deref())?;
                let new = match (message, kind) {
                    (None, _) => client.add_schema(subject, *kind, &text, *mode).await?,
                    (Some(message), SchemaType::Protobuf) => {
                        client.add_protobuf_schema(subject, &text, message, *mode).await?
                    }
                    (Some(_), _) => {
                        return Err(Usage(format!("--message is for the type protobuf, not {kind}")).into());
                    }
                };
                let verb = if new.added { "added" } else { "this schema is already" };
                confirm(
                    json!({ "subject": subject, "id": new.id, "version": new.version, "added": new.added }),
                    format!("{verb} version {} of subject {subject:?}", new.version),
                )?;
            }
            Action::List => list(&mut output, format, &client.subjects().await?)?,
            Action::Show { subject, version, definition: true } => {
                output.payload(client.schema(subject, *version).await?.schema.definition.as_bytes())?;
            }
            Action::Show { subject, version, .. } => {
                show(&mut output, format, client.schema(subject, *version).await?)?;
            }
            Action::Delete { subject, consent } => {
                if !consent.given(format, losses::delete_subject(&client, subject)).await? {
                    return Ok(());
                }
                client.delete_subject(subject).await?;
                confirm(
                    json!({ "subject": subject, "deleted": true }),
                    format!("deleted subject {subject:?}"),
                )?;
            }
            Action::Enforce { log, subject } => {
                client.enforce(log, subject).await?;
                confirm(
                    json!({ "log": log, "subject": subject }),
                    format!("log {log:?} enforces subject {subject:?}"),
                )?;
            }
            Action::Unenforce { log } => {
                client.unenforce(log).await?;
                confirm(json!({ "log": log, "subject": null }), format!("log {log:?} enforces nothing"))?;
            }
        }
        Ok(output.flush()?)
    })
}

fn definition(kind: SchemaType, file: Option<&Path>) -> anyhow::Result<String> {
    match (file, kind) {
        (Some(path), _) => read(path).with_context(|| format!("cannot read {path:?}")),
        (None, SchemaType::String | SchemaType::Number | SchemaType::Bytes) => Ok(String::new()),
        (None, _) => Err(Usage(format!("the type {kind} needs a FILE with the schema")).into()),
    }
}

fn read(path: &Path) -> anyhow::Result<String> {
    let input: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    Ok(text::read(input, SCHEMA_BYTES)?)
}

fn list(output: &mut Output, format: Format, subjects: &[SubjectInfo]) -> io::Result<()> {
    if format == Format::Json {
        return subjects.iter().try_for_each(|SubjectInfo { name, id, latest_version, r#type, mode }| {
            output.json(&json!({ "subject": name, "id": id, "version": latest_version, "type": r#type, "mode": mode }))
        });
    }
    let rows = subjects.iter().cloned().map(|each| {
        [each.name, each.id.to_string(), each.latest_version.to_string(), each.r#type, each.mode]
    });
    output.table([["SUBJECT", "ID", "VERSION", "TYPE", "MODE"].map(String::from)].into_iter().chain(rows))
}

fn show(
    output: &mut Output,
    format: Format,
    SchemaInfo { schema, enforced_by, .. }: SchemaInfo,
) -> io::Result<()> {
    if format == Format::Json {
        return output.json(&json!({
            "subject": schema.subject,
            "id": schema.id,
            "version": schema.version,
            "type": schema.r#type,
            "message": Some(schema.message).filter(|message| !message.is_empty()),
            "checks_formats": schema.checks_formats,
            "mode": schema.mode,
            "fingerprint": schema.fingerprint,
            "created_ms": schema.created_ms,
            "enforced_by": enforced_by,
            "definition": schema.definition,
        }));
    }
    let kind = match schema.r#type.parse() {
        Ok(SchemaType::Protobuf) if schema.message.is_empty() => "protobuf, the file's first message".into(),
        Ok(SchemaType::Protobuf) => format!("protobuf, message {}", schema.message),
        Ok(SchemaType::JsonSchema) if !schema.checks_formats => {
            "json_schema, with formats checked up to draft 7".into()
        }
        _ => schema.r#type,
    };
    output.fields([
        ("subject", schema.subject),
        ("id", schema.id.to_string()),
        ("version", schema.version.to_string()),
        ("type", kind),
        ("mode", schema.mode),
        ("fingerprint", schema.fingerprint),
        ("created", calendar(Timestamp(schema.created_ms))),
        ("enforced by", if enforced_by.is_empty() { "no log".into() } else { enforced_by.join(", ") }),
    ])?;
    if schema.definition.is_empty() {
        return Ok(());
    }
    output.payload(format!("\n{}\n", schema.definition.trim_end()).as_bytes())
}
