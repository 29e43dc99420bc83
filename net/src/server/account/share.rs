//! A number of bytes that is lent out, so that small loans never wait for large ones or for stalled clients.
//!
//! Loans fall into four classes by size, each with a queue of its own. Three quarters of a share are open to all,
//! and the two smallest classes each have an eighth to themselves. A class with nothing out can always have one
//! loan, whatever its size: so a legal request is served however small the share is.
//!
//! While anyone waits, a call whose client has stopped reading or sending is evicted, and gives back all it holds.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::{KIB, MIB, Owner};

/// The largest loan of each class but the last.
const CLASS_BYTES: [usize; 3] = [128 * KIB, MIB, 10 * MIB];
const CLASSES: usize = CLASS_BYTES.len() + 1;
const RESERVED_CLASSES: usize = 2;

/// How long a client may be stalled while others wait for its room.
const PATIENCE: Duration = Duration::from_secs(2);
/// The same while only its own connection's calls wait.
const OWN_PATIENCE: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

pub(crate) struct Share {
    pub bytes: usize,
    pub evictions: Counter,
    /// Whether one connection may hold only a part.
    is_divided: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    lent: [usize; CLASSES],
    owned_bytes: usize,
    waiting: [VecDeque<Waiter>; CLASSES],
    /// What each call holds, by its number.
    holders: BTreeMap<u64, (Owner, [usize; CLASSES])>,
    /// After an eviction the queue is probably full of stalled calls too. Until it is empty, it is served from
    /// both ends in turn, so that a newcomer need not wait for each of them to be found out.
    newest_is_next: [Option<bool>; CLASSES],
    checked: Option<Instant>,
}

struct Waiter {
    owner: Option<Owner>,
    bytes: usize,
    reply: oneshot::Sender<Room>,
}

/// Bytes that have been lent. Dropping it gives them back. The default is no bytes.
#[derive(Default)]
pub struct Room(Option<Loan>);

struct Loan {
    share: Arc<Share>,
    owner: Option<Owner>,
    bytes: usize,
}

fn class_of(bytes: usize) -> usize {
    CLASS_BYTES.iter().filter(|&&most| bytes > most).count()
}

