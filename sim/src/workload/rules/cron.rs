//! The first time of random cron expressions in zones whose clocks change, against a walk through the calendar. Also the
//! limits on timers.

use std::collections::BTreeSet;

use quorlog_core::failure::Reason;
use quorlog_core::model::{Event, Timestamp};
use quorlog_core::timers::{
    CarriedTimers, CreateTimer, Due, NewTimer, Offsets, PlannedTimer, Repeat, TimerChanges,
};

use super::trial::{DAY_MS, Step, Trial, same, unless};
use crate::Dice;
use crate::clock::START_MS;

const DAY_S: i64 = DAY_MS / 1000;
const MONTHS: &[&str] = &["jan", "FEB", "mar", "apr", "may", "Jun", "jul", "aug", "sep", "oct", "nov", "dec"];
const WEEKDAYS: &[&str] = &["sun", "mon", "tue", "wed", "THU", "fri", "sat", "7"];

const MALFORMED: &[&str] = &[
    "* * * *",
    "* * * * * * *",
    "60 * * * *",
    "* 24 * * *",
    "* * 0 * *",
    "* * 32 * *",
    "* * * 0 *",
    "* * * 13 *",
    "* * * * 8",
    "5-4 * * * *",
    "*/0 * * * *",
    "*/60 * * * *",
    "L * * * *",
    "1, * * * *",
];

/// A field as it is written, and the numbers that it allows. The last day of a month is 0.
type Field = (String, BTreeSet<i64>);

pub(super) async fn run(trial: &Trial) -> Step {
    let (dice, log) = (&trial.dice, trial.create_log().await?);
    let create = |planned| CreateTimer::new(log.target(), planned, None);
    let cron = |expression: &str| NewTimer::cron(expression, "zone", Event::default());
    let plan = |new| PlannedTimer::new(new, |_| Ok(Offsets::default())).map_err(|refusal| refusal.reason);
    let malformed = dice.pick(MALFORMED);
    same(malformed, plan(cron(malformed)).err(), Some(Reason::Invalid))?;
    let (cancels, crons) = dice.pick(&[(1000, 0), (999, 1), (1000, 1), (0, 16), (0, 17)]);
    let changes = TimerChanges { cancel: vec!["a".into(); cancels], schedule: vec![cron("@daily"); crons] };
    let carried = CarriedTimers::plan(changes, |_| Ok(Offsets::default())).unwrap_or_default();
    let kept = if cancels + crons <= 1000 && crons <= 16 { (cancels, crons) } else { (0, 0) };
    same("the changes that an append carries", (carried.cancel.len(), carried.schedule.len()), kept)?;

    let mut token = None;
    while trial.goes_on(4).await {
        let (mut commands, mut expected) = (Vec::new(), Vec::new());
        for _ in 0..8 {
            let ((expression, fields), (start_ms, offsets)) = (draw_expression(dice), draw_start(dice));
            let first = first_time(&fields, &offsets, start_ms);
            let new = NewTimer { due: Due::At(Timestamp(start_ms)), ..cron(&expression) };
            let planned = PlannedTimer::new(new, |_| Ok(offsets.clone())).map_err(|refusal| refusal.reason);
            commands.extend(unless(planned, &[(first.is_none(), Reason::Invalid)])?.map(create));
            expected.extend(first.map(|first| ((expression, start_ms, offsets), first)));
        }
        for (answer, (case, first)) in trial.burst(commands).await?.into_iter().zip(expected) {
            same(case, answer.map(|created| created.due), Ok(first))?;
            token = answer.ok().map(|created| created.token.to_string());
        }
    }

    let (every_ms, name) = (dice.pick(&[99, 100]), token.filter(|_| dice.chance(30)));
    let (mut event, excess) = (Event::default(), dice.pick(&[None, None, Some(0), Some(1)]));
    let room = trial.client.context.limits().event_bytes - event.size_bytes();
    event.payload = vec![0; excess.map_or(0, |excess| room + excess)];
    let objections =
        [(every_ms < 100 || name.is_some(), Reason::Invalid), (excess == Some(1), Reason::LimitExceeded)];
    let new = NewTimer {
        name,
        repeat: Some(Repeat::EveryMs(every_ms)),
        ..NewTimer::at(Timestamp(START_MS + DAY_MS), event)
    };
    unless(trial.write(create(plan(new).expect("it has no cron expression"))).await?, &objections).map(drop)
}

/// A field of the numbers from `first` to `last`, which is `*` in `any_percent` of all cases.
fn draw_field(dice: &Dice, (first, last): (i64, i64), words: &[&str], any_percent: u64) -> Field {
    if dice.chance(any_percent) {
        return ("*".into(), (first..=last).collect());
    }
    let number = |least: i64| dice.pick(&[least, last, least + dice.roll(..=(last - least) as u64) as i64]);
    let word = |number: i64| match words.get((number - first) as usize).filter(|_| dice.chance(50)) {
        Some(word) => (*word).to_owned(),
        None => number.to_string(),
    };
    let (mut items, mut allowed) = (Vec::new(), BTreeSet::new());
    for _ in 0..dice.pick(&[1, 1, 2]) {
        let (from, step) = (number(first), dice.pick(&[2, 3, last]));
        let to = number(from);
        let (item, range, step) = match dice.roll(..8) {
            0 if last == 31 => ("L".into(), 0..=0, 1),
            0 if last == 7 && from > 0 => (format!("{}-sun", word(from)), from..=7, 1),
            1 => (format!("*/{step}"), first..=last, step),
            2 => (format!("{}/{step}", word(from)), from..=last, step),
            3 => (format!("{}-{}/{step}", word(from), word(to)), from..=to, step),
            4 => (format!("{}-{}", word(from), word(to)), from..=to, 1),
            _ => (word(from), from..=from, 1),
        };
        items.push(item);
        allowed.extend(range.step_by(step as usize));
    }
    (items.join(","), allowed)
}

