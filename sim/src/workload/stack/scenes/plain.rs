//! A scene's requests over plain HTTP, and the patterns that their answers must fit.

use serde_json::{Value, json};
use turmoil::net::TcpStream;

use super::{Flaw, Played, Scene};
use crate::machine::CLIENT_PORT;
use crate::runtime::{self, within};
use crate::workload::stack::web::{Request, Response, field};

pub(super) type Stream = Response<TcpStream>;

impl Scene {
    /// The route of the log's events.
    pub(super) fn events(&self, method: &str, parameters: &str) -> Request {
        Request::new(format!("{method} /api/v1/logs/{}/events?{parameters}", self.log))
    }

    /// Its bytes stay out of the run's trace, as the lines of the metrics have no set order.
    pub(super) async fn socket(&self) -> Played<TcpStream> {
        Ok(TcpStream::connect((runtime::address(self.node.0), CLIENT_PORT)).await?)
    }

    /// The head of the response.
    pub(super) async fn open(&self, request: &Request) -> Played<Stream> {
        let response = within(self.context().beats(10), request.send(self.socket().await?)).await;
        response.flatten().ok_or_else(|| Flaw(format!("{request} got no answer")))
    }

    /// Requires this status, and a body that fits `pattern`. One that is not JSON counts as a string.
    pub(super) async fn expect(&self, request: Request, status: u16, pattern: Value) -> Played<Value> {
        let mut response = self.open(&request).await?;
        let is_endless = response.header("content-type") == Some("text/event-stream");
        let body = if is_endless { Vec::new() } else { response.bytes().await.unwrap_or_default() };
        let body = serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
        self.checked.set(self.checked.get() + 1);
        if response.status != status || !fits(&body, &pattern) {
            return Err(Flaw(format!(
                "{request} gave {} {body}, and not {status} {pattern}",
                response.status
            )));
        }
        Ok(body)
    }

    /// The messages of a stream that comes as JSON Lines. There is at least one.
    pub(super) async fn lines(&self, request: Request) -> Played<Vec<Value>> {
        let lines = json_lines(&self.open(&request).await?.bytes().await.unwrap_or_default())?;
        self.same(lines.is_empty(), false).map(|()| lines)
    }

    #[track_caller]
    pub(super) fn fit(&self, value: &Value, pattern: Value) -> Played {
        self.same(if fits(value, &pattern) { &pattern } else { value }, &pattern)
    }

    /// A call about the scene's log, by the Connect protocol.
    pub(super) fn rpc(&self, method: &str, mut message: Value) -> Request {
        message["log"] = self.log.clone().into();
        Request::rpc(method, message)
    }

    /// Makes such a call, whose answer must fit `pattern`.
    pub(super) async fn answers(&self, method: &str, message: Value, pattern: Value) -> Played<Value> {
        self.expect(self.rpc(method, message), 200, pattern).await
    }

    /// Requires that a call by the Connect protocol is refused with this native code.
    pub(super) async fn refuses(&self, request: Request, code: &str) -> Played<Value> {
        let (status, word) = match code {
            "NOT_FOUND" => (404, "not_found"),
            "ALREADY_EXISTS" => (409, "already_exists"),
            "INVALID_ARGUMENT" => (400, "invalid_argument"),
            "CONDITION_NOT_MET" | "SUPERSEDED" => (409, "aborted"),
            "TRIMMED" | "OUT_OF_RANGE" => (400, "out_of_range"),
            "LIMIT_EXCEEDED" => (429, "resource_exhausted"),
            "UNAUTHENTICATED" => (401, "unauthenticated"),
            "PERMISSION_DENIED" => (403, "permission_denied"),
            "UNAVAILABLE" => (503, "unavailable"),
            _ => (400, "failed_precondition"),
        };
        let pattern =
            json!({ "code": word, "details": [{ "type": "quorlog.v1.Error", "debug": { "code": code } }] });
        Ok(self.expect(request, status, pattern).await?["details"][0]["debug"].take())
    }

    /// The id and the data of a stream's next message that is no comment. A failure has its name for an id.
    pub(super) async fn message(&self, stream: &mut Stream) -> Played<(String, Value)> {
        loop {
            let message =
                stream.message().await.ok_or_else(|| Flaw("a stream of events broke off".into()))?;
            if let Some(data) = field(&message, "data") {
                let id = field(&message, "id").or(field(&message, "event")).unwrap_or_default();
                return Ok((id.into(), serde_json::from_str(data)?));
            }
        }
    }
}

pub(super) fn json_lines(bytes: &[u8]) -> Played<Vec<Value>> {
    Ok(str::from_utf8(bytes)?.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

/// An object may have more members than its pattern, and an empty pattern fits anything. Connect quotes long numbers.
fn fits(value: &Value, pattern: &Value) -> bool {
    match (value, pattern) {
        (_, Value::Object(members)) => members.iter().all(|(name, pattern)| fits(&value[name], pattern)),
        (Value::Array(items), Value::Array(patterns)) => {
            items.len() == patterns.len()
                && items.iter().zip(patterns).all(|(item, pattern)| fits(item, pattern))
        }
        (Value::String(text), Value::Number(number)) => text.parse().as_ref().ok() == Some(number),
        _ => value == pattern,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_with_another_value_or_another_item_does_not_fit() {
        let answer = json!({ "head": "3", "events": [{ "position": 1 }], "more": false });
        let patterns = [
            json!({ "head": 3, "events": [{}], "next": null }),
            json!({ "head": 4 }),
            json!({ "events": [] }),
            json!({ "more": null }),
        ];
        assert_eq!(patterns.map(|pattern| fits(&answer, &pattern)), [true, false, false, false]);
    }
}
