//! Conditions hold among writers on different nodes.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use quorlog_net::client::{Client, Error, Event, Query, StoredEvent, Tag};

use crate::{event, payloads, quorlog};

const WRITERS: usize = 16;
const COURSES: usize = 8;
const SEATS: usize = 5;

fn course(number: usize) -> Tag {
    Tag::new("course", number.to_string())
}

/// Asks for a seat in every course, and tells where it got one.
async fn enrol(client: Client, student: usize) -> Result<Vec<(usize, String)>, Error> {
    let mut seats = Vec::new();
    for number in 0..COURSES {
        let decide = |taken: &[StoredEvent]| {
            let seat = Event { tags: vec![course(number)], ..event(student) };
            Ok::<_, Error>(if taken.len() < SEATS { vec![seat] } else { Vec::new() })
        };
        if client.decide("courses", &Query::tagged(course(number)), decide).await?.is_some() {
            seats.push((number, student.to_string()));
        }
    }
    Ok(seats)
}

#[tokio::test(flavor = "multi_thread")]
async fn sixteen_writers_on_three_nodes_never_oversell_a_course() {
    let cluster = quorlog().cluster(3, &[]);
    let writers = (0..WRITERS).map(|student| enrol(cluster.nodes[student % 3].client(), student));
    let promised: BTreeSet<_> = try_join_all(writers).await.unwrap().into_iter().flatten().collect();

    for node in &cluster.nodes {
        let mut stored = BTreeSet::new();
        for number in 0..COURSES {
            let seats = node.client().read_all("courses", Query::tagged(course(number))).await.unwrap();
            assert_eq!(seats.events.len(), SEATS, "in course {number}");
            stored.extend(payloads(&seats.events).into_iter().map(|student| (number, student)));
        }
        assert_eq!(stored, promised);
    }
}
