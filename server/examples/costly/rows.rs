//! The costly inputs. Each builds its bytes and stores its data first, so that it costs this program little to send.

use std::time::Duration;

use anyhow::{bail, ensure};
use bytes::Bytes;
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt, stream};
use prost::Message;
use quorlog_proto::native::{ChangeTagsRequest, Tag};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::raw::{APPEND, Connection, End, READ, calls_of_empty_items, field, framed};

pub const ROWS: [&str; 9] = [
    "recursive-schema",
    "patterns",
    "empty-items",
    "stalled-reads",
    "criteria",
    "removed-tag",
    "tiny-events",
    "many-logs",
    "silent-connections",
];

const MIB: usize = 1 << 20;
/// How long stalled reads and silent connections are held.
const HOLD: Duration = Duration::from_secs(15);
/// With the other rows' logs, this stays under the default of `--max-logs`.
const MOST_LOGS: usize = 99_000;
const MOST_CRITERIA: usize = 1024;

type Input = LocalBoxFuture<'static, Vec<End>>;
type Calls = Vec<(&'static str, Bytes)>;

pub struct Setting {
    /// The leader's is first.
    pub addresses: Vec<String>,
    pub scale: f64,
}

fn append(log: &str, rest: impl AsRef<[u8]>) -> (&'static str, Bytes) {
    (APPEND, framed([&field(1, log), rest.as_ref()].concat()))
}

fn event(payload: impl AsRef<[u8]>) -> Vec<u8> {
    field(3, field(9, payload))
}

fn tag(key: &str) -> Vec<u8> {
    [field(1, key), field(2, "1")].concat()
}

fn tagged_event(key: &str) -> Vec<u8> {
    field(3, field(8, tag(key)))
}

/// A condition of `criteria` that are each `criterion` of their number.
fn condition(criteria: usize, criterion: impl Fn(usize) -> Vec<u8>) -> Vec<u8> {
    field(4, field(1, (0..criteria).flat_map(|number| field(1, criterion(number))).collect::<Vec<_>>()))
}

/// Adds a JSON Schema, and makes the log of its name enforce it.
fn enforce(name: &str, schema: &Value) -> Calls {
    let add = [field(1, name), field(2, "json_schema"), field(3, schema.to_string())].concat();
    let enforce = [field(1, name), field(3, name)].concat();
    vec![
        ("quorlog.v1.Schemas/AddSchema", framed(add)),
        ("quorlog.v1.Schemas/EnforceSubject", framed(enforce)),
    ]
}

fn random_bytes(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

impl Setting {
    fn scaled(&self, count: usize) -> usize {
        (count as f64 * self.scale).ceil() as usize
    }

    /// Makes `calls` through the nodes in turn, `at_once` at a time. Nothing is sent until it is polled.
    fn send(&self, calls: Calls, at_once: usize) -> Input {
        let addresses = self.addresses.clone();
        Box::pin(async move {
            let connections: Vec<_> =
                stream::iter(&addresses).then(|address| Connection::open(address)).collect().await;
            let calls = calls.into_iter().zip(connections.iter().cycle());
            let calls = calls.map(|((path, frames), connection)| connection.call(path, &[], frames));
            stream::iter(calls).buffered(at_once).collect().await
        })
    }

    async fn store(&self, calls: Calls, at_once: usize) -> anyhow::Result<()> {
        let failed = self.send(calls, at_once).await.into_iter().find(|end| end.code != "0");
        ensure!(failed.is_none(), "cannot prepare the data: {failed:?}");
        Ok(())
    }

    /// Stores what `row` needs, and gives the input itself.
    pub async fn prepare(&self, row: &str) -> anyhow::Result<Input> {
        Ok(match row {
            "recursive-schema" => self.recursive_schema().await?,
            "patterns" => self.patterns(),
            "empty-items" => {
                let calls = calls_of_empty_items(self.scaled(30 * MIB).min(30 * MIB));
                self.send(vec![calls; self.scaled(1)].concat(), usize::MAX)
            }
            "stalled-reads" => self.stalled_reads().await?,
            "criteria" => self.criteria().await?,
            "removed-tag" => self.removed_tag().await?,
            "tiny-events" => {
                let events = event("x").repeat(self.scaled(500_000).min(500_000));
                self.send(vec![append("tiny", events); self.scaled(1)], usize::MAX)
            }
            "many-logs" => self.many_logs(),
            "silent-connections" => self.silent_connections(),
            _ => bail!("there is no row {row:?}"),
        })
    }

    /// A tree of and, or and not, and a payload with one wrong leaf.
    async fn recursive_schema(&self) -> anyhow::Result<Input> {
        let node = |op| {
            let args = json!({ "type": "array", "items": { "$ref": "#" } });
            json!({ "type": "object", "properties": { "args": args, "op": { "const": op } }, "required": ["op"] })
        };
        let schema = json!({ "oneOf": [node("and"), node("or"), node("not"), { "type": "string" }] });
        self.store(enforce("tree", &schema), 1).await?;
        // JSON parsers stop at a depth of 128.
        let depth = self.scaled(15).min(60);
        let payload = (0..depth).fold(json!(1), |inner, _| json!({ "op": "and", "args": [inner] }));
        Ok(self.send(vec![append("tree", event(payload.to_string())); self.scaled(3)], usize::MAX))
    }

    /// Subjects whose patterns are large once compiled, and payloads that are large once parsed.
    fn patterns(&self) -> Input {
        let subjects = (0..self.scaled(20)).flat_map(|subject| {
            let property = |number: usize| {
                let pattern = format!(r"^\p{{L}}{{1,{}}}$", 20 + number + subject % 20);
                (format!("p{number}"), json!({ "type": "string", "pattern": pattern }))
            };
            let schema = json!({ "properties": (0..25).map(property).collect::<serde_json::Map<_, _>>() });
            let name = format!("patterns-{subject}");
            [enforce(&name, &schema), vec![append(&name, event(r#"{"p0":"a"}"#))]].concat()
        });
        let large = format!("[{}{{}}]", r#"{"a":0},"#.repeat(self.scaled(500_000).min(500_000)));
        let large = [
            enforce("json", &json!({ "type": "array" })),
            vec![append("json", event(large)); self.scaled(1)],
        ];
        let (subjects, large) = (self.send(subjects.collect(), 1), self.send(large.concat(), 1));
        futures::future::join(subjects, large)
            .map(|(ends, more)| ends.into_iter().chain(more).collect())
            .boxed_local()
    }

    async fn stalled_reads(&self) -> anyhow::Result<Input> {
        self.store(vec![append("large", event(random_bytes(4_000_000))); 6], 1).await?;
        let (address, count) = (self.addresses[0].clone(), self.scaled(100));
        Ok(Box::pin(async move {
            let (connection, request, mut calls) =
                (Connection::open(&address).await, framed(field(1, "large")), Vec::new());
            for _ in 0..count {
                calls.extend(
                    connection.start(READ, &[], request.clone()).await.map(|call| call.half_closed()),
                );
            }
            // The one call that is read shows that others are served meanwhile.
            let other = async {
                sleep(HOLD / 3).await;
                Connection::open(&address).await.call(READ, &[], request).await
            };
            let ((), mut end) = tokio::join!(sleep(HOLD), other);
            end.message += &format!("(a read beside {} stalled ones)", calls.len());
            vec![end]
        }))
    }

    /// Two common tags that never meet, and a condition whose criteria each ask for both.
    async fn criteria(&self) -> anyhow::Result<Input> {
        const PAIRS: usize = 5000;
        let batch = append("apart", [tagged_event("a"), tagged_event("b")].concat().repeat(PAIRS));
        self.store(vec![batch; self.scaled(1_000_000).div_ceil(2 * PAIRS)], 2).await?;
        // The types make the criteria differ.
        let both = |number| {
            [field(1, tag("a")), field(1, tag("b")), field(2, ""), field(2, format!("t{number}"))].concat()
        };
        let condition = condition(self.scaled(200).min(MOST_CRITERIA), both);
        Ok(self.send(vec![append("apart", [event("x"), condition].concat())], 1))
    }

    async fn removed_tag(&self) -> anyhow::Result<Input> {
        const BATCH: usize = 1000;
        let batches = self.scaled(30_000).div_ceil(BATCH);
        self.store(vec![append("untagged", tagged_event("gone").repeat(BATCH)); batches], 2).await?;
        let removal = |position| {
            let tags = vec![Tag { key: "gone".into(), value: "1".into() }];
            let request = ChangeTagsRequest { log: "untagged".into(), position, tags, ..Default::default() };
            ("quorlog.v1.Tags/RemoveTags", framed(request.encode_to_vec()))
        };
        self.store((0..(batches * BATCH) as u64).map(removal).collect(), 256).await?;
        let condition = condition(1, |_| field(1, tag("gone")));
        Ok(self.send(vec![append("untagged", [event("x"), condition].concat()); 200], 8))
    }

    /// One event in each of many logs, and then enough for another to force checkpoints.
    fn many_logs(&self) -> Input {
        let small = (0..self.scaled(10_000).min(MOST_LOGS))
            .map(|number| append(&format!("many-{number}"), event("x")));
        let large = vec![append("bulk", event(random_bytes(MIB))); self.scaled(60)];
        let (small, large) = (self.send(small.collect(), 64), self.send(large, 2));
        Box::pin(async { small.await.into_iter().chain(large.await).collect() })
    }

    fn silent_connections(&self) -> Input {
        let (address, count) = (self.addresses[0].clone(), self.scaled(1100));
        Box::pin(async move {
            let mut sockets = Vec::new();
            for _ in 0..count {
                sockets.push(TcpStream::connect(&address).await);
            }
            sleep(HOLD).await;
            let end = |socket: std::io::Result<TcpStream>| {
                let (code, message) = match socket.map(|socket| socket.try_read(&mut [0])) {
                    Err(error) => ("broken", format!("not connected: {error}")),
                    Ok(Err(error)) if error.kind() == std::io::ErrorKind::WouldBlock => {
                        ("0", "still open".into())
                    }
                    Ok(_) => ("0", "closed by the node".into()),
                };
                End { code: code.into(), message, received_bytes: 0 }
            };
            sockets.into_iter().map(end).collect()
        })
    }
}
