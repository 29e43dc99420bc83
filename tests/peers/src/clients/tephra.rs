//! Tephra through its async client, which pipelines appends on one socket and spreads reads over four.

use futures::TryStreamExt;
use tephra_client::{AppendCondition, AsyncClient, Position, Query, QueryItem, Tag, Tags};

use super::Guard;
use crate::load::{Digest, Event, Student};

pub struct Tephra(AsyncClient);

fn query(student: Student) -> anyhow::Result<Query> {
    Ok(Query::item(QueryItem::with_tags(Tags::new([Tag::new(student.tag())?])?)))
}

impl Tephra {
    pub async fn connect(address: &str) -> anyhow::Result<Self> {
        Ok(Self(AsyncClient::connect(address).await?))
    }

    pub async fn append(&self, events: Vec<Event>, guard: Guard) -> anyhow::Result<()> {
        let query = (guard == Guard::NewStudent).then(|| query(events[0].student)).transpose()?;
        let convert = |event: Event| {
            tephra_client::Event::new(Event::KIND, [event.student.tag(), event.course.tag()], event.payload)
        };
        let events = events.into_iter().map(convert).collect::<Result<Vec<_>, _>>()?;
        self.0.append(events, query.map(AppendCondition::new)).await?;
        Ok(())
    }

    pub async fn head(&self) -> anyhow::Result<u64> {
        Ok(self.0.stats().await?.event_count)
    }

    pub async fn read_since(&self, head: u64) -> anyhow::Result<Digest> {
        let mut events = self.0.read(Query::all(), Position::new(head), None).await;
        let mut digest = Digest::default();
        while let Some(stored) = events.try_next().await? {
            digest.add(stored.event().payload());
        }
        Ok(digest)
    }

    pub async fn read_student(&self, student: Student) -> anyhow::Result<usize> {
        Ok(self.0.read_all(query(student)?, Position::new(0), None).await?.0.len())
    }
}
