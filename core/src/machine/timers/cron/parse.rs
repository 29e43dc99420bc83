//! Cron expressions. Only the node that takes a request reads one, so a release may widen the syntax.

use super::{LONGEST_WAIT_S, Pattern};
use crate::failure::{Reason, Refusal};

const EXPRESSION_BYTES: usize = 512;

struct Field {
    name: &'static str,
    first: u64,
    last: u64,
    /// Of the numbers from `first` on.
    words: &'static [&'static str],
}

const SECOND: Field = Field { name: "second", first: 0, last: 59, words: &[] };
const MINUTE: Field = Field { name: "minute", ..SECOND };
const HOUR: Field = Field { name: "hour", last: 23, ..SECOND };
const DAY: Field = Field { name: "day of the month", first: 1, last: 31, words: &[] };
const MONTH: Field = Field {
    name: "month",
    first: 1,
    last: 12,
    words: &["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"],
};
/// Sunday is both 0 and 7.
const WEEKDAY: Field = Field {
    name: "day of the week",
    first: 0,
    last: 7,
    words: &["sun", "mon", "tue", "wed", "thu", "fri", "sat"],
};

impl Pattern {
    pub fn parse(expression: &str) -> Result<Self, Refusal> {
        if expression.len() > EXPRESSION_BYTES {
            return Reason::LimitExceeded
                .refuse(format!("a cron expression may have at most {EXPRESSION_BYTES} bytes"));
        }
        read(&expression.to_ascii_lowercase())
            .map_err(|flaw| Reason::Invalid.refusal(format!("the cron expression {expression:?} {flaw}")))
    }
}

fn read(expression: &str) -> Result<Pattern, String> {
    let expression = match expression.trim() {
        "@hourly" => "0 * * * *",
        "@daily" => "0 0 * * *",
        "@weekly" => "0 0 * * 0",
        "@monthly" => "0 0 1 * *",
        "@yearly" => "0 0 1 1 *",
        other => other,
    };
    let mut fields: Vec<_> = expression.split_whitespace().collect();
    if fields.len() == 5 {
        fields.insert(0, "0");
    }
    let [seconds, minutes, hours, days, months, weekdays] = fields[..] else {
        return Err("needs five fields: minute, hour, day of the month, month and day of the week".into());
    };
    let weekday_set = WEEKDAY.set(weekdays)?;
    let pattern = Pattern {
        seconds: SECOND.set(seconds)?,
        minutes: MINUTE.set(minutes)?,
        hours: HOUR.set(hours)?,
        days: DAY.set(days)?,
        months: MONTH.set(months)?,
        weekdays: (weekday_set | weekday_set >> 7) & 0x7f,
        either_day: !days.starts_with('*') && !weekdays.starts_with('*'),
    };
    pattern.first_in(0, LONGEST_WAIT_S).map(|_| pattern).ok_or_else(|| "names a date that never comes".into())
}

impl Field {
    fn set(&self, list: &str) -> Result<u64, String> {
        list.split(',').try_fold(0, |set, item| {
            let Self { name, first, last, .. } = self;
            self.item(item).map(|more| set | more).ok_or_else(|| {
                format!(
                    "has {item:?} as its {name}; give *, N, N-M, */STEP or N-M/STEP, from {first} to {last}, with N at most M"
                )
            })
        })
    }

    fn item(&self, item: &str) -> Option<u64> {
        if item == "l" && self.name == DAY.name {
            return Some(1);
        }
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => {
                (range, Some(step.parse().ok().filter(|step| (1..=self.last).contains(step))?))
            }
            None => (item, None),
        };
        let (from, to) = match range.split_once('-') {
            Some((from, "sun")) if self.name == WEEKDAY.name && self.number(from)? > 0 => {
                (self.number(from)?, 7)
            }
            Some((from, to)) => (self.number(from)?, self.number(to)?),
            None if range == "*" => (self.first, self.last),
            None => (self.number(range)?, if step.is_some() { self.last } else { self.number(range)? }),
        };
        (from <= to).then(|| (from..=to).step_by(step.unwrap_or(1) as usize).map(|number| 1 << number).sum())
    }

    fn number(&self, text: &str) -> Option<u64> {
        let named = (self.first..).zip(self.words).find(|(_, word)| **word == text).map(|(number, _)| number);
        named.or(text.parse().ok()).filter(|number| (self.first..=self.last).contains(number))
    }
}
