//! Changing the tags of stored events, and finding an event by its time.

use quorlog_proto::native::positions_client::PositionsClient;
use quorlog_proto::native::tags_client::TagsClient;
use quorlog_proto::native::{ChangeTagsRequest, GetPositionAtRequest, GetTagsRequest};

use super::read::RESPONSE_BYTES;
use super::{Client, Effect, Error, Position, Tag, Timestamp};
use crate::wire::Wire;

impl Client {
    /// Adds those of `tags` that the event lacks. Later reads and conditions see the change.
    pub async fn add_tags(&self, log: &str, position: Position, tags: Vec<Tag>) -> Result<(), Error> {
        let request = &change(log, position, tags);
        let added = self.call(Effect::Manage, |attempt| async move {
            TagsClient::new(attempt.channel()).add_tags(attempt.request(request.clone())).await
        });
        added.await.map(drop)
    }

    /// Removes those of `tags` that the event has.
    pub async fn remove_tags(&self, log: &str, position: Position, tags: Vec<Tag>) -> Result<(), Error> {
        let request = &change(log, position, tags);
        let removed = self.call(Effect::Manage, |attempt| async move {
            TagsClient::new(attempt.channel()).remove_tags(attempt.request(request.clone())).await
        });
        removed.await.map(drop)
    }

    /// The event's current tags, in the order in which they were added.
    pub async fn tags(&self, log: &str, position: Position) -> Result<Vec<Tag>, Error> {
        let found = self.call(Effect::Read, |attempt| async move {
            let request = GetTagsRequest { log: log.into(), position: position.0, ..Default::default() };
            let mut tags = TagsClient::new(attempt.channel()).max_decoding_message_size(RESPONSE_BYTES);
            tags.get_tags(attempt.request(request)).await
        });
        Ok(Wire::from_wire(found.await?.tags))
    }

    /// The lowest position whose event's own timestamp is at or after `time`, or else the head.
    pub async fn position_at(&self, log: &str, time: Timestamp) -> Result<Position, Error> {
        let found = self.call(Effect::Read, |attempt| async move {
            let request =
                GetPositionAtRequest { log: log.into(), timestamp_ms: time.0, ..Default::default() };
            PositionsClient::new(attempt.channel()).get_position_at(attempt.request(request)).await
        });
        Ok(Position(found.await?.position))
    }
}

fn change(log: &str, position: Position, tags: Vec<Tag>) -> ChangeTagsRequest {
    ChangeTagsRequest { log: log.into(), position: position.0, tags: tags.into_wire(), ..Default::default() }
}
