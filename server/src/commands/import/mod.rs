//! `quorlog import`.
//!
//! The file is read twice. The first pass checks every line and hashes the whole. The second stores the
//! events through a chained writer, in a session named by that hash. So what is stored is always the start
//! of the file, and the session's count of events tells a later run of the same command where to go on.

mod batches;
mod objects;
mod reading;

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use indicatif::ProgressBar;
use quorlog_net::client::{Client, Event, Pending, Writer, WriterOptions};
use serde_json::json;

use self::batches::{Batches, Rules};
use self::reading::Reading;
use super::flags::{ClientArgs, Format};
use super::output::{Output, counted, note};
use super::progress;

const BATCHES_IN_FLIGHT: usize = 8;

/// The arguments of `quorlog import`.
#[derive(Args)]
pub struct ImportArgs {
    /// The log, which is created if need be
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    log: String,
    /// JSON Lines in the form that export prints, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    reading: Reading,
    /// Store the events once more, although this file has been imported into this log
    #[arg(long)]
    again: bool,
    #[command(flatten)]
    client: ClientArgs,
}

/// The file as it was when it was opened. What is added to it later is left out.
struct Source {
    file: File,
    bytes: u64,
}

/// What the first pass found.
struct Plan {
    events: u64,
    /// The digest after each batch, by which the second pass knows that it sends what was checked.
    digests: Vec<u128>,
    session: String,
}

/// Checks the file, then stores what earlier runs have not.
pub fn run(args: ImportArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        let path = &args.file;
        let source = Source::open(path).with_context(|| format!("cannot read {path:?}"))?;
        let rules = Rules::new(client.requirements(&args.log).await.context("nothing was stored")?);
        let plan = check(&source, &args.reading, &rules)
            .with_context(|| format!("nothing was stored from {path:?}"))?;
        let writer = open(&client, &args, &plan).await.context("nothing was stored")?;
        let skipped = writer.stored_events();
        if skipped < plan.events {
            let bar = progress::of_events("importing", plan.events).with_position(skipped);
            bar.reset_eta();
            let batches = Batches::new(source.reader(&ProgressBar::hidden())?, &args.reading, &rules);
            store(batches, &plan, writer, &bar).await.with_context(|| {
                let stored = bar.position();
                format!(
                    "stopped with at least {stored} of {} stored (the same command resumes)",
                    counted(plan.events, "event")
                )
            })?;
        }
        report(&args, plan.events.saturating_sub(skipped), skipped)
    })
}

impl Source {
    /// What cannot be read twice, such as a pipe, is copied to a temporary file.
    fn open(path: &Path) -> anyhow::Result<Self> {
        let mut stream: Box<dyn Read> = if path == "-" {
            if io::stdin().is_terminal() {
                note("reading one JSON object a line; end with Ctrl-D");
            }
            Box::new(io::stdin())
        } else {
            let file = File::open(path)?;
            match file.metadata()? {
                metadata if metadata.is_file() => return Ok(Self { file, bytes: metadata.len() }),
                metadata if metadata.is_dir() => bail!("it is a directory"),
                _ => Box::new(file),
            }
        };
        let spooled = tempfile::tempfile()
            .and_then(|mut file| Ok(Self { bytes: io::copy(&mut stream, &mut file)?, file }));
        spooled.context("cannot copy it to a temporary file (TMPDIR says where)")
    }

    fn reader(&self, bar: &ProgressBar) -> io::Result<impl Read + use<'_>> {
        (&self.file).rewind()?;
        Ok(BufReader::with_capacity(256 << 10, bar.wrap_read((&self.file).take(self.bytes))))
    }
}

fn check(source: &Source, reading: &Reading, rules: &Rules) -> anyhow::Result<Plan> {
    let bar = progress::of_bytes("checking", source.bytes);
    let mut batches = Batches::new(source.reader(&bar)?, reading, rules);
    let (mut events, mut digests) = (0, Vec::new());
    // For each field that the flags name: how many objects lack it, and the line of the first.
    let mut lacking = BTreeMap::new();
    while let Some(batch) = batches.next()? {
        for (line, event) in &batch {
            for (flag, (field, _)) in reading.fields(event).enumerate().filter(|(_, (_, found))| !found) {
                lacking.entry((flag, field)).or_insert((0, *line)).0 += 1;
            }
        }
        events += batch.len() as u64;
        digests.push(batches.digest());
    }
    bar.finish_and_clear();
    for ((_, field), (count, line)) in lacking {
        ensure!(count < events, "no object has a value in the field {field:?}; check its spelling");
        note(format_args!(
            "the field {field:?} has no value in {}, first on line {line}",
            counted(count, "object")
        ));
    }
    Ok(Plan { events, digests, session: format!("import-{:032x}", batches.digest()) })
}

/// Each copy that `--again` asks for has a numbered session, so that it too can be resumed.
async fn open(client: &Client, args: &ImportArgs, plan: &Plan) -> anyhow::Result<Writer> {
    let mut copy = 1;
    loop {
        let options = WriterOptions { session: Some(format!("{}-{copy}", plan.session)), chained: true };
        let writer = client.writer(&args.log, options).await?;
        if !args.again || writer.stored_events() < plan.events.max(1) {
            return Ok(writer);
        }
        copy += 1;
    }
}

/// `bar` counts the events that are known to be stored.
async fn store(
    mut batches: Batches<'_, impl Read>,
    plan: &Plan,
    mut writer: Writer,
    bar: &ProgressBar,
) -> anyhow::Result<()> {
    const CHANGED: &str = "the file has changed since it was checked; restore it";
    let mut to_skip = writer.stored_events();
    let mut in_flight = VecDeque::new();
    let settle = async |(line, pending): (u64, Pending)| {
        let appended = pending.await.with_context(|| format!("in the batch that starts on line {line}"))?;
        bar.inc(appended.head.0 - appended.first.0);
        anyhow::Ok(())
    };
    for digest in &plan.digests {
        let batch = batches.next().context(CHANGED)?;
        let mut batch = batch.filter(|_| batches.digest() == *digest).context(CHANGED)?;
        to_skip -= batch.drain(..to_skip.min(batch.len() as u64) as usize).count() as u64;
        let Some(&(line, _)) = batch.first() else { continue };
        let events: Vec<Event> = batch.into_iter().map(|(_, event)| event).collect();
        in_flight.push_back((line, writer.send(events).await?));
        if in_flight.len() == BATCHES_IN_FLIGHT {
            settle(in_flight.pop_front().expect("it is full")).await?;
        }
    }
    for sent in in_flight {
        settle(sent).await?;
    }
    Ok(())
}

fn report(args: &ImportArgs, stored: u64, skipped: u64) -> anyhow::Result<()> {
    let (log, earlier) = (&args.log, counted(skipped, "event"));
    if stored == 0 && skipped > 0 {
        note(format_args!(
            "stored nothing: this file's {earlier} had already been imported into {log:?}; --again stores them once more"
        ));
    } else if args.client.output == Format::Text {
        let resumed =
            if skipped > 0 { format!(", after the {earlier} of an earlier run") } else { String::new() };
        note(format_args!("stored {} in {log:?}{resumed}", counted(stored, "event")));
    }
    if args.client.output == Format::Json {
        let mut output = Output::new();
        output.json(&json!({ "log": log, "stored": stored, "skipped": skipped }))?;
        output.flush()?;
    }
    Ok(())
}
