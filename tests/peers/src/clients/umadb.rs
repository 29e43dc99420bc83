//! UmaDB through its async client: one gRPC call for each append or read.

use umadb_client::{AsyncUmaDbClient, UmaDbClient};
use umadb_dcb::{DcbAppendCondition, DcbEvent, DcbEventStoreAsync, DcbQuery, DcbQueryItem};

use super::Guard;
use crate::load::{Digest, Event, Student};

pub struct UmaDb(AsyncUmaDbClient);

fn query(student: Student) -> DcbQuery {
    DcbQuery { items: vec![DcbQueryItem { types: Vec::new(), tags: vec![student.tag()] }] }
}

impl UmaDb {
    pub async fn connect(address: &str) -> anyhow::Result<Self> {
        let client = UmaDbClient::new(format!("http://{address}"));
        Ok(Self(client.connect_async().await?))
    }

    pub async fn append(&self, events: Vec<Event>, guard: Guard) -> anyhow::Result<()> {
        let condition =
            (guard == Guard::NewStudent).then(|| DcbAppendCondition::new(query(events[0].student)));
        let convert = |event: Event| DcbEvent {
            event_type: Event::KIND.into(),
            tags: vec![event.student.tag(), event.course.tag()],
            data: event.payload,
            ..DcbEvent::default()
        };
        self.0.append(events.into_iter().map(convert).collect(), condition, None).await?;
        Ok(())
    }

    pub async fn head(&self) -> anyhow::Result<u64> {
        Ok(self.0.head().await?.unwrap_or(0))
    }

    pub async fn read_since(&self, head: u64) -> anyhow::Result<Digest> {
        self.read(None, Some(head + 1)).await
    }

    pub async fn read_student(&self, student: Student) -> anyhow::Result<usize> {
        Ok(self.read(Some(query(student)), None).await?.events as usize)
    }

    async fn read(&self, query: Option<DcbQuery>, first: Option<u64>) -> anyhow::Result<Digest> {
        let mut response = self.0.read(query, first, false, None).await?;
        let mut digest = Digest::default();
        loop {
            let batch = response.next_batch().await?;
            if batch.is_empty() {
                return Ok(digest);
            }
            batch.iter().for_each(|stored| digest.add(&stored.event.data));
        }
    }
}
