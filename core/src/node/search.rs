//! How a node with no cluster gets one.
//!
//! It says hello to every address it was given. Any member answers with the founding record, which the
//! node adopts. A cluster is founded only by the first name in the list, and only when every listed node
//! has just told that very id that it is blank. So a wiped node cannot found a second cluster.

use std::collections::BTreeMap;

use super::identity::{Identity, Standing};
use super::message::Body;
use super::outbox::{Outbox, Sender};
use super::{Bootstrap, Config};
use crate::machine::membership::{Founding, Peer, SUPPORTED_VERSION};
use crate::model::{ClusterId, NodeId, Now, Uptime};

const HELLOS_PER_RETRY: u64 = 4;
const RETRIES_UNTIL_STALE: u64 = 4;

#[derive(Default)]
pub(super) struct Search {
    /// The nodes that have said that they are blank, by name, and when.
    blank: BTreeMap<String, (NodeId, Uptime)>,
    next_hello: Uptime,
}

/// Answers a hello.
pub(super) fn answer(identity: &Identity, config: &Config, sender: &Sender, outbox: &mut Outbox) {
    match (&identity.standing, &config.bootstrap) {
        (Standing::Member(founding), _) => outbox.reply(sender, Body::Welcome(founding.clone())),
        (Standing::Blank, Bootstrap::Peers(_)) => {
            outbox.reply(sender, Body::Blank { name: config.name.clone() })
        }
        _ => {}
    }
}

impl Search {
    pub fn note_blank(&mut self, name: String, sender: &Sender, now: Now) {
        self.blank.insert(name, (sender.id, now.uptime));
    }

    /// Says hello now and then, and returns a founding record when it is this node's turn to make one.
    pub fn tick(
        &mut self,
        identity: &Identity,
        config: &Config,
        rng: &mut fastrand::Rng,
        outbox: &mut Outbox,
    ) -> Option<Founding> {
        let now = outbox.now.uptime;
        if now >= self.next_hello {
            self.next_hello = now.after_ms(config.timing.retry_ms() / HELLOS_PER_RETRY);
            for address in outbox.contacts() {
                outbox.send_to_address(address, Body::Hello);
            }
        }
        self.blank
            .retain(|_, (_, heard)| now.ms_since(*heard) < RETRIES_UNTIL_STALE * config.timing.retry_ms());
        self.blank.insert(config.name.clone(), (identity.id, now));

        let alone = [(config.name.clone(), config.peer_address.clone())];
        let listed = match &config.bootstrap {
            _ if identity.standing != Standing::Blank => return None,
            Bootstrap::Alone => &alone[..],
            Bootstrap::Peers(peers) if peers.iter().all(|(name, _)| config.name <= *name) => peers,
            Bootstrap::Peers(_) | Bootstrap::Join(_) => return None,
        };
        let voters = listed
            .iter()
            .map(|(name, address)| {
                Some(Peer { id: self.blank.get(name)?.0, name: name.clone(), address: address.clone() })
            })
            .collect::<Option<_>>()?;
        Some(Founding { cluster: ClusterId(rng.u64(1..)), voters, version: SUPPORTED_VERSION })
    }
}
