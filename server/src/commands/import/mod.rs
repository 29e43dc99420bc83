//! `quorlog import`.
//!
//! The file is read twice. The first pass checks every line, and finds the `earlier` imports that began alike. The
//! second goes on in the session of one of those, if the file starts with all that it has stored, or else in a new
//! one. A chained writer stores the events, so a session always holds the start of its file.

mod batches;
mod earlier;

mod reading;

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, BufReader, IsTerminal, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use indicatif::ProgressBar;
use quorlog_net::client::{Client, Event, Pending, Resume, Writer, WriterOptions};
use serde_json::json;

use self::batches::{Batches, Rules};
use self::earlier::{Candidate, Earlier, NAMING_OBJECTS, session_name};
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
    #[arg(value_parser = crate::path::local())]
    file: PathBuf,
    #[command(flatten)]
    reading: Reading,
    /// Store all of the file, although it or its start has been imported into this log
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
    /// The digest that names a first import of this file, and that of all of it.
    naming_digest: u128,
    whole_digest: u128,
    candidates: Vec<Candidate>,
}

/// One run of the command, once the file has been checked.
struct Import<'a> {
    client: &'a Client,
    args: &'a ImportArgs,
    source: Source,
    rules: Rules,
    plan: Plan,
}

/// Checks the file, then stores what earlier runs have not.
pub fn run(args: ImportArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        let path = &args.file;
        let source = Source::open(path).with_context(|| format!("cannot read {path:?}"))?;
        let rules = Rules::new(client.requirements(&args.log).await.context("nothing was stored")?);
        let earlier = Earlier::list(&client, &args.log).await.context("nothing was stored")?;
        let plan = check(&source, &args.reading, &rules, earlier)
            .with_context(|| format!("nothing was stored from {path:?}"))?;
        let import = Import { client: &client, args: &args, source, rules, plan };
        let skipped = if args.again { import.store_copy().await? } else { import.store_rest().await? };
        report(&args, import.plan.events - skipped, skipped)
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

fn check(source: &Source, reading: &Reading, rules: &Rules, mut earlier: Earlier) -> anyhow::Result<Plan> {
    let bar = progress::of_bytes("checking", source.bytes);
    let mut naming_digest = None;
    let mut observe = |objects, digest| {
        earlier.meet(objects, digest);
        if objects == NAMING_OBJECTS {
            naming_digest = Some(digest);
        }
    };
    let mut batches = Batches::new(source.reader(&bar)?, reading, rules).observed_by(&mut observe);
    let (mut events, mut digests) = (0, Vec::new());
    // For each field that the flags name: how many objects lack it, and the line of the first.
    let (mut lacking, fields) = (BTreeMap::new(), reading.fields().unwrap_or_default());
    while let Some(batch) = batches.next()? {
        for (line, event) in &batch {
            for (flag, (field, _)) in fields.found_in(event).enumerate().filter(|(_, (_, found))| !found) {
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
    let whole_digest = batches.digest();
    drop(batches);
    let naming_digest = naming_digest.unwrap_or(whole_digest);
    Ok(Plan { events, digests, naming_digest, whole_digest, candidates: earlier.candidates() })
}

impl Import<'_> {
    /// Stores what no earlier import has, and returns how many events that skipped.
    async fn store_rest(&self) -> anyhow::Result<u64> {
        let plan = &self.plan;
        for Candidate { session, shared, .. } in &plan.candidates {
            if let Some(skipped) = self.store(self.open(session).await?, *shared).await? {
                return Ok(skipped);
            }
        }
        if plan.candidates.iter().all(|candidate| candidate.shared < NAMING_OBJECTS) {
            let writer = self.open(&session_name(plan.naming_digest, 1)).await?;
            if let Some(skipped) = self.store(writer, plan.events.min(NAMING_OBJECTS)).await? {
                return Ok(skipped);
            }
        }
        bail!(
            "nothing was stored: {:?} begins like a file that has been imported into {:?}, but is shorter or differs \
             further on; import only its new objects, or store all of it with --again",
            self.args.file,
            self.args.log
        )
    }

    /// Each copy that `--again` asks for has a numbered session, so that it too can be resumed.
    async fn store_copy(&self) -> anyhow::Result<u64> {
        let (plan, mut copy) = (&self.plan, 1);
        loop {
            let writer = self.open(&session_name(plan.whole_digest, copy)).await?;
            if writer.stored_events() < plan.events.max(1)
                && let Some(skipped) = self.store(writer, plan.events).await?
            {
                return Ok(skipped);
            }
            copy += 1;
        }
    }

    async fn open(&self, session: &str) -> anyhow::Result<Writer> {
        let options = WriterOptions { session: Some(session.to_owned()), chained: true };
        self.client.writer(&self.args.log, options).await.context("nothing was stored")
    }

    /// Stores the events after those of the writer's session, whose name vouches for the first `shared`, and returns
    /// how many it skipped. If the file does not start with the session's events, it stores nothing and returns `None`.
    async fn store(&self, writer: Writer, shared: u64) -> anyhow::Result<Option<u64>> {
        let (events, skipped) = (self.plan.events, writer.stored_events());
        if skipped >= events && shared == events {
            return Ok(Some(events));
        }
        if skipped > events {
            return Ok(None);
        }
        let bar = progress::of_events("importing", events).with_position(skipped);
        bar.reset_eta();
        let resume = writer.resume().trusting(shared);
        let is_stored = self.send(writer, resume, &bar).await.with_context(|| {
            let stored = bar.position();
            format!(
                "stopped with at least {stored} of {} stored (the same command resumes)",
                counted(events, "event")
            )
        })?;
        Ok(is_stored.then_some(skipped))
    }

    /// The second pass. `bar` counts the events that are known to be stored.
    async fn send(&self, mut writer: Writer, mut resume: Resume, bar: &ProgressBar) -> anyhow::Result<bool> {
        const CHANGED: &str = "the file has changed since it was checked; restore it";
        let mut batches =
            Batches::new(self.source.reader(&ProgressBar::hidden())?, &self.args.reading, &self.rules);
        let mut in_flight = VecDeque::new();
        let settle = async |(line, pending): (u64, Pending)| {
            let appended =
                pending.await.with_context(|| format!("in the batch that starts on line {line}"))?;
            bar.inc(appended.head.0 - appended.first.0);
            anyhow::Ok(())
        };
        for digest in &self.plan.digests {
            let batch = batches.next().context(CHANGED)?;
            let batch = batch.filter(|_| batches.digest() == *digest).context(CHANGED)?;
            let (lines, mut events): (Vec<u64>, Vec<Event>) = batch.into_iter().unzip();
            if resume.skip(&mut events).is_err() {
                return Ok(false);
            }
            let Some(&line) = lines.get(lines.len() - events.len()) else { continue };
            in_flight.push_back((line, writer.send(events).await?));
            if in_flight.len() == BATCHES_IN_FLIGHT {
                settle(in_flight.pop_front().expect("it is full")).await?;
            }
        }
        for sent in in_flight {
            settle(sent).await?;
        }
        Ok(true)
    }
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
