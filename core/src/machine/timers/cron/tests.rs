//! These times are part of the format.

use super::*;

/// Seconds since 1970 of `YYYY-MM-DD HH:MM[:SS]` in UTC, by counting days.
fn time(text: &str) -> i64 {
    let mut numbers = text.split(['-', ' ', ':']).map(|number| number.parse::<i64>().unwrap());
    let [year, month, date, hour, minute, second] = [(); 6].map(|()| numbers.next().unwrap_or(0));
    let years: i64 = (1970..year).map(|year| 337 + days_in(year, 2)).sum();
    let months: i64 = (1..month).map(|month| days_in(year, month)).sum();
    (years + months + date - 1) * DAY_S + hour * 3600 + minute * 60 + second
}

fn days_in(year: i64, month: i64) -> i64 {
    match month {
        2 => 28 + i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

fn berlin() -> Offsets {
    Offsets {
        first_s: 3600,
        changes: vec![(time("2030-03-31 01:00"), 7200), (time("2030-10-27 01:00"), 3600)],
    }
}

#[track_caller]
fn assert_times(expression: &str, offsets: Offsets, from: &str, expected: &[&str]) {
    let calendar = Calendar { pattern: Pattern::parse(expression).unwrap(), offsets };
    let mut from = Timestamp(time(from) * 1000);
    for expected in expected {
        let found = calendar.first_from(from).unwrap();
        assert_eq!(found.0, time(expected) * 1000, "{expression} misses {expected}");
        from = found.after_ms(1);
    }
}

#[test]
fn every_day_of_eight_centuries_has_its_date() {
    let mut day = 0..;
    for (year, month) in (1970..2800).flat_map(|year| (1..=12).map(move |month| (year, month))) {
        for date in 1..=days_in(year, month) {
            assert_eq!(month_and_date(day.next().unwrap()), (month, date), "{year}");
        }
    }
}

#[test]
fn each_form_of_field_gives_its_times() {
    for (expression, expected) in [
        ("* * * * *", ["2030-01-01 00:00", "2030-01-01 00:01", "2030-01-01 00:02"]),
        ("*/25 * * * * *", ["2030-01-01 00:00:00", "2030-01-01 00:00:25", "2030-01-01 00:00:50"]),
        ("10/30 9-17/8 * * *", ["2030-01-01 09:10", "2030-01-01 09:40", "2030-01-01 17:10"]),
        ("0 0 * * SAT-Sun", ["2030-01-05 00:00", "2030-01-06 00:00", "2030-01-12 00:00"]),
        ("0 0 * * 7", ["2030-01-06 00:00", "2030-01-13 00:00", "2030-01-20 00:00"]),
        ("0 0 2,9 * fri", ["2030-01-02 00:00", "2030-01-04 00:00", "2030-01-09 00:00"]),
        ("0 0 */2 * fri", ["2030-01-11 00:00", "2030-01-25 00:00", "2030-02-01 00:00"]),
        ("59 23 L feb,apr *", ["2030-02-28 23:59", "2030-04-30 23:59", "2031-02-28 23:59"]),
        ("0 0 29 2 *", ["2032-02-29 00:00", "2036-02-29 00:00", "2040-02-29 00:00"]),
        (" @monthly ", ["2030-01-01 00:00", "2030-02-01 00:00", "2030-03-01 00:00"]),
    ] {
        assert_times(expression, Offsets::default(), "2030-01-01", &expected);
    }
    assert_times("0 0 29 2 */7", Offsets::default(), "2089-01-01", &["2128-02-29 00:00"]);
}

#[test]
fn a_time_of_day_comes_once_on_the_days_when_clocks_change() {
    let spring = ["2030-03-30 01:30", "2030-03-31 01:00", "2030-04-01 00:30"];
    assert_times("30 2 * * *", berlin(), "2030-03-30", &spring);
    assert_times("0,30 2,3 * * *", berlin(), "2030-03-31", &["2030-03-31 01:00", "2030-03-31 01:30"]);
    let autumn = ["2030-10-26 00:30", "2030-10-27 00:30", "2030-10-28 01:30"];
    assert_times("30 2 * * *", berlin(), "2030-10-26", &autumn);
    assert_times("30 2 * * *", berlin(), "2030-10-27 01:10", &["2030-10-28 01:30"]);
    assert_times("@yearly", berlin(), "2030-01-01", &["2030-12-31 23:00", "2031-12-31 23:00"]);
}

#[test]
fn an_hourly_time_keeps_its_pace_when_clocks_change() {
    let spring = ["2030-03-31 00:30", "2030-03-31 01:30", "2030-03-31 02:30"];
    assert_times("30 * * * *", berlin(), "2030-03-31", &spring);
    let autumn = ["2030-10-27 00:30", "2030-10-27 01:30", "2030-10-27 02:30"];
    assert_times("30 * * * *", berlin(), "2030-10-27", &autumn);
}

#[test]
fn the_ends_of_time_overflow_nothing() {
    let calendar = Calendar { pattern: Pattern::parse("@daily").unwrap(), offsets: berlin() };
    assert_eq!(calendar.first_from(Timestamp(i64::MAX)), None);
    assert!(calendar.first_from(Timestamp(i64::MIN)).is_some());
}

#[test]
fn a_bad_expression_is_refused_by_its_field() {
    for (expression, words) in [
        ("", "five fields"),
        ("* * * * * * *", "five fields"),
        ("60 * * * *", "\"60\" as its minute"),
        ("*/0 * * * *", "as its minute"),
        ("*/90 * * * *", "as its minute"),
        ("0 17-9 * * *", "as its hour"),
        ("0 0 0 * *", "day of the month"),
        ("0 0 1, * *", "day of the month"),
        ("0 0 * l *", "as its month"),
        ("0 0 * * ?", "day of the week"),
        ("0 0 30 2 *", "never comes"),
    ] {
        let refusal = Pattern::parse(expression).unwrap_err();
        assert!(refusal.message.contains(words), "{refusal}");
    }
}
