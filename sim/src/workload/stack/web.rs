//! Plain HTTP, as a script with no library speaks it.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use crate::machine::ROOT_TOKEN;

/// How long a quiet stream of events waits before it sends a comment.
pub(super) const KEEP_ALIVE_MS: u64 = 15_000;

#[derive(Clone)]
pub(super) struct Request {
    line: String,
    headers: BTreeMap<&'static str, String>,
    body: Vec<u8>,
}

pub(super) struct Response<S> {
    pub status: u16,
    head: String,
    body: BufReader<S>,
}

impl Request {
    /// A request with this method and path, and the root token.
    pub fn new(line: impl Into<String>) -> Self {
        Self { line: line.into(), headers: BTreeMap::new(), body: Vec::new() }
            .header("host", "localhost")
            .header("content-type", "application/json")
            .token(ROOT_TOKEN)
    }

    /// A call by the Connect protocol, in JSON.
    pub fn rpc(method: &str, message: Value) -> Self {
        Self::new(format!("POST /quorlog.v1.{method}")).body(message.to_string())
    }

    /// An empty value leaves the header out.
    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.insert(name, value.to_string());
        self
    }

    pub fn token(self, token: &str) -> Self {
        self.header("authorization", format!("Bearer {token}"))
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        let length = body.len();
        Self { body, ..self }.header("content-length", length)
    }

    /// The same request, whose body comes in two chunks and has no stated length.
    pub fn chunked(self) -> Self {
        let (first, second) = self.body.split_at(self.body.len() / 2);
        let chunk = |bytes: &[u8]| [format!("{:x}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat();
        let body = [first, second, b""].map(chunk).concat();
        let chunked = Self { body, ..self }.header("content-length", "");
        chunked.header("transfer-encoding", "chunked").header("connection", "close")
    }

    /// The same request, whose body is one stored block of gzip.
    pub fn gzipped(self) -> Self {
        let shift = |crc: u32, _| (crc >> 1) ^ ((crc & 1) * 0xedb8_8320);
        let crc = !self.body.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift));
        let length = self.body.len() as u16;
        let mut gzip = vec![0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255, 1];
        gzip.extend([length, !length].map(u16::to_le_bytes).concat());
        gzip.extend(&self.body);
        gzip.extend([crc, length.into()].map(u32::to_le_bytes).concat());
        self.body(gzip).header("content-encoding", "gzip")
    }

    /// Waits for the head of the response. HTTP/1.0 has no chunks, and ends each response by closing.
    pub async fn send<S: AsyncRead + AsyncWrite + Unpin>(&self, mut socket: S) -> Option<Response<S>> {
        let version = u8::from(self.headers.contains_key("transfer-encoding"));
        let mut head = format!("{} HTTP/1.{version}\r\n", self.line);
        for (name, value) in self.headers.iter().filter(|(_, value)| !value.is_empty()) {
            head += &format!("{name}: {value}\r\n");
        }
        socket.write_all(&[head.as_bytes(), b"\r\n", &self.body].concat()).await.ok()?;
        let mut body = BufReader::new(socket);
        let head = read_through(&mut body, "\r\n\r\n").await?;
        Some(Response { status: head.split(' ').nth(1)?.parse().ok()?, head, body })
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:.200} with {:?}", self.line, String::from_utf8_lossy(&self.body), self.headers)
    }
}

impl<S: AsyncRead + Unpin> Response<S> {
    pub fn header(&self, name: &str) -> Option<&str> {
        field(&self.head, name)
    }

    /// The whole body, unless the connection breaks.
    pub async fn bytes(&mut self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.body.read_to_end(&mut bytes).await.ok().map(|_| bytes)
    }

    /// The next message of a stream of events.
    pub async fn message(&mut self) -> Option<String> {
        read_through(&mut self.body, "\n\n").await
    }
}

async fn read_through(input: &mut BufReader<impl AsyncRead + Unpin>, end: &str) -> Option<String> {
    let mut text = String::new();
    while !text.ends_with(end) {
        input.read_line(&mut text).await.ok().filter(|&bytes| bytes > 0)?;
    }
    Some(text)
}

/// The value of the line `NAME: VALUE` in a head or a message.
pub(super) fn field<'a>(lines: &'a str, name: &str) -> Option<&'a str> {
    lines.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}