impl Share {
    pub fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { bytes, evictions: Counter::default(), is_divided: false, state: Mutex::default() })
    }

    /// A share that no one connection can use up. An account has only one such share.
    pub fn among_connections(bytes: usize) -> Arc<Self> {
        Arc::new(Self { bytes, evictions: Counter::default(), is_divided: true, state: Mutex::default() })
    }

    pub fn lent_bytes(&self) -> usize {
        self.state.lock().lent.iter().sum()
    }

    /// What is lent to calls, as against what is reserved for a moment.
    pub fn owned_bytes(&self) -> usize {
        self.state.lock().owned_bytes
    }

    /// What `owner` holds.
    pub fn held_by(&self, owner: &Owner) -> usize {
        self.state.lock().holders.get(&owner.number).map_or(0, |(_, held)| held.iter().sum())
    }

    /// Whether the connection of `owner` holds too much to be lent `bytes` more.
    pub fn has_had_its_part(&self, owner: Option<&Owner>, bytes: usize) -> bool {
        let eighths = if class_of(bytes) == 0 { 5 } else { 3 };
        self.is_divided
            && owner.is_some_and(|owner| owner.connection.borrowed_bytes() > self.bytes / 8 * eighths)
    }

    /// Room for `bytes`, if that needs no wait. A loan with no `owner` is never taken back.
    pub fn try_take(self: &Arc<Self>, owner: Option<&Owner>, bytes: usize) -> Option<Room> {
        let mut state = self.state.lock();
        let is_first =
            owner.is_some_and(|owner| owner.is_gathering) || self.next(&state, class_of(bytes)).is_none();
        (is_first && !self.has_had_its_part(owner, bytes) && self.fits(&state, owner, bytes))
            .then(|| self.lend(&mut state, owner.cloned(), bytes))
    }

    /// Waits for room for `bytes`.
    pub async fn take(self: &Arc<Self>, owner: Option<&Owner>, bytes: usize) -> Room {
        if let Some(room) = self.try_take(owner, bytes) {
            return room;
        }
        let (reply, room) = oneshot::channel();
        let mut wait = Wait { share: self, room, class: Some(class_of(bytes)) };
        self.enqueue(Waiter { owner: owner.cloned(), bytes, reply });
        loop {
            match timeout(CHECK_INTERVAL, &mut wait.room).await {
                Ok(room) => {
                    wait.class = None;
                    return room.expect("a waiter leaves the queue with its room");
                }
                Err(_) => self.evict_for_waiters(),
            }
        }
    }

    /// Counts `bytes` that are in memory already, in place of `reserved`. If that overdraws the share, calls that
    /// wait for their clients are evicted at once, the longest stalled first.
    pub fn force(self: &Arc<Self>, owner: Option<&Owner>, bytes: usize, reserved: Room) -> Room {
        let mut state = self.state.lock();
        let room = self.lend(&mut state, owner.cloned(), bytes);
        let excess = state.lent.iter().sum::<usize>().saturating_sub(self.bytes + reserved.bytes());
        let holders = if excess > 0 && bytes > reserved.bytes() { state.holdings() } else { Vec::new() };
        drop(state);
        drop(reserved);
        self.evict(holders, excess, |_, _| true);
        room
    }

    fn enqueue(self: &Arc<Self>, waiter: Waiter) {
        let mut state = self.state.lock();
        let queue = &mut state.waiting[class_of(waiter.bytes)];
        // Those in the queue may be waiting for what a gathering call holds.
        if waiter.owner.as_ref().is_some_and(|owner| owner.is_gathering) {
            queue.push_front(waiter);
        } else {
            queue.push_back(waiter);
        }
        self.serve(state);
    }

    fn fits(&self, state: &State, owner: Option<&Owner>, bytes: usize) -> bool {
        let class = class_of(bytes);
        let own = owner.filter(|owner| owner.is_gathering).and_then(|owner| state.holders.get(&owner.number));
        let is_alone = state.lent[class] == own.map_or(0, |(_, held)| held[class]);
        let fits_reserve = class < RESERVED_CLASSES && state.lent[class] + bytes <= self.bytes / 8;
        // Smaller loans leave the open part to a larger one that waits, or it might never find enough free.
        let fits_open_part = || {
            state.lent.iter().sum::<usize>() + bytes <= self.bytes / 4 * 3
                && (class + 1..CLASSES).all(|larger| self.next(state, larger).is_none())
        };
        is_alone || fits_reserve || fits_open_part()
    }

    /// The place of the waiter whose turn it is.
    fn next(&self, state: &State, class: usize) -> Option<usize> {
        let may_borrow = |waiter: &Waiter| !self.has_had_its_part(waiter.owner.as_ref(), waiter.bytes);
        let mut queue = state.waiting[class].iter();
        if state.newest_is_next[class] == Some(true) {
            queue.rposition(may_borrow)
        } else {
            queue.position(may_borrow)
        }
    }

    fn lend(self: &Arc<Self>, state: &mut State, owner: Option<Owner>, bytes: usize) -> Room {
        if bytes == 0 {
            return Room::default();
        }
        state.lent[class_of(bytes)] += bytes;
        if let Some(owner) = &owner {
            let (_, held) =
                state.holders.entry(owner.number).or_insert_with(|| (owner.clone(), [0; CLASSES]));
            held[class_of(bytes)] += bytes;
            state.owned_bytes += bytes;
            if self.is_divided {
                owner.connection.borrow(bytes);
            }
        }
        Room(Some(Loan { share: self.clone(), owner, bytes }))
    }

    /// Lends to every waiter whose turn has come.
    fn serve(self: &Arc<Self>, mut state: MutexGuard<State>) {
        let mut served = Vec::new();
        for class in (0..CLASSES).rev() {
            while let Some(place) = self.next(&state, class)
                && let Waiter { owner, bytes, .. } = &state.waiting[class][place]
                && self.fits(&state, owner.as_ref(), *bytes)
            {
                let Waiter { owner, bytes, reply } = state.waiting[class].remove(place).expect("it is there");
                if !reply.is_closed() {
                    served.push((reply, self.lend(&mut state, owner, bytes)));
                    state.newest_is_next[class] = state.newest_is_next[class].map(|newest| !newest);
                }
            }
            if state.waiting[class].is_empty() {
                state.newest_is_next[class] = None;
            }
        }
        // Room that its waiter no longer wants comes straight back, which takes the lock.
        drop(state);
        served.into_iter().for_each(|(reply, room)| drop(reply.send(room)));
    }

    fn evict_for_waiters(&self) {
        let mut state = self.state.lock();
        if state.checked.is_some_and(|checked| checked.elapsed() < CHECK_INTERVAL) {
            return;
        }
        state.checked = Some(Instant::now());
        let waiters = || state.waiting.iter().flatten();
        let (held_back, wanting): (Vec<_>, Vec<_>) =
            waiters().partition(|waiter| self.has_had_its_part(waiter.owner.as_ref(), waiter.bytes));
        let wanted_bytes = waiters().map(|waiter| waiter.bytes).sum();
        let others_wait = !wanting.is_empty();
        let mut crowded: Vec<_> =
            held_back.iter().filter_map(|waiter| Some(waiter.owner.as_ref()?.connection.number)).collect();
        crowded.sort_unstable();
        let holders = state.holdings();
        drop(state);
        self.evict(holders, wanted_bytes, |owner, stalled| {
            others_wait && stalled >= PATIENCE
                || stalled >= OWN_PATIENCE && crowded.binary_search(&owner.connection.number).is_ok()
        });
    }

    /// Evicts stalled `holders` that are `due`, the longest stalled first, until they have given back `bytes`.
    fn evict(&self, holders: Vec<(Owner, usize)>, mut bytes: usize, due: impl Fn(&Owner, Duration) -> bool) {
        let stalled = holders.into_iter().filter_map(|(owner, held)| {
            let borrower = owner.borrower.upgrade()?;
            let stalled = borrower.stalled_for().filter(|&stalled| due(&owner, stalled))?;
            Some((stalled, borrower, held))
        });
        let mut stalled: Vec<_> = stalled.collect();
        stalled.sort_by_key(|&(stalled, ..)| stalled);
        while bytes > 0
            && let Some((_, borrower, held)) = stalled.pop()
        {
            for newest_is_next in &mut self.state.lock().newest_is_next {
                newest_is_next.get_or_insert(true);
            }
            borrower.evict();
            self.evictions.inc();
            bytes = bytes.saturating_sub(held);
        }
    }
}

