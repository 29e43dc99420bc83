//! Ensign's login: a JWT from one node stands for its token on every node, until that token is revoked.

use std::pin::pin;

use futures::{TryStreamExt, stream};
use quorlog_core::tokens::{RevokeToken, Right};
use quorlog_proto::ensign::ensign_client::EnsignClient;
use quorlog_proto::ensign::publisher_reply::Embed as Told;
use quorlog_proto::ensign::publisher_request::Embed as Said;
use quorlog_proto::ensign::{OpenStream, PageInfo, PublisherRequest, nack};
use serde_json::{Value, json};
use tonic::codegen::{Body as _, http};
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::machine::ROOT_TOKEN;
use crate::workload::stack::retried::trial::{Answer, Trial, Tried, refused, same, served, spoiled};

pub async fn script(trial: &Trial) -> Tried {
    let (dice, limited) = (&trial.dice, trial.token(Right::Read).await?);
    let (code, status) = call(trial, dice.pick(&["GET", "POST"]), "/v1/status", Value::Null).await?;
    same("the status", (code, &status["status"]), (200, &json!("ok")))?;
    let authenticate = |secret| {
        call(trial, "POST", "/v1/authenticate", json!({ "client_id": "me", "client_secret": secret }))
    };
    let refresh = |token: &Value| call(trial, "POST", "/v1/refresh", json!({ "refresh_token": token }));
    let is_limited = limited.is_some() && dice.chance(70);
    let (code, first) = authenticate(limited.as_deref().filter(|_| is_limited).unwrap_or(ROOT_TOKEN)).await?;
    let (again, second) = refresh(&first["refresh_token"]).await?;
    same("a login and its refresh", [code, again], [200, 200])?;
    let jwt = dice.pick(&[&first, &second])["access_token"].as_str().unwrap_or_default();
    let mut names = served(topics(trial, jwt).await?)?;
    names.retain(|name| is_limited || *name == trial.name);
    same("the topics of a JWT", names, vec![trial.name.clone()])?;
    same("a refresh with no JWT", refresh(&json!("none")).await?.0, 401)?;
    if limited.is_none() {
        return Ok(());
    }
    same("a login with a wrong secret", authenticate("a-token-that-nobody-made").await?.0, 401)?;
    let forged = format!("{}.{}", jwt.rsplit_once('.').unwrap_or_default().0, "A".repeat(43));
    same("a JWT with a wrong signature", topics(trial, &forged).await?, refused(Code::Unauthenticated))?;
    if is_limited {
        same("an event of a reader", publish(trial, jwt).await?, Some(nack::Code::PermissionDenied))?;
        trial.write(RevokeToken { name: trial.name.clone() }).await?;
        same("the JWT of a revoked token", topics(trial, jwt).await?, refused(Code::Unauthenticated))?;
        same("the refresh of a revoked token", refresh(&second["refresh_token"]).await?.0, 401)?;
    }
    Ok(())
}

/// The code of the nack, if an event gets one.
async fn publish(trial: &Trial, jwt: &str) -> Tried<Option<nack::Code>> {
    let mut stub = EnsignClient::new(trial.client.link_with(trial.nodes[1], "", jwt));
    let opening = OpenStream { topics: vec![trial.name.clone()], ..OpenStream::default() };
    let requests = [Said::OpenStream(opening), Said::Event(<_>::default())]
        .map(|said| PublisherRequest { embed: Some(said) });
    let replies = served(trial.all(stub.publish(stream::iter(requests))).await?)?;
    match replies.into_iter().nth(1).and_then(|reply| reply.embed) {
        Some(Told::Nack(nack))
            if [nack::Code::ConsensusFailure, nack::Code::Internal].contains(&nack.code()) =>
        {
            Err(spoiled(nack.error))
        }
        Some(Told::Nack(nack)) => Ok(Some(nack.code())),
        _ => Ok(None),
    }
}

async fn topics(trial: &Trial, jwt: &str) -> Tried<Answer<Vec<String>>> {
    let mut stub = EnsignClient::new(trial.client.link_with(trial.nodes[1], "", jwt));
    let page = trial.one(stub.list_topics(PageInfo { page_size: 1000, ..PageInfo::default() })).await?;
    Ok(page.map(|page| page.topics.into_iter().map(|topic| topic.name).collect()))
}

/// The status and the JSON of an answer.
async fn call(trial: &Trial, method: &str, path: &str, body: Value) -> Tried<(u16, Value)> {
    let request =
        http::Request::builder().method(method).uri(path).body(tonic::body::Body::new(body.to_string()));
    let exchange = async {
        let response = trial.links[0].clone().oneshot(request.expect("it is well formed")).await;
        let (head, body) = response.map_err(|error| Status::from_error(error.into()))?.into_parts();
        let mut body = pin!(body);
        let frames = stream::poll_fn(|context| body.as_mut().poll_frame(context));
        Ok((
            head,
            frames.map_ok(|frame| Vec::from(frame.into_data().unwrap_or_default())).try_concat().await?,
        ))
    };
    let (head, bytes) = served(trial.hear(exchange).await?)?;
    if head.status == http::StatusCode::SERVICE_UNAVAILABLE {
        return Err(spoiled(format!("{path} is unavailable")));
    }
    let content_type = head.headers.get("content-type").and_then(|it| it.to_str().ok());
    same(path, content_type, Some("application/json; charset=utf-8"))?;
    Ok((head.status.as_u16(), serde_json::from_slice(&bytes).unwrap_or_default()))
}
