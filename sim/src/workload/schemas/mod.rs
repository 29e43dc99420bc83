//! A subject that gains versions from two clients at once, while others append to a log that enforces it.
//!
//! Each schema allows a range of numbers and each event carries one, so the checker needs no schema library.
//! A schema may also have an optional field, which comes and goes, so that the latest version alone does not
//! decide what is compatible. Some texts are sent a second time.

mod check;

use std::cell::RefCell;

use futures::future::{join, join_all};
use jepsen::history::Read;
use quorlog_core::append::Append;
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::model::Event;
use quorlog_core::read::{Budget, View};
use quorlog_core::schemas::{self, AddVersion, AddedVersion, EnforceSubject, Mode, SchemaType};
use quorlog_core::{Command, Outcome, Version};

use self::check::{Call, End, History, Request, Schema};
use super::rules::{self, Rules};
use super::{Checked, Client, Context, Log, Route, Workload, broken};

pub(super) const WORKLOAD: Workload = Workload {
    name: "schemas",
    rare_paths: &["schema_review_outdated", "validation_outdated"],
    run: |context| Box::pin(run(context.relaying(Route::RustClient))),
};

const NAME: &str = "schemas";
const NUMBERS: u64 = 6;
const PROMISE: &str = "schemas";

async fn run(context: Context) -> Checked {
    let (client, history) = (context.client(), RefCell::default());
    let log = client.create_log(NAME).await;
    while add(&client, &history, false).await.is_err() {
        client.back_off().await;
    }
    let enforce = EnforceSubject { log: log.target(), subject: NAME.into() };
    while client.write(client.node(), enforce.clone()).await.is_err() {
        client.back_off().await;
    }
    // Format 1 cannot put an earlier text back in force.
    let may_repeat = context.world.plan.first_release > Version::FIRST;
    join(
        join_all((0..2).map(|_| evolve(context.client(), &history, may_repeat))),
        join_all((0..3).map(|_| write(context.client(), &log, &history))),
    )
    .await;
    context.settled().await;

    let history = history.into_inner();
    let found = context.inspect(context.members()[0], |view| outcome(view, &log)).await;
    let verdict = found
        .map_err(|failure| failure.to_string())
        .and_then(|(versions, events)| history.check(&versions, &events));
    verdict.or_else(|message| broken(PROMISE, message))?;
    Ok(history.calls.len() + rules::check(&context, Rules::Registry).await?)
}

async fn evolve(client: Client, history: &RefCell<History>, may_repeat: bool) {
    while client.proceed().await && history.borrow().adds() < schemas::VERSIONS as usize / 2 {
        drop(add(&client, history, may_repeat).await);
    }
}

async fn add(client: &Client, history: &RefCell<History>, may_repeat: bool) -> Result<Outcome, Failure> {
    let dice = &client.dice;
    let repeated = (may_repeat && dice.chance(25)).then(|| history.borrow_mut().repeatable.pop());
    let schema = repeated.flatten().unwrap_or_else(|| Schema {
        title: history.borrow().calls.len(),
        allows: dice.roll(..NUMBERS / 2)..=dice.roll(NUMBERS / 2..NUMBERS),
        note: [None, Some("string"), Some("null")][dice.roll(..3) as usize],
    });
    let (title, low, high) = (schema.title, schema.allows.start(), schema.allows.end());
    let note = schema.note.map(|kind| format!(r#", "note": {{"type": "{kind}"}}"#)).unwrap_or_default();
    let text = format!(
        r#"{{"title": "{title}", "properties": {{"n": {{"minimum": {low}, "maximum": {high}}}{note}}}}}"#
    );
    let backward = dice.chance(60);
    let id = history.borrow_mut().begin(Request::Add { schema, backward });
    let mode = Some(if backward { Mode::Backward } else { Mode::None });
    let new = AddVersion::new(NAME, SchemaType::JsonSchema, text, mode);
    finish(client, history, id, new).await
}

/// The event's id is its call's number.
async fn write(client: Client, log: &Log, history: &RefCell<History>) {
    while client.proceed().await {
        let number = client.dice.roll(..NUMBERS);
        let id = history.borrow_mut().begin(Request::Append(number));
        let payload = format!(r#"{{"n": {number}}}"#).into();
        let event = Event { id: id.to_string(), payload, ..Event::default() };
        drop(finish(&client, history, id, Append::new(log.target(), vec![event])).await);
    }
}

async fn finish(
    client: &Client,
    history: &RefCell<History>,
    id: Call,
    command: impl Into<Command>,
) -> Result<Outcome, Failure> {
    let result = client.write(client.node(), command).await;
    let end = match &result {
        Ok(Outcome::Version(AddedVersion { version, is_new: true, .. })) => End::At(*version as usize - 1),
        Ok(Outcome::Version(AddedVersion { version, .. })) => End::Already(*version as usize - 1),
        Ok(Outcome::Appended(appended)) => End::At(appended.first.0 as usize),
        Ok(other) => unreachable!("neither a version nor an append: {other:?}"),
        Err(failure) => match failure.reason() {
            Some(Reason::Invalid | Reason::FailedPrecondition) => End::Misfit,
            Some(_) => End::Refused,
            None => End::Unknown,
        },
    };
    history.borrow_mut().end(id, end);
    result
}

/// The titles of the subject's versions, and the calls that made the log's events.
fn outcome(view: View, log: &Log) -> Result<(Vec<Call>, Vec<Call>), Failure> {
    let call = |number: Option<&str>| number.and_then(|number| number.parse().ok()).unwrap_or(Call::MAX);
    let versions = (1..=schemas::lookup(&view, NAME, None)?.version)
        .map(|version| Ok(call(schemas::lookup(&view, NAME, Some(version))?.text.split('"').nth(3))))
        .collect::<Result<_, Failure>>()?;
    let (events, _) = log.scan(view, &Read::default(), Budget { events: 100, bytes: 1 << 20 })?;
    Ok((versions, events.iter().map(|stored| call(Some(&stored.event.id))).collect()))
}