/// An expression, and its fields from the second to the day of the week.
fn draw_expression(dice: &Dice) -> (String, [Field; 6]) {
    let ranges = [(0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (0, 7)];
    if dice.chance(10) {
        let (name, meaning) = dice.pick(&[
            ("@hourly", "00****"),
            ("@daily", "000***"),
            ("@weekly", "000**0"),
            ("@monthly", "0001**"),
            ("@yearly", "00011*"),
        ]);
        let field = |at: usize| match meaning[at..=at].parse() {
            Ok(number) => (String::new(), [number].into()),
            Err(_) => draw_field(dice, ranges[at], &[], 100),
        };
        return (name.into(), std::array::from_fn(field));
    }
    // Half allow every date, so that a change of the clocks decides.
    let dates = dice.pick(&[100, 35]);
    let (words, percents) = ([&[][..], &[], &[], &[], MONTHS, WEEKDAYS], [5, 10, 25, dates, dates, dates]);
    let mut fields: [Field; 6] =
        std::array::from_fn(|at| draw_field(dice, ranges[at], words[at], percents[at]));
    if dice.chance(60) {
        fields[0] = (String::new(), [0].into());
    }
    (Vec::from_iter(fields.iter().map(|(text, _)| text.as_str())).join(" "), fields)
}

/// A start, and a zone whose clocks go forward or back by an hour close to it, at the start or the end of a local day.
fn draw_start(dice: &Dice) -> (i64, Offsets) {
    // The second is at the start of 2100, which is no leap year.
    let day = dice.pick(&[20_840, 20_840, 20_840, 47_482]) + dice.roll(..=dice.pick(&[60, 800])) as i64;
    let (first_s, step_s) = (dice.pick(&[0, 3600, -18_000, 19_800]), dice.pick(&[3600, -3600]));
    let change = day * DAY_S + dice.pick(&[0, 1, -1]) * 3600 - first_s;
    let near_s = dice.pick(&[-3600, -1, 0, 0, 1, 3600, dice.roll(..4 * 3600) as i64 - 2 * 3600]);
    let changes = vec![(change, first_s + step_s), (change + 30 * DAY_S, first_s)];
    ((change + near_s) * 1000 + dice.pick(&[0, 0, 0, 1, 999]), Offsets { first_s, changes })
}

/// Each day from the year of `day` or the one before on, as its number, its month, its date and whether it ends a month.
fn calendar(day: i64) -> impl Iterator<Item = (i64, i64, i64, bool)> {
    let (first_year, first_day) = if day < 47_117 { (2027, 20_819) } else { (2099, 47_117) };
    let dates = (first_year..first_year + 45).flat_map(|year| {
        let february = if year % 4 == 0 && year != 2100 { 29 } else { 28 };
        let months = (1..).zip([31, february, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]);
        months.flat_map(|(month, days)| (1..=days).map(move |date| (month, date, date == days)))
    });
    (first_day..).zip(dates).map(|(day, (month, date, is_last))| (day, month, date, is_last))
}

/// `None` if the date never comes.
fn first_time(
    fields: &[Field; 6],
    Offsets { first_s, changes }: &Offsets,
    start_ms: i64,
) -> Option<Timestamp> {
    let [(_, seconds), (_, minutes), (_, hours), (dates_text, dates), (_, months), (weekdays_text, weekdays)] =
        fields;
    let earliest = start_ms / 1000 + first_s - 3600;
    let allows = |&(day, month, date, is_last): &(i64, i64, i64, bool)| {
        let by_date = dates.contains(&date) || is_last && dates.contains(&0);
        let by_weekday = weekdays.iter().any(|weekday| weekday % 7 == (day + 4) % 7);
        let needs_both = dates_text.starts_with('*') || weekdays_text.starts_with('*');
        months.contains(&month) && if needs_both { by_date && by_weekday } else { by_date || by_weekday }
    };
    let days = calendar(earliest / DAY_S).skip_while(|(day, ..)| *day < earliest / DAY_S).filter(allows);
    let locals = days
        .flat_map(|(day, ..)| hours.iter().map(move |hour| day * DAY_S + hour * 3600))
        .filter(|hour| hour + 3600 > earliest)
        .flat_map(|hour| minutes.iter().map(move |minute| hour + minute * 60))
        .flat_map(|minute| seconds.iter().map(move |second| minute + second));
    let offset_at =
        |time| changes.iter().rfind(|(change, _)| *change <= time).map_or(*first_s, |last| last.1);
    let mut best = None;
    for local in locals {
        if best.is_some_and(|best| local - first_s - 3600 > best) {
            break;
        }
        let offsets = [first_s + 3600, *first_s, first_s - 3600].into_iter();
        let mut passes =
            offsets.filter(|offset| offset_at(local - offset) == *offset).map(|offset| local - offset);
        let is_in_time = |time: &i64| time * 1000 >= start_ms;
        let nearest_change =
            || changes.iter().map(|(change, _)| *change).min_by_key(|change| change.abs_diff(local));
        let time = match hours.len() {
            24 => passes.find(is_in_time),
            _ => passes.next().or_else(nearest_change).filter(is_in_time),
        };
        best = best.into_iter().chain(time).min();
    }
    best.map(|time| Timestamp(time * 1000))
}