impl State {
    fn holdings(&self) -> Vec<(Owner, usize)> {
        self.holders.values().map(|(owner, held)| (owner.clone(), held.iter().sum())).collect()
    }
}

/// A place in a queue. One that is given up may have been holding back those behind it.
struct Wait<'a> {
    share: &'a Arc<Share>,
    room: oneshot::Receiver<Room>,
    /// `None` once the room has come.
    class: Option<usize>,
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        let Some(class) = self.class else { return };
        self.room.close();
        let mut state = self.share.state.lock();
        state.waiting[class].retain(|waiter| !waiter.reply.is_closed());
        self.share.serve(state);
    }
}

impl Room {
    pub(crate) fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |loan| loan.bytes)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Self { share, owner, bytes } = &*self;
        let mut state = share.state.lock();
        state.lent[class_of(*bytes)] -= bytes;
        if let Some(owner) = owner {
            let (_, held) = state.holders.get_mut(&owner.number).expect("a loan's owner is listed");
            held[class_of(*bytes)] -= bytes;
            if *held == [0; CLASSES] {
                state.holders.remove(&owner.number);
            }
            state.owned_bytes -= bytes;
            if share.is_divided {
                owner.connection.repay(*bytes);
            }
        }
        share.serve(state);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::server::account::{Borrower, Connections};

    fn borrower() -> Arc<Borrower> {
        Borrower::new(&Connections::new(usize::MAX, 1).open(0), 0)
    }

    #[tokio::test]
    async fn small_loans_pass_a_large_one_that_waits_and_cannot_starve_it() {
        let share = Share::new(32 * MIB);
        let oversized = share.try_take(None, 100 * MIB).unwrap();
        let mut second = Box::pin(share.take(None, 20 * MIB));
        assert!((&mut second).now_or_never().is_none());
        let small: Vec<_> = std::iter::from_fn(|| share.try_take(None, 64 * KIB)).collect();
        assert_eq!(small.len(), 64);
        assert!(share.try_take(None, MIB).is_some() && share.try_take(None, 8 * MIB).is_some());

        drop(oversized);
        assert_eq!(second.now_or_never().unwrap().bytes(), 20 * MIB);
        drop(small);
        assert_eq!(share.lent_bytes(), 0);
    }

    #[tokio::test]
    async fn a_waiter_that_gives_up_lets_the_next_one_in() {
        let share = Share::new(32 * MIB);
        let _held = share.try_take(None, 11 * MIB).unwrap();
        let [mut first, mut second] = [20, 12].map(|mib| Box::pin(share.take(None, mib * MIB)));
        assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
        drop(first);
        assert!(second.now_or_never().is_some());
    }

    #[test]
    fn one_connection_leaves_room_for_others_and_for_its_own_small_loans() {
        let (share, greedy) = (Share::among_connections(32 * MIB), borrower());
        let held: Vec<_> = std::iter::from_fn(|| share.try_take(Some(&greedy.owner()), 4 * MIB)).collect();
        assert_eq!(held.len(), 4);
        assert!(share.try_take(Some(&greedy.owner()), 64 * KIB).is_some());
        assert!(share.try_take(None, 4 * MIB).is_some());
    }

    #[tokio::test]
    async fn only_a_stalled_holder_is_evicted_for_a_waiter() {
        let (share, connection) = (Share::new(32 * MIB), Connections::new(usize::MAX, 1).open(0));
        let [busy, stalled] = [(); 2].map(|()| Borrower::new(&connection, 0));
        let _kept = share.try_take(Some(&busy.owner()), 11 * MIB).unwrap();
        stalled.park(Box::new(share.try_take(Some(&stalled.owner()), 11 * MIB).unwrap()));
        let _room = share.take(None, 11 * MIB).await;
        assert!(stalled.resume().is_none());
        assert_eq!((share.evictions.get(), share.lent_bytes()), (1, 22 * MIB));
    }
}
