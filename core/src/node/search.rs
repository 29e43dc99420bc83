//! How a node with no cluster gets one.
//!
//! It says hello to every address it was given. Any member answers with the founding record, which the
//! node adopts. A cluster is founded only by the first name in the list, and only when every listed node
//! has just told that very id that it is blank. So a wiped node cannot found a second cluster. Its version is
//! the newest in which all of them have answered.

use std::collections::BTreeMap;

use super::identity::{Affiliation, Identity};
use super::message::Body;
use super::outbox::{Outbox, Sender};
use super::{Bootstrap, Config};
use crate::codec::Version;
use crate::machine::state::membership::{Founding, Peer};
use crate::model::{ClusterId, NodeId, Now, Uptime};

const HELLOS_PER_RETRY: u64 = 4;
const RETRIES_UNTIL_STALE: u64 = 4;

#[derive(Default)]
pub(super) struct Search {
    /// The nodes that have said that they are blank, by name.
    blank: BTreeMap<String, BlankNode>,
    next_hello: Uptime,
    /// Why the cluster that has answered is not the one that the operator listed.
    pub objection: Option<String>,
}

struct BlankNode {
    id: NodeId,
    first_heard: Uptime,
    heard: Uptime,
    /// The newest format in which it has answered.
    version: Version,
}

/// Answers a hello.
pub(super) fn answer(identity: &Identity, config: &Config, sender: &Sender, outbox: &mut Outbox) {
    match (&identity.affiliation, &config.bootstrap) {
        (Affiliation::Member(founding), _) => outbox.reply(sender, Body::Welcome(founding.clone())),
        (Affiliation::Blank, Bootstrap::Peers(_)) => {
            outbox.answer_probe(sender, Body::Blank { name: config.name.clone() })
        }
        _ => {}
    }
}

impl Search {
    /// Whether to join the cluster that `sender` has answered for. A founder of a cluster in which none of the listed
    /// names was a founder is at that address by mistake.
    pub fn accepts(&mut self, founding: &Founding, sender: &Sender, config: &Config) -> bool {
        let Bootstrap::Peers(listed) = &config.bootstrap else { return true };
        let is_listed = |peer: &Peer| listed.iter().any(|(name, _)| *name == peer.name);
        let founder = founding.voters.iter().find(|peer| peer.id == sender.id);
        let Some(founder) = founder.filter(|_| !founding.voters.iter().any(is_listed)) else { return true };
        self.objection.get_or_insert_with(|| {
            format!(
                "the peer at {:?} is {:?} of cluster {}, and --peers has no such name; correct --peers, or add this node to \
                 that cluster with --join",
                sender.address, founder.name, founding.cluster
            )
        });
        false
    }

    pub fn note_blank(&mut self, name: String, sender: &Sender, now: Now) {
        let known = self.blank.get(&name).filter(|known| known.id == sender.id);
        let (first_heard, version) = known.map_or((now.uptime, sender.version), |known| {
            (known.first_heard, known.version.max(sender.version))
        });
        self.blank.insert(name, BlankNode { id: sender.id, first_heard, heard: now.uptime, version });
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
                outbox.probe(&address, &Body::Hello);
            }
        }
        self.blank
            .retain(|_, node| now.ms_since(node.heard) < RETRIES_UNTIL_STALE * config.timing.retry_ms());
        self.blank.insert(
            config.name.clone(),
            BlankNode { id: identity.id, first_heard: now, heard: now, version: config.version },
        );

        let alone = [(config.name.clone(), config.peer_address.clone())];
        let listed = match &config.bootstrap {
            _ if identity.affiliation != Affiliation::Blank => return None,
            Bootstrap::Alone => &alone[..],
            Bootstrap::Peers(peers) if peers.iter().all(|(name, _)| config.name <= *name) => peers,
            Bootstrap::Peers(_) | Bootstrap::Join(_) => return None,
        };
        let voters = listed
            .iter()
            .map(|(name, address)| {
                Some(Peer { id: self.blank.get(name)?.id, name: name.clone(), address: address.clone() })
            })
            .collect::<Option<_>>()?;
        // Answers in the newest format may be lost or overtaken, so a node counts as older only after many probes.
        let patience_ms = RETRIES_UNTIL_STALE * config.timing.retry_ms();
        let is_unsure = |node: &BlankNode| {
            node.version < config.version && node.heard.ms_since(node.first_heard) < patience_ms
        };
        if listed.iter().any(|(name, _)| is_unsure(&self.blank[name])) {
            return None;
        }
        let version = listed.iter().map(|(name, _)| self.blank[name].version).min()?;
        Some(Founding { cluster: ClusterId(rng.u64(1..)), voters, version })
    }
}
