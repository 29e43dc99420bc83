//! Tokens: making and revoking them, what their grants allow, what each command needs, and who owns a group.

use std::collections::BTreeMap;

use quorlog_core::append::Append;
use quorlog_core::failure::{Reason, Thing};
use quorlog_core::groups::{self, Ack, GroupKey, GroupRef, JoinGroup, MemberId, Ticket};
use quorlog_core::logs::{self, CreateLog, LogRef};
use quorlog_core::model::{Event, Timestamp};
use quorlog_core::read::View;
use quorlog_core::tokens::Right::{Admin, Monitor, Read, Write};
use quorlog_core::tokens::{self, Access, CreateToken, Grant, Need, RevokeToken, Right, SecretHash, Token};
use quorlog_core::{Command, Guard, Guarded};

use super::commands::{Sample, create_group, samples};
use super::trial::{Step, Trial, answer, same, unless};

const GROUP: &str = "mail";

/// Grants as an operator writes them: a right, a pattern of logs, and one of groups to consume in.
#[derive(Clone, Debug, PartialEq)]
struct Rights(Vec<(Right, String, Option<&'static str>)>);

fn covers(pattern: &str, name: &str) -> bool {
    let is_prefix = pattern.is_empty() || pattern.ends_with(['/', '*']);
    if is_prefix { name.starts_with(pattern.trim_end_matches('*')) } else { name == pattern }
}

impl Rights {
    fn draw(trial: &Trial) -> Self {
        let (dice, name) = (&trial.dice, &trial.name);
        let short = &name[..name.len() - 1];
        let patterns = [
            name.clone(),
            format!("{name}*"),
            format!("{name}/"),
            format!("{name}/groups"),
            short.to_owned(),
            format!("{short}*"),
            format!("/{name}0/"),
            format!("/{name}0"),
            dice.pick(&["", "*"]).to_owned(),
        ];
        let grant = |_| match dice.pick(&[Read, Read, Read, Write, Write, Admin, Monitor]) {
            Monitor => (Monitor, String::new(), None),
            Read if dice.chance(40) => {
                (Read, dice.pick(&patterns), Some(dice.pick(&[GROUP, "ma", "ma*", "mailer", ""])))
            }
            right => (right, dice.pick(&patterns), None),
        };
        Self((0..dice.roll(1..=3)).map(grant).collect())
    }

    fn grants(&self) -> Vec<Grant> {
        let grant = |(right, logs, groups): &(Right, String, Option<&str>)| {
            groups.map_or_else(|| Grant::new(*right, logs), |groups| Grant::consume(logs, groups))
        };
        self.0.iter().map(grant).collect()
    }

    fn access(&self, name: &str) -> Access {
        Access::Granted(Token { name: name.into(), grants: self.grants(), created: Timestamp(0) })
    }

    /// `None` asks for any right that shows the log.
    fn allow(&self, needed: Option<Right>, log: &str) -> bool {
        let includes = |right| match needed {
            Some(needed) => right == needed || right == Admin || (right, needed) == (Read, Monitor),
            None => right != Monitor,
        };
        self.0.iter().any(|(right, logs, _)| includes(*right) && covers(logs, log))
    }

    fn name_the_group(&self, log: &str) -> bool {
        let mut grants = self.0.iter().filter(|(_, logs, _)| covers(logs, log));
        grants.any(|(right, _, groups)| {
            matches!(right, Write | Admin) || groups.is_some_and(|it| covers(it, GROUP))
        })
    }
}

struct Model<'a> {
    trial: &'a Trial,
    samples: Vec<Sample>,
    tokens: BTreeMap<String, (SecretHash, Rights, Token)>,
    /// The group, and the secret that owns it.
    group: Option<(GroupKey, Option<SecretHash>)>,
}

pub(super) async fn run(trial: &Trial) -> Step {
    let dice = &trial.dice;
    let group = GroupRef { log: LogRef::existing(format!("{}/groups", trial.name)), name: GROUP.into() };
    let logs = ["", "/groups", "/more", "2"].map(|rest| CreateLog { name: format!("{}{rest}", trial.name) });
    trial.burst(logs.into()).await?;
    let mut model = Model { trial, samples: samples(&trial.name, 0), tokens: BTreeMap::new(), group: None };
    while trial.goes_on(28).await {
        let (name, secret) = (model.draw_name(), model.draw_secret());
        let holder = model.tokens.values().find(|(own, ..)| *own == secret).cloned();
        match (dice.roll(..10), holder) {
            (0, _) => {
                let answer = trial.write(RevokeToken { name: name.clone() }).await?;
                unless(answer, &[(model.tokens.remove(&name).is_none(), Reason::NotFound(Thing::Token))])?;
            }
            (1, _) => model.create_odd().await?,
            (2..4, holder) | (4..8, holder @ None) => {
                let rights =
                    holder.clone().filter(|_| dice.chance(60)).map_or_else(|| Rights::draw(trial), |it| it.1);
                let answer =
                    trial.write(CreateToken { name: name.clone(), secret, grants: rights.grants() }).await?;
                if let Some((.., token)) =
                    holder.as_ref().filter(|(.., it)| it.name == name && it.grants == rights.grants())
                {
                    same("a token that is made again", answer.as_ref(), Ok(token))?;
                } else if let Some(token) = unless(
                    answer,
                    &[(holder.is_some() || model.tokens.contains_key(&name), Reason::AlreadyExists)],
                )? {
                    same("a new token", (&token.name, &token.grants), (&name, &rights.grants()))?;
                    trial.view().await?;
                    trial.just_now("the time of a token", token.created)?;
                    model.tokens.insert(name, (secret, rights, token));
                }
            }
            (_, Some((_, rights, token))) if model.group.is_none() => {
                let command =
                    tokens::on_behalf(create_group(group.clone()).into(), &Access::Granted(token), secret);
                same("the creation of a group", trial.send(command.into()).await?.err(), None)?;
                let key = groups::lookup(&trial.view().await?, &group)?.key;
                model.group = Some((key, (!rights.name_the_group(&group.log.name)).then_some(secret)));
            }
            (_, holder) => {
                let Sample { command, right, logs, .. } = dice.pick(&model.samples);
                let answer =
                    trial.send(Guarded { guard: Guard { token: Some(secret), call: None }, command }).await?;
                let refusal = holder.map_or(Some(Reason::TokenInvalid), |(_, rights, _)| {
                    (!rights.allow(Some(right), &logs)).then_some(Reason::PermissionDenied)
                });
                let found = answer
                    .err()
                    .filter(|reason| matches!(reason, Reason::TokenInvalid | Reason::PermissionDenied));
                same("the refusal", found, refusal)?;
            }
        }
        let view = trial.view().await?;
        model.compare_tokens(&view)?;
        (0..3).try_for_each(|_| model.compare_rights(&view, &Rights::draw(trial)))?;
    }
    let view = trial.view().await?;
    for Sample { command, right, logs, .. } in &model.samples {
        same(command, tokens::needs(command, &view)?, vec![Need::to(*right, logs)])?;
    }
    let missing = format!("{}/missing", trial.name);
    let creating = create_group(GroupRef { log: LogRef::or_create(&missing), ..group }).into();
    same("a group that makes its log", tokens::needs(&creating, &view)?, vec![Need::to(Write, missing)])
}

impl Model<'_> {
    fn draw_name(&self) -> String {
        format!("{}token {}", self.trial.name, self.trial.dice.roll(..3))
    }

    fn draw_secret(&self) -> SecretHash {
        SecretHash::of(&format!("{}secret {}", self.trial.name, self.trial.dice.roll(..3)))
    }

    /// Tries a token that is past a limit, or has a grant that means nothing.
    async fn create_odd(&self) -> Step {
        let (dice, read) = (&self.trial.dice, Grant::new(Read, "a"));
        let odd = [
            Grant::new(Monitor, "a"),
            Grant::new(Read, &"a".repeat(logs::NAME_BYTES + 1)),
            Grant::consume("a", &"a".repeat(logs::NAME_BYTES + 1)),
            Grant { exact: true, ..Grant::new(Read, dice.pick(&["", "a/"])) },
            Grant { groups: Some(GROUP.into()), ..Grant::new(dice.pick(&[Write, Admin, Monitor]), "") },
        ];
        let grants =
            if dice.chance(30) { vec![read; dice.pick(&[0, 257])] } else { vec![read, dice.pick(&odd)] };
        let answer = self
            .trial
            .write(CreateToken { name: self.draw_name(), secret: self.draw_secret(), grants })
            .await?;
        same("an odd token", answer, Err(Reason::Invalid))?;
        let (secret, is_fit) = dice.pick(&[
            ("0123456789abcdef", true),
            ("0123456789abcde", false),
            ("01234567 89abcdef", false),
        ]);
        same(secret, SecretHash::of_new(secret).ok(), is_fit.then(|| SecretHash::of(secret)))
    }

    fn compare_tokens(&self, view: &View) -> Step {
        let (dice, prefix) = (&self.trial.dice, format!("{}token", self.trial.name));
        let (after, most) = (dice.pick(&[prefix.clone(), self.draw_name()]), dice.pick(&[1, 3]));
        let listed =
            tokens::list(view, &after, most)?.into_iter().filter(|token| token.name.starts_with(&prefix));
        let expected = self.tokens.iter().filter(|(name, _)| **name > after).take(most);
        same("the tokens", Vec::from_iter(listed), expected.map(|(_, (.., token))| token.clone()).collect())?;
        let name = self.draw_name();
        same(
            "a token's secret",
            tokens::hash_of(view, &name)?,
            self.tokens.get(&name).map(|(secret, ..)| *secret),
        )?;

        let (root, exist) = (SecretHash::of("the root token"), !tokens::list(view, "", 1)?.is_empty());
        let (own_root, shown) =
            (dice.chance(50).then_some(root), dice.pick(&[None, Some(root), Some(self.draw_secret())]));
        let expected = match self.tokens.values().find(|(secret, ..)| Some(*secret) == shown) {
            Some((.., token)) => Ok(Access::Granted(token.clone())),
            None if own_root.map_or(!exist, |root| shown == Some(root)) => Ok(Access::Unlimited),
            None => Err(if shown.is_some() { Reason::TokenInvalid } else { Reason::TokenMissing }),
        };
        same("a caller's access", answer(Access::of(own_root, shown, || Ok(view.clone())))?, expected)
    }

    fn compare_rights(&self, view: &View, rights: &Rights) -> Step {
        let (dice, prefix, name) = (&self.trial.dice, &self.trial.name, self.draw_name());
        let access = rights.access(&name);
        for right in [None, Some(Read), Some(Write), Some(Admin), Some(Monitor)] {
            let log = dice.pick(&[prefix.clone(), format!("{prefix}/"), format!("{prefix}2"), String::new()]);
            let need = Need { right, ..Need::any_on(&log) };
            unless(
                access.check(&need).map_err(|it| it.reason),
                &[(!rights.allow(right, &log), Reason::PermissionDenied)],
            )?;
            same((rights, &need), access.allows(&need), rights.allow(right, &log))?;
        }
        let (after, most) = (dice.pick(&["", prefix]), dice.pick(&[1, 2, 9]));
        if let Some(listed) = unless(
            answer(access.list_logs(view, prefix, after, most))?,
            &[(!rights.allow(None, prefix), Reason::PermissionDenied)],
        )? {
            let shown =
                logs::list(view, prefix, after, 9)?.into_iter().filter(|log| rights.allow(None, &log.name));
            same(("the logs", rights), listed, shown.take(most).collect())?;
        }

        let Some((group, owner)) = self.group else { return Ok(()) };
        let (log, owns) = (
            format!("{prefix}/groups"),
            self.tokens.get(&name).is_some_and(|(secret, ..)| Some(*secret) == owner),
        );
        let consumes = rights.allow(Some(Read), &log) && (owns || rights.name_the_group(&log));
        let join = JoinGroup { group, ticket: Ticket(0), client: String::new(), relies_on_default: false };
        let ack = Some(Ack { group, member: MemberId(1), receipts: Vec::new() });
        let append = Append { ack, ..Append::new(LogRef::existing(prefix), vec![Event::default()]) };
        for (command, may) in
            [(Command::from(join), consumes), (append.into(), consumes && rights.allow(Some(Write), prefix))]
        {
            same(
                (rights, owns, &command),
                tokens::needs(&command, view)?.iter().all(|need| access.check(need).is_ok()),
                may,
            )?;
        }
        Ok(())
    }
}
