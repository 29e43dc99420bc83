//! Writes that must not land late: an operator's, after its next call, and a token's, after its revocation.
//!
//! Both are made through nodes that faults cut off, and are repeated long afterwards. A cluster at version 1
//! promises neither, so each workload waits for version 2.

use std::cell::{Cell, RefCell};

use futures::future::join;
use quorlog_core::append::Append;
use quorlog_core::failure::{Failure, Reason};
use quorlog_core::model::{Event, Position, Tag};
use quorlog_core::read::View;
use quorlog_core::tags::{self, AddTags, RemoveTags};
use quorlog_core::tokens::{CreateToken, Grant, RevokeToken, Right, SecretHash};
use quorlog_core::{CallId, Command, Guard, Guarded};

use super::rules::{self, Rules};
use super::{Checked, Client, Context, Log, Workload, broken};

pub(super) const CALLS: Workload = Workload {
    name: "calls",
    rare_paths: &["call_repeated", "call_superseded"],
    run: |context| {
        Box::pin(run(context, "calls", Rules::Calls, async |client, log, told| {
            retag(client, log, told).await
        }))
    },
};

pub(super) const REVOCATIONS: Workload = Workload {
    name: "revocations",
    rare_paths: &["revoked_in_flight"],
    run: |context| {
        Box::pin(run(context, "revocations", Rules::Tokens, async |client, log, told| {
            join(write(client.context.client(), log, told), revoke(client, log, told)).await;
        }))
    },
};

const FIRST: Position = Position(0);

/// What the clients have been told.
#[derive(Default)]
struct Told {
    /// Each tag whose removal has succeeded.
    removed: RefCell<Vec<Tag>>,
    /// The number of the token that the writer uses.
    token: Cell<usize>,
    /// For each token that has been revoked, the log's head after that.
    heads: RefCell<Vec<Position>>,
}

async fn run(context: Context, name: &str, rules: Rules, work: impl AsyncFn(Client, &Log, &Told)) -> Checked {
    let (client, told) = (context.client(), Told::default());
    let log = client.create_log(name).await;
    while client.write(client.node(), Append::new(log.target(), vec![Event::default()])).await.is_err() {
        client.back_off().await;
    }
    context.upgraded().await;
    work(client, &log, &told).await;
    context.settled().await;
    let checked = context.inspect(context.members()[0], |view| check(&view, &log, &told)).await;
    Ok(checked.expect("the log is never destroyed")? + rules::check(&context, rules).await?)
}

/// Adds a tag, and removes it whatever came of that. A late addition would bring it back.
async fn retag(client: Client, log: &Log, told: &Told) {
    for number in 0.. {
        if !client.proceed().await {
            return;
        }
        let tags = vec![Tag::new("call", format!("{number}"))];
        manage(&client, AddTags { log: log.target(), position: FIRST, tags: tags.clone() }.into()).await;
        if manage(&client, RemoveTags { log: log.target(), position: FIRST, tags: tags.clone() }.into()).await
        {
            told.removed.borrow_mut().extend(tags);
        }
    }
}

/// Makes one call, with a few tries, and says whether it is known to have succeeded.
async fn manage(client: &Client, command: Command) -> bool {
    #[cfg(not(madsim))]
    if client.context.world.plan.tier == crate::Tier::Stack {
        return match command {
            Command::AddTags(it) => {
                client.native().add_tags(&it.log.name, it.position, it.tags).await.is_ok()
            }
            Command::RemoveTags(it) => {
                client.native().remove_tags(&it.log.name, it.position, it.tags).await.is_ok()
            }
            _ => unreachable!("only tags are managed"),
        };
    }
    let Ok(view) = client.read(client.node()).await else { return false };
    let (seen, number) = (view.applied().index, Some(client.dice.roll(..)));
    let try_number = |tries| Guarded {
        guard: Guard { token: None, call: Some(CallId { seen, number, again: tries > 0 }) },
        command: command.clone(),
    };
    if client.dice.chance(30) {
        let (late, duplicate) = (client.clone(), try_number(0));
        client.later(async move { drop(late.write(late.any_node(), duplicate).await) });
    }
    for tries in 0..client.dice.roll(1..=3) {
        if client.write(client.node(), try_number(tries)).await.is_ok() {
            if client.dice.chance(20) {
                retry_after_others(client, try_number(1)).await;
            }
            return true;
        }
    }
    false
}

