//! Shared groups: which member gets which waiting event.

use std::collections::{BTreeSet, VecDeque};

use super::queue::{HELD_PER_MEMBER, Item, Queue, Waiting};
use crate::model::Timestamp;

impl Queue {
    /// Takes out the waiting items that can go now, and returns each consumer's.
    ///
    /// An item goes only if its key is not leased, and no earlier item with its key stays behind. That is
    /// what keeps a key in order, through nacks and time-outs too.
    ///
    /// An item that must be alone needs a member with empty hands. If there is none, the least busy member gets
    /// no later items until it is one. Only one member at a time is held back in this way.
    pub fn deal(&mut self, now: Timestamp) -> Vec<Vec<Item>> {
        let (share, count) = (self.share(), self.consumers.len());
        let Self { waiting, busy, consumers, turn, offers, .. } = self;
        let in_turn = (0..count).map(|step| (*turn + step) % count);
        let mut hungry: VecDeque<_> =
            in_turn.filter(|consumer| consumers[*consumer].room(share) > 0).collect();
        // A backlog goes out in runs of neighbours, which a member reads far faster than scattered events.
        let run =
            ((waiting.len() + offers.events) / (2 * hungry.len()).max(1)).clamp(1, HELD_PER_MEMBER as usize);
        let (mut hands, mut met_keys) = (vec![Vec::new(); count], BTreeSet::new());
        let mut one_is_set_aside = consumers.iter().any(|consumer| consumer.isolated);
        waiting.retain(|&Waiting { item, retry }| {
            let is_behind = |key| busy.binary_search(&key).is_ok() || !met_keys.insert(key);
            if hungry.is_empty()
                || item.key.is_some_and(is_behind)
                || retry.is_some_and(|retry| retry.rest_until > now)
            {
                return true;
            }
            let shunned = retry.filter(|retry| retry.shun_until > now && count > 1).map(|retry| retry.former);
            let mut willing = hungry
                .iter()
                .copied()
                .enumerate()
                .filter(|(_, number)| Some(consumers[*number].member) != shunned);
            let chosen = if item.alone {
                willing.min_by_key(|(_, number)| consumers[*number].held)
            } else {
                willing.next()
            };
            let Some((place, number)) = chosen else { return true };
            let consumer = &mut consumers[number];
            if item.alone && consumer.held > 0 {
                if !std::mem::replace(&mut one_is_set_aside, true) {
                    hungry.remove(place);
                }
                return true;
            }
            hungry.remove(place);
            hands[number].push(Item { deliveries: item.deliveries.saturating_add(1), ..item });
            (consumer.held, consumer.granted, *turn) = (consumer.held + 1, consumer.granted + 1, number + 1);
            consumer.isolated = item.alone;
            one_is_set_aside |= item.alone;
            match (consumer.room(share), hands[number].len() % run) {
                (0, _) => {}
                (_, 0) => hungry.push_back(number),
                _ => hungry.push_front(number),
            }
            false
        });
        busy.extend(hands.iter().flatten().filter_map(|item| item.key));
        busy.sort();
        hands
    }
}
