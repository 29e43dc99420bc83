//! The checker of the buses. It judges what callers and handlers have seen.

use std::collections::BTreeMap;

use crate::workload::{Checked, broken};

/// What a caller has learned of its command.
#[derive(Clone, Debug, PartialEq)]
pub enum Heard {
    /// This handler answered the command with this id.
    Reply {
        id: String,
        handler: String,
    },
    /// The server says that no handler had it.
    NotDelivered,
    Unknown,
}

#[derive(Default)]
pub struct Ledger {
    /// The handlers that were given each command.
    deliveries: BTreeMap<String, Vec<String>>,
    answers: BTreeMap<String, Heard>,
    /// The commands that came to a handler after the ack of its unsubscription.
    pub misdelivered: Vec<String>,
}

impl Ledger {
    pub fn deliver(&mut self, id: &str, handler: &str) {
        self.deliveries.entry(id.to_owned()).or_default().push(handler.to_owned());
    }

    pub fn answer(&mut self, id: String, heard: Heard) {
        self.answers.insert(id, heard);
    }

    /// A command is delivered at most once, and its one answer is true of it.
    pub fn check(&self) -> Checked {
        if let Some(id) = self.misdelivered.first() {
            return broken("a handler that has left gets no more", format!("one was given {id:?}"));
        }
        for (id, heard) in &self.answers {
            let handlers = self.deliveries.get(id).map_or(&[][..], Vec::as_slice);
            if handlers.len() > 1 {
                return broken("a command is delivered at most once", format!("{handlers:?} all had {id:?}"));
            }
            let is_true = match heard {
                Heard::Reply { id: answered, handler } => answered == id && handlers.first() == Some(handler),
                Heard::NotDelivered => handlers.is_empty(),
                Heard::Unknown => true,
            };
            if !is_true {
                return broken(
                    "a command is answered once",
                    format!("{id:?} went to {handlers:?}, and got {heard:?}"),
                );
            }
        }
        Ok(self.answers.len())
    }
}

/// Takes each command's routing key and its handler, from a time in which the handlers did not change.
pub fn check_keys(routed: &[(u64, String)]) -> Checked {
    let mut owners = BTreeMap::new();
    for (key, handler) in routed {
        let owner = *owners.entry(key).or_insert(handler);
        if owner != handler {
            return broken(
                "a routing key stays with its handler",
                format!("{key} went to {owner} and to {handler}"),
            );
        }
    }
    Ok(routed.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_delivery_a_false_answer_and_a_key_that_moves_are_rejected() {
        let reply = |id: &str, handler: &str| Heard::Reply { id: id.into(), handler: handler.into() };
        for (handlers, heard, passes) in [
            (&["a"][..], reply("1", "a"), true),
            (&["a"], Heard::Unknown, true),
            (&[], Heard::NotDelivered, true),
            (&["a", "b"], Heard::Unknown, false),
            (&["a"], Heard::NotDelivered, false),
            (&["a"], reply("2", "a"), false),
            (&["a"], reply("1", "b"), false),
        ] {
            let mut ledger = Ledger::default();
            handlers.iter().for_each(|handler| ledger.deliver("1", handler));
            ledger.answer("1".into(), heard);
            assert_eq!(ledger.check().is_ok(), passes, "{handlers:?}");
        }
        assert!(check_keys(&[(1, "a".into()), (2, "b".into()), (1, "a".into())]).is_ok());
        assert!(check_keys(&[(1, "a".into()), (1, "b".into())]).is_err());
    }
}