/// Sends a call that has succeeded once more, as if its answer had been lost, after other calls on the same event.
async fn retry_after_others(client: &Client, retry: Guarded) {
    let (Command::AddTags(AddTags { log, .. }) | Command::RemoveTags(RemoveTags { log, .. })) =
        &retry.command
    else {
        unreachable!("only tags are managed")
    };
    for _ in 0..client.dice.roll(..8) {
        let Ok(view) = client.read(client.node()).await else { continue };
        let call =
            Some(CallId { seen: view.applied().index, number: Some(client.dice.roll(..)), again: false });
        let command =
            RemoveTags { log: log.clone(), position: FIRST, tags: vec![Tag::new("other", "")] }.into();
        drop(client.write(client.node(), Guarded { guard: Guard { token: None, call }, command }).await);
    }
    if client
        .write(client.node(), retry)
        .await
        .is_err_and(|failure| failure.reason() == Some(Reason::Superseded))
    {
        let why = "a call that had taken effect was told that no try of it has".to_owned();
        client.context.world.check("order of calls", Err(why));
    }
}

fn secret(number: usize) -> SecretHash {
    SecretHash::of(&format!("the secret of token {number}"))
}

/// Makes one token after another, and revokes each a little later.
async fn revoke(client: Client, log: &Log, told: &Told) {
    while client.proceed().await {
        let number = told.heads.borrow().len();
        let (name, grants) = (format!("token {number}"), vec![Grant::new(Right::Write, "")]);
        // With no id, a creation whose outcome is unknown could bring the token back. Such a token is the last.
        match client
            .write(client.node(), CreateToken { name: name.clone(), secret: secret(number), grants })
            .await
        {
            Ok(_) => told.token.set(number),
            Err(Failure::Refused(_)) => continue,
            Err(_) => return,
        }
        client.context.sleep_ms(client.dice.roll(..client.context.beats(2))).await;
        while let Err(failure) = client.write(client.node(), RevokeToken { name: name.clone() }).await
            && !matches!(failure.reason(), Some(Reason::NotFound(_)))
        {
            client.back_off().await;
        }
        let head = loop {
            match client.read(client.node()).await {
                Ok(view) => break view.span(log.uid.log).expect("the log is never destroyed").head,
                Err(_) => client.back_off().await,
            }
        };
        told.heads.borrow_mut().push(head);
    }
}

/// Appends as a door would whose node has not heard of any revocation.
async fn write(client: Client, log: &Log, told: &Told) {
    while client.proceed().await {
        let number = told.token.get();
        let event = Event { kind: number.to_string(), ..Event::default() };
        let guard = Guard { token: Some(secret(number)), call: None };
        let append = Guarded { guard, command: Append::new(log.target(), vec![event]).into() };
        drop(client.write(client.any_node(), append).await);
    }
}

fn check(view: &View, log: &Log, told: &Told) -> Result<Checked, Failure> {
    let (removed, heads) = (told.removed.borrow(), told.heads.borrow());
    if let Some(tag) = tags::get(view, &log.target(), FIRST)?.iter().find(|tag| removed.contains(tag)) {
        let number = String::from_utf8_lossy(&tag.value);
        return Ok(broken(
            "order of calls",
            format!("call {number} added its tag after the next had removed it"),
        ));
    }
    let head = view.span(log.uid.log).expect("the log is never destroyed").head;
    for position in (0..head.0).map(Position) {
        let token = view.event(log.uid.log, position)?.expect("nothing is trimmed").event.kind;
        if token
            .parse()
            .ok()
            .and_then(|number: usize| heads.get(number))
            .is_some_and(|head| position >= *head)
        {
            return Ok(broken(
                "revocation",
                format!("token {token} stored event {position} after it was revoked"),
            ));
        }
    }
    Ok(Ok(removed.len() + head.0 as usize))
}
