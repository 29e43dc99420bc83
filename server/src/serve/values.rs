//! The kinds of value that flags take.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::Unit;

use quorlog_core::logs::check_name;

pub(super) const KIB: usize = bytesize::KIB as usize;
pub(super) const MIB: usize = bytesize::MIB as usize;
pub(super) const GIB: usize = bytesize::GIB as usize;

/// A number of bytes, written as `4096`, `64MiB` or `1GB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size(pub usize);

/// Exact, where `ByteSize` rounds: clap reads a flag's default back from this text.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bytes, units) = (self.0 as u64, [Unit::GibiByte, Unit::MebiByte, Unit::KibiByte]);
        match units.into_iter().find(|unit| bytes > 0 && bytes.is_multiple_of(unit.bytes())) {
            Some(unit) => write!(f, "{}{}", bytes / unit.bytes(), unit.symbol()),
            None => write!(f, "{bytes}"),
        }
    }
}

/// Reads a size within `range`. The number is whole: `ByteSize` would read `1.000` as one byte, and a
/// retention policy would then delete the log's events.
pub(crate) fn size(range: RangeInclusive<usize>) -> impl Fn(&str) -> Result<Size, String> + Clone {
    move |text| {
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = match unit.trim() {
            "" => Ok(Unit::Byte),
            // A letter alone is binary: 64M is 64MiB.
            unit => format!("{unit}iB").parse::<Unit>().or_else(|_| unit.parse()),
        };
        let (Ok(count), Ok(unit)) = (digits.parse::<u64>(), unit) else {
            return Err("a size is a whole number, with KiB, MiB or GiB if you like, such as 64MiB".into());
        };
        let bytes = count.checked_mul(unit.bytes()).and_then(|bytes| usize::try_from(bytes).ok());
        bytes
            .filter(|bytes| range.contains(bytes))
            .map(Size)
            .ok_or_else(|| format!("it must be from {} to {}", Size(*range.start()), Size(*range.end())))
    }
}

/// Reads a count within `range`.
pub(super) fn count(range: RangeInclusive<u32>) -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(i64::from(*range.start())..=i64::from(*range.end()))
}

/// Reads a time such as `7d` or `90s`. jiff is no use here: it refuses `1.5d`, and gives `1y` no length.
pub(crate) fn duration(text: &str) -> Result<humantime::Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if duration < Duration::from_millis(1) {
        return Err("it must be at least 1ms".into());
    }
    Ok(duration.into())
}

/// Reads a `HOST:PORT`.
pub(super) fn address(text: &str) -> Result<String, String> {
    let is_host = |host: &str| {
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]%".contains(c))
    };
    match text.trim().rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok() => Ok(text.trim().to_owned()),
        _ => Err("an address is HOST:PORT, such as 127.0.0.1:8124".into()),
    }
}

/// Reads a node's name.
pub(super) fn name(text: &str) -> Result<String, String> {
    check_name("node", text).map_err(|refusal| refusal.message)?;
    if text.contains([',', '=']) {
        return Err("a node name has no comma and no equals sign".into());
    }
    Ok(text.to_owned())
}

/// Reads a `NAME=HOST:PORT`.
pub(super) fn peer(text: &str) -> Result<(String, String), String> {
    let (node, at) = text.split_once('=').ok_or("a peer is NAME=HOST:PORT, such as n1=10.0.0.1:8224")?;
    Ok((name(node.trim())?, address(at)?))
}

/// An origin, as a browser sends it.
pub(super) fn origin(text: &str) -> Result<String, &'static str> {
    let origin = text.trim().trim_end_matches('/').to_ascii_lowercase();
    let is_host = |host: &str| {
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c))
    };
    match origin.split_once("://") {
        Some(("http", host)) if is_host(host) => Ok(origin.strip_suffix(":80").unwrap_or(&origin).into()),
        Some(("https", host)) if is_host(host) => Ok(origin.strip_suffix(":443").unwrap_or(&origin).into()),
        _ => Err("expected a scheme and a host with no path or wildcard, such as https://shop.example"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_letter_alone_is_binary_and_with_b_decimal() {
        let read = |text: String| size(1..=usize::MAX)(&text).map(|size| size.0);
        for (power, letter) in (1..).zip(["k", "M", "g", "T"]) {
            assert_eq!(read(format!("3{letter}")), Ok(3 * 1024_usize.pow(power)));
            assert_eq!(read(format!("3 {letter}iB")), Ok(3 * 1024_usize.pow(power)));
            assert_eq!(read(format!("3{letter}b")), Ok(3 * 1000_usize.pow(power)));
        }
        assert_eq!(read("3B".into()), Ok(3));
        assert!(read("1.000".into()).is_err() && read("99999999999999999GiB".into()).is_err());
        assert_eq!(Size(4092 * KIB).to_string(), "4092KiB");
    }

    #[test]
    fn a_duration_has_a_fixed_length_in_every_unit() {
        for (text, seconds) in
            [("2days", 172_800), ("1.5d", 129_600), ("30s 1m", 90), ("1M", 2_630_016), ("1y", 31_557_600)]
        {
            assert_eq!(duration(text).map(|time| time.as_secs()), Ok(seconds), "{text}");
        }
    }

    #[test]
    fn sizes_are_read_with_their_units_and_nonsense_is_refused() {
        let read = size(1..=GIB);
        for (text, bytes) in [("4096", 4096), ("64MiB", 64 * MIB), ("2 kib", 2048), ("1GB", 1_000_000_000)] {
            assert_eq!(read(text), Ok(Size(bytes)));
            assert_eq!(read(&Size(bytes).to_string()), Ok(Size(bytes)));
        }
        for text in ["", "0", "-1", "MiB", "1.5GiB", "2GiB", "7 apples", "99999999999999999GiB"] {
            assert!(read(text).is_err(), "{text:?}");
        }
    }
}
