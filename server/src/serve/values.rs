//! The kinds of value that flags take.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use quorlog_core::machine::logs::check_name;

pub(super) const KIB: usize = 1 << 10;
pub(super) const MIB: usize = 1 << 20;
pub(super) const GIB: usize = 1 << 30;

/// A number of bytes, written as `4096`, `64MiB` or `1GB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Size(pub usize);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")];
        let (bytes, unit) = units
            .into_iter()
            .find(|(bytes, _)| self.0 > 0 && self.0.is_multiple_of(*bytes))
            .unwrap_or((1, ""));
        write!(f, "{}{unit}", self.0 / bytes)
    }
}

/// Reads a size within `range`.
pub(crate) fn size(range: RangeInclusive<usize>) -> impl Fn(&str) -> Result<Size, String> + Clone {
    move |text| {
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit_bytes = match unit.trim().to_ascii_lowercase().as_str() {
            "" | "b" => Some(1),
            "k" | "kib" => Some(KIB),
            "m" | "mib" => Some(MIB),
            "g" | "gib" => Some(GIB),
            "t" | "tib" => Some(1024 * GIB),
            "kb" => Some(1000),
            "mb" => Some(1_000_000),
            "gb" => Some(1_000_000_000),
            "tb" => Some(1_000_000_000_000),
            _ => None,
        };
        let (Ok(count), Some(unit_bytes)) = (digits.parse::<usize>(), unit_bytes) else {
            return Err("a size is a whole number, with KiB, MiB or GiB if you like, such as 64MiB".into());
        };
        let bytes = count.checked_mul(unit_bytes).filter(|bytes| range.contains(bytes));
        bytes
            .map(Size)
            .ok_or_else(|| format!("it must be from {} to {}", Size(*range.start()), Size(*range.end())))
    }
}

/// Reads a count within `range`.
pub(super) fn count(range: RangeInclusive<u32>) -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(i64::from(*range.start())..=i64::from(*range.end()))
}

/// Reads a time such as `7d` or `90s`.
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

#[cfg(test)]
mod tests {
    use super::*;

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
