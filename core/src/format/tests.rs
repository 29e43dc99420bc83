//! Holds each format to its golden file, and to the entries that its release wrote.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use super::*;
use crate::codec::{self, Golden, Version};
use crate::disk::{Files, MemoryDisk};
use crate::failure::Reason;
use crate::limits::Limits;
use crate::machine::dispatch::command::Outcome;
use crate::machine::dispatch::guard::Guarded;
use crate::machine::dispatch::machine::Machine;
use crate::machine::dispatch::origin::Answers;
use crate::machine::dispatch::proposal::Proposal;
use crate::machine::sessions::session::AnswerBlock;
use crate::machine::state::answer::Answer;
use crate::machine::state::apply::Slice;
use crate::model::{LogId, RaftIndex};
use crate::node::identity::{Affiliation, Identity};
use crate::store::{Row, Store};
use crate::wal::Wal;

fn golden_text(version: Version) -> String {
    let mut golden = Golden { version, lines: Vec::new() };
    let parts = [
        ("cluster", cluster::golden as fn(&mut Golden)),
        ("buses", buses::golden),
        ("commands", commands::golden),
        ("dedup", dedup::golden),
        ("groups", groups::golden),
        ("ingest", ingest::golden),
        ("logs", logs::golden),
        ("model", model::golden),
        ("objects", objects::golden),
        ("peers", peers::golden),
        ("schemas", schemas::golden),
        ("sessions", sessions::golden),
        ("snapshots", snapshots::golden),
        ("timers", timers::golden),
        ("tokens", tokens::golden),
    ];
    for (name, pin) in parts {
        golden.lines.push(format!("# {name}"));
        pin(&mut golden);
    }
    golden.lines.join("\n") + "\n"
}

/// Types that only a later format can hold have lines too, so this asks only that no line is lost or changed.
#[test]
fn format_1_keeps_its_bytes() {
    let text = golden_text(Version::FIRST);
    for line in include_str!("format-1.txt").lines() {
        assert!(text.lines().any(|found| found == line), "format 1 has lost the line: {line}");
    }
}

#[test]
#[expect(clippy::disallowed_methods, reason = "it renews the golden file")]
fn format_2_has_the_bytes_of_its_golden_file() {
    let (text, path) =
        (golden_text(Version(2)), Path::new(env!("CARGO_MANIFEST_DIR")).join("src/format/format-2.txt"));
    if std::env::var_os("UPDATE_GOLDENFILES").is_some() {
        fs::write(&path, &text).unwrap();
    }
    assert_eq!(
        text,
        fs::read_to_string(path).unwrap(),
        "until format 2 is released, UPDATE_GOLDENFILES=1 renews it"
    );
}

#[expect(clippy::disallowed_methods, reason = "it reads a committed fixture")]
fn fixture(folder: &str) -> Files {
    let files = Files::new(Arc::new(MemoryDisk::default()));
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/format-1").join(folder);
    for file in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        files.replace(file.file_name().to_str().unwrap(), &fs::read(file.path()).unwrap()).unwrap();
    }
    files
}

/// Writes the rows of one table again, which gives every error in them this release's words.
fn reword<T: Row>(store: &mut Store, scope: LogId) {
    let rows: Vec<_> = store.view().scan::<T>(scope, ..).map(Result::unwrap).collect();
    rows.iter().for_each(|(key, row)| store.put(scope, key, row));
}

#[test]
fn the_entries_of_format_1_give_the_state_that_they_gave_in_their_release() {
    let (limits, later) = (Limits::default(), fixture("replayed"));
    let Affiliation::Member(founding) = Identity::read(&later).unwrap().affiliation else {
        panic!("no cluster")
    };
    let mut machine =
        Machine::open(Store::open(fixture("data/shard-0"), &limits).unwrap(), &founding, &limits).unwrap();
    let (mut expected, wal) =
        (Store::open(later.clone(), &limits).unwrap(), Wal::open(later, &limits).unwrap());
    let first_wal = Wal::open(fixture("data/shard-0"), &limits).unwrap();
    let (start, end) = (machine.state.store.view().applied().index, expected.view().applied().index);
    assert!(end.0 - start.0 > 100, "only the entries from {start} to {end} are replayed");
    for index in (start.0 + 1..=end.0).map(RaftIndex) {
        let wal = if index <= wal.base().index { &first_wal } else { &wal };
        // The smallest slices, since where an entry is cut must make no difference.
        let mut applied =
            machine.begin(&wal.entries(index..index.next(), usize::MAX).unwrap()[0], &mut Slice(1));
        while applied.unwrap().is_none() {
            applied = machine.resume(&mut Slice(1));
        }
    }
    for store in [&mut expected, &mut machine.state.store] {
        reword::<Answers>(store, LogId::CLUSTER);
        for log in crate::machine::logs::list(store.view(), "", "", usize::MAX).unwrap() {
            reword::<AnswerBlock>(store, log.uid.log);
        }
    }
    assert_eq!(machine.state.store.view().digest(), expected.view().digest());
}

#[test]
fn the_entries_that_format_1_wrote_are_written_again_byte_for_byte() {
    let wal = Wal::open(fixture("data/shard-0"), &Limits::default()).unwrap();
    let (mut next, mut kinds) = (wal.base().index.next(), Vec::new());
    while next <= wal.last().index {
        for entry in wal.entries(next..wal.last().index.next(), usize::MAX).unwrap() {
            next = entry.id.index.next();
            let Ok((proposal, commands)) = Proposal::read(&entry) else {
                assert!(entry.data.is_empty(), "entry {} does not decode", entry.id.index);
                continue;
            };
            let mut data = Vec::new();
            proposal.write(Version::FIRST, &mut data);
            let mut rest = &commands.data[..];
            while let Some(command) = codec::decode_next_as::<Guarded>(Version::FIRST, &mut rest) {
                codec::encode_as(Version::FIRST, &command, &mut data).unwrap();
                let kind = std::mem::discriminant(&command.command);
                kinds.extend((!kinds.contains(&kind)).then_some(kind));
            }
            assert_eq!(data, entry.data, "entry {}", entry.id.index);
        }
    }
    assert!(kinds.len() >= 40, "only {} kinds of command were met", kinds.len());
}

#[test]
fn rewording_an_error_changes_no_row() {
    for version in Version::NEWEST.and_older() {
        let row = |words| {
            codec::encode_row(version, &Answer::<Outcome>::of(Reason::AlreadyExists.refuse(words)).unwrap())
        };
        assert_eq!(row("there is one"), row("that name is taken"));
    }
}
