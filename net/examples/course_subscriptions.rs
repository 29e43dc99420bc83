//! Twenty students race for the five seats of a course, and exactly five get one.
//!
//! Start `quorlog serve`, then run `cargo run -p quorlog-net --example course_subscriptions [ADDRESS]...`.

use std::time::SystemTime;

use futures::future::join_all;
use quorlog_net::client::{Client, Config, Error, Event, Query, Tag};

const LOG: &str = "courses";
const SEATS: usize = 5;
const STUDENTS: usize = 20;

#[derive(Debug, thiserror::Error)]
enum Denied {
    #[error("the course is full")]
    Full,
    #[error("already subscribed")]
    AlreadySubscribed,
    #[error(transparent)]
    Client(#[from] Error),
}

/// The decision reads the course's events, and is stored only if no other has been added since.
async fn subscribe(client: &Client, course: &Tag, student: Tag) -> Result<(), Denied> {
    let query = Query::tagged(course.clone());
    let decision = client.decide(LOG, &query, |subscriptions| {
        if subscriptions.iter().any(|stored| stored.event.tags.contains(&student)) {
            return Err(Denied::AlreadySubscribed);
        }
        if subscriptions.len() >= SEATS {
            return Err(Denied::Full);
        }
        let tags = vec![course.clone(), student.clone()];
        Ok(vec![Event { kind: "StudentSubscribed".into(), tags, ..Event::default() }])
    });
    decision.await.map(drop)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut addresses: Vec<String> = std::env::args().skip(1).collect();
    if addresses.is_empty() {
        addresses.push("127.0.0.1:8124".into());
    }
    let client = Client::new(Config::new(addresses))?;
    let course = Tag::new("course", format!("c{}", SystemTime::UNIX_EPOCH.elapsed()?.as_millis()));

    let racing = (0..STUDENTS).map(|n| subscribe(&client, &course, Tag::new("student", format!("s{n}"))));
    for (n, outcome) in join_all(racing).await.into_iter().enumerate() {
        match outcome {
            Ok(()) => println!("s{n}: subscribed"),
            Err(denied) => println!("s{n}: {denied}"),
        }
    }
    let taken = client.read_all(LOG, Query::tagged(course)).await?.events.len();
    println!("{taken} of {SEATS} seats are taken");
    Ok(())
}
