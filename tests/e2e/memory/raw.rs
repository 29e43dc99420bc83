//! gRPC calls made of bytes, by a client that reads only when it is told to.

use bytes::{BufMut, Bytes};
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use prost::encoding::{WireType, encode_key, encode_varint};
use tokio::net::TcpStream;

/// A field that has a length.
pub fn field(number: u32, contents: impl AsRef<[u8]>) -> Vec<u8> {
    let mut field = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut field);
    encode_varint(contents.as_ref().len() as u64, &mut field);
    field.extend(contents.as_ref());
    field
}

/// About `bytes` of empty items of the repeated field `number`.
pub fn empty_items(number: u32, bytes: usize) -> Vec<u8> {
    let item = field(number, []);
    item.repeat(bytes / item.len())
}

/// A message with gRPC's prefix.
pub fn framed(message: impl AsRef<[u8]>) -> Bytes {
    let mut frame = vec![0];
    frame.put_u32(message.as_ref().len() as u32);
    frame.extend(message.as_ref());
    frame.into()
}

#[derive(Clone)]
pub struct Connection {
    address: String,
    sender: SendRequest<Bytes>,
}

pub struct Call {
    pub requests: SendStream<Bytes>,
    head: Option<ResponseFuture>,
    body: Option<RecvStream>,
    headers: http::HeaderMap,
}

/// How a call ended.
#[derive(Debug)]
pub struct End {
    /// gRPC's number, or `broken`.
    pub code: String,
    pub message: String,
    pub received_bytes: usize,
}

impl Connection {
    /// Its own window is large, so that a call that is not read holds up no other.
    pub async fn open(address: &str) -> Self {
        let socket = TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let mut builder = h2::client::Builder::new();
        let (sender, connection) =
            builder.initial_connection_window_size(1 << 30).handshake(socket).await.unwrap();
        tokio::spawn(connection);
        Self { address: address.to_owned(), sender }
    }

    /// Starts a call with `frames`, and leaves its request open. `None` if the connection has been closed.
    pub async fn start(&self, path: &str, headers: &[(&str, &str)], frames: Bytes) -> Option<Call> {
        let request = http::Request::post(format!("http://{}/{path}", self.address));
        let request = request.header("content-type", "application/grpc").header("grpc-timeout", "120S");
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let mut sender = self.sender.clone().ready().await.ok()?;
        let (head, mut requests) = sender.send_request(request.body(()).unwrap(), false).ok()?;
        // A refusal may have come already, and then the call's end tells of it.
        drop(requests.send_data(frames, false));
        Some(Call { requests, head: Some(head), body: None, headers: http::HeaderMap::new() })
    }

    /// Makes a call, and reads it to its end.
    pub async fn call(&self, path: &str, headers: &[(&str, &str)], frames: Bytes) -> End {
        match self.start(path, headers, frames).await {
            Some(call) => call.half_closed().end().await,
            None => End::broken("the connection is closed", 0),
        }
    }
}

impl Call {
    pub fn half_closed(mut self) -> Self {
        drop(self.requests.send_data(Bytes::new(), true));
        self
    }

    /// Waits for the response's headers.
    pub async fn begun(&mut self) -> Result<&mut RecvStream, h2::Error> {
        if let Some(head) = self.head.take() {
            let (head, body) = head.await?.into_parts();
            (self.headers, self.body) = (head.headers, Some(body));
        }
        self.body.as_mut().ok_or_else(|| h2::Reason::STREAM_CLOSED.into())
    }

    /// Reads until it has `bytes`, or the response ends. It gives how many it has read.
    pub async fn read(&mut self, bytes: usize) -> Result<usize, h2::Error> {
        let (body, mut received) = (self.begun().await?, 0);
        while received < bytes
            && let Some(data) = body.data().await
        {
            let length = data?.len();
            received += length;
            body.flow_control().release_capacity(length)?;
        }
        Ok(received)
    }

    pub async fn end(mut self) -> End {
        let received = self.read(usize::MAX).await;
        let received_bytes = *received.as_ref().unwrap_or(&0);
        if !self.headers.contains_key("grpc-status") {
            match async {
                received?;
                self.begun().await?.trailers().await
            }
            .await
            {
                Ok(trailers) => self.headers = trailers.unwrap_or_default(),
                Err(error) => return End::broken(error, received_bytes),
            }
        }
        let text =
            |name| self.headers.get(name).map_or("", |value| value.to_str().unwrap()).replace("%20", " ");
        End { code: text("grpc-status"), message: text("grpc-message"), received_bytes }
    }
}

impl End {
    fn broken(why: impl ToString, received_bytes: usize) -> Self {
        Self { code: "broken".into(), message: why.to_string(), received_bytes }
    }
}

pub const APPEND: &str = "quorlog.v1.Events/Append";
pub const READ: &str = "quorlog.v1.Events/Read";
pub const AXON_APPEND: &str = "io.axoniq.axonserver.grpc.event.dcb.DcbEventStore/Append";
pub const AGENT: &str = "NUnifiedAgentProto.UnifiedAgentService/Session";

/// For each door, and each way that it reads requests, a call with about `bytes` of empty items.
pub fn calls_of_empty_items(bytes: usize) -> Vec<(&'static str, Bytes)> {
    let items = |number| empty_items(number, bytes);
    let after = |first: Vec<u8>, second: Vec<u8>| Bytes::from([framed(first), framed(second)].concat());
    let events = framed(items(3));
    vec![
        (APPEND, events.clone()),
        ("quorlog.v1.Events/AppendStream", events),
        (READ, framed(field(3, items(1)))),
        ("quorlog.v1.Groups/Consume", framed(items(3))),
        (AXON_APPEND, framed(items(2))),
        ("ensign.v1beta1.Ensign/CreateTopic", framed(items(12))),
        // The items are inside bytes that the door decodes itself.
        ("ensign.v1beta1.Ensign/Publish", after(field(2, []), field(1, field(9, items(3))))),
        ("ensign.v1beta1.Ensign/Subscribe", framed(field(3, field(3, items(2))))),
        (AGENT, after(field(1, []), field(2, items(101)))),
        ("danube.edge.EdgeReplicatorService/ReplicateData", framed(items(2))),
        ("danube.edge.EdgeReplicatorService/RegisterEdge", framed(items(2))),
    ]
}
