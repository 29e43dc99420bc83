//! `/api/v1/logs/LOG/events`, for curl, log shippers and browsers. `openapi.json` describes it.

mod append;
mod follow;
mod parameters;
mod read;

use axum::Router;
use axum::http::{StatusCode, Uri, header};
use axum::routing::get;
use percent_encoding::percent_decode_str;
use quorlog_core::failure::{Reason, Refusal};
use quorlog_core::logs::{Expect, LogRef};
use quorlog_core::model::LogUid;

use super::Problem;
use crate::server::call::Local;
use parameters::Parameters;

const LOGS_PATH: &str = "/api/v1/logs/";

pub(super) fn routes() -> Router<Local> {
    let description = async || ([(header::CONTENT_TYPE, "application/json")], include_str!("openapi.json"));
    // A log's name may have slashes, which need not be escaped.
    Router::new()
        .route(&format!("{LOGS_PATH}{{*rest}}"), get(read::answer).post(append::answer))
        .route("/api/v1/openapi.json", get(description))
}

/// The log that a request names, and its other parameters. With no `log_id`, the name means what `unset` says.
fn target(uri: &Uri, unset: Expect) -> Result<(LogRef, Parameters), Problem> {
    let Some(name) = uri.path().strip_prefix(LOGS_PATH).and_then(|rest| rest.strip_suffix("/events")) else {
        let refusal = Reason::Invalid.refusal(format!("there is no such route; use {LOGS_PATH}LOG/events"));
        return Err(Problem::from(refusal).with_status(StatusCode::NOT_FOUND));
    };
    let Ok(name) = percent_decode_str(name).decode_utf8() else {
        return Reason::Invalid.refuse("the log's name is not UTF-8");
    };
    let mut parameters = Parameters::of(uri);
    let expect = parameters.parsed("log_id", parse_id)?.map_or(unset, Expect::Exactly);
    Ok((LogRef { name: name.into(), expect }, parameters))
}

fn show_id(uid: LogUid) -> String {
    format!("{:032x}", u128::from_be_bytes(uid.to_bytes()))
}

fn parse_id(text: &str) -> Result<LogUid, &'static str> {
    let number = u128::from_str_radix(text, 16).ok().filter(|_| text.len() == 32);
    number
        .and_then(|number| LogUid::from_bytes(&number.to_be_bytes()))
        .ok_or("expected the log_id of a response")
}

/// A parser may quote a value of any length.
fn invalid(problem: impl ToString) -> Refusal {
    Reason::Invalid.refusal(format!("{:.600}", problem.to_string()))
}
