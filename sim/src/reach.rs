//! Which RPCs the servers of a run were asked for, and how each call ended.

use std::collections::BTreeMap;
use std::fmt;

/// gRPC's codes for an outcome that is unknown: `UNKNOWN` and `DEADLINE_EXCEEDED`.
const IN_DOUBT: [i64; 2] = [2, 4];

/// RPCs that are described, and always answer that they are not implemented.
#[cfg(not(madsim))]
const UNSERVED: [&str; 1] = ["io.axoniq.axonserver.grpc.event.EventStore/QueryEvents"];

/// For each RPC, how often it succeeded, was refused and ended unknown.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Calls(BTreeMap<String, [u64; 3]>);

impl Calls {
    /// Counts a call that ended with `code`, or was cut off. A stream has succeeded once it has responded.
    pub(crate) fn note(&mut self, method: &str, code: Option<i64>, has_responded: bool) {
        // Peers' calls are not clients', and say nothing of reach.
        if method.starts_with("/quorlog.peer.") || !method.contains('.') {
            return;
        }
        let column = match code {
            _ if has_responded => 0,
            Some(0) => 0,
            Some(code) if !IN_DOUBT.contains(&code) => 1,
            _ => 2,
        };
        self.0.entry(method.trim_start_matches('/').to_owned()).or_default()[column] += 1;
    }

    pub(crate) fn add(&mut self, other: &Self) {
        for (method, counts) in &other.0 {
            self.0
                .entry(method.clone())
                .or_default()
                .iter_mut()
                .zip(counts)
                .for_each(|(sum, count)| *sum += count);
        }
    }

    /// The RPCs of the client port that have never succeeded.
    #[cfg(not(madsim))]
    pub fn never_served(&self) -> Vec<String> {
        let all: prost_types::FileDescriptorSet =
            prost::Message::decode(quorlog_proto::DESCRIPTORS).expect("the build made them");
        let mut methods = Vec::new();
        for file in all.file.iter().filter(|file| !file.package().starts_with("quorlog.peer.")) {
            for service in &file.service {
                methods.extend(
                    service
                        .method
                        .iter()
                        .map(|method| format!("{}.{}/{}", file.package(), service.name(), method.name())),
                );
            }
        }
        methods.retain(|method| !UNSERVED.contains(&method.as_str()));
        methods.retain(|method| self.0.get(method).is_none_or(|[succeeded, ..]| *succeeded == 0));
        methods
    }
}

/// A table, on lines of its own.
impl fmt::Display for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.is_empty() {
            write!(f, "\nsucceeded   refused   unknown  RPC")?;
        }
        self.0.iter().try_for_each(|(method, [succeeded, refused, unknown])| {
            write!(f, "\n{succeeded:>9} {refused:>9} {unknown:>9}  {method}")
        })
    }
}

#[cfg(all(test, not(madsim)))]
mod tests {
    use super::*;

    #[test]
    fn an_rpc_that_was_only_refused_or_cut_off_has_never_been_served() {
        let (mut calls, method) = (Calls::default(), "quorlog.v1.Logs/GetLog".to_owned());
        calls.note(&method, Some(5), false);
        calls.note(&method, None, false);
        assert!(calls.never_served().contains(&method));
        calls.note(&method, Some(0), true);
        assert!(
            !calls.never_served().contains(&method) && calls.to_string().contains("1         1         1")
        );
    }
}
