//! `quorlog token`.

use clap::{Args, Subcommand};
use quorlog_net::client::tokens::{Grant, Right, Token};
use serde_json::{Value, json};

use super::consent::Consent;
use super::flags::{ClientArgs, Format};
use super::losses;
use super::output::{Output, calendar, note};

/// The arguments of `quorlog token`.
#[derive(Args)]
pub struct TokenArgs {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Make a token and print its secret, which cannot be shown again. A cluster that has a token requires one
    Create {
        /// A name by which to list and revoke it
        name: String,
        #[command(flatten)]
        grants: Grants,
        #[command(flatten)]
        consent: Consent,
    },
    /// List tokens in order of name
    List,
    /// End a token, and the streams that it has open
    #[command(visible_alias = "delete")]
    Revoke {
        /// The token's name
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
#[group(required = true, multiple = true)]
struct Grants {
    /// Allow reading this log. A name that ends in / or * is a prefix, and '' is all logs
    #[arg(long, value_name = "LOG")]
    read: Vec<String>,
    /// Allow reading this log, and consuming in this group of it whoever has created it. Both may be prefixes
    #[arg(long, num_args = 2, value_names = ["LOG", "GROUP"])]
    consume: Vec<String>,
    /// Allow writing to this log, or to those with this prefix
    #[arg(long, value_name = "LOG")]
    write: Vec<String>,
    /// Allow anything to this log, or to those with this prefix; '' also allows managing the cluster and its tokens
    #[arg(long, value_name = "LOG")]
    admin: Vec<String>,
    /// Allow seeing the cluster's status and /metrics, and no event
    #[arg(long)]
    monitor: bool,
}

impl Grants {
    fn list(&self) -> Vec<Grant> {
        let plain = [(Right::Read, &self.read), (Right::Write, &self.write), (Right::Admin, &self.admin)];
        let plain =
            plain.into_iter().flat_map(|(right, all)| all.iter().map(move |logs| Grant::new(right, logs)));
        let consume = self.consume.as_chunks().0.iter().map(|[logs, groups]| Grant::consume(logs, groups));
        plain.chain(consume).chain(self.monitor.then(|| Grant::new(Right::Monitor, ""))).collect()
    }
}

/// Carries out the action.
pub fn run(args: TokenArgs) -> anyhow::Result<()> {
    args.client.run(async |client| {
        let (mut output, format) = (Output::new(), args.client.output);
        match (&args.action, format) {
            (Action::Create { name, grants, consent }, _) => {
                let anonymous = args.client.client_with(None)?;
                if !consent.given(format, losses::create_token(&anonymous, &grants.list())).await? {
                    return Ok(());
                }
                let new = client.create_token(name, &grants.list()).await?;
                let mut described = to_json(&new.token);
                described["secret"] = new.secret.as_str().into();
                match format {
                    Format::Json => output.json(&described)?,
                    Format::Text => output.table([[new.secret]])?,
                }
                if !new.enforced {
                    note(format_args!(
                        "this server lets everyone in; start it with --root-token to require tokens"
                    ));
                }
            }
            (Action::List, Format::Json) => {
                client.tokens().await?.iter().try_for_each(|token| output.json(&to_json(token)))?;
            }
            (Action::List, Format::Text) => {
                let tokens = client.tokens().await?;
                let rows =
                    tokens.iter().map(|token| [token.name.clone(), calendar(token.created), grants(token)]);
                output.table([["NAME", "CREATED", "GRANTS"].map(String::from)].into_iter().chain(rows))?;
            }
            (Action::Revoke { name, consent }, _) => {
                if !consent.given(format, losses::revoke_token(&client, name)).await? {
                    return Ok(());
                }
                client.revoke_token(name).await?;
                match format {
                    Format::Json => output.json(&json!({ "name": name, "revoked": true }))?,
                    Format::Text => note(format_args!("revoked token {name:?}")),
                }
            }
        }
        Ok(output.flush()?)
    })
}

fn word(right: Right) -> &'static str {
    match right {
        Right::Read => "read",
        Right::Write => "write",
        Right::Admin => "admin",
        Right::Monitor => "monitor",
    }
}

/// The grants in the words of the flags that would make them.
fn grants(token: &Token) -> String {
    let describe = |grant: &Grant| match (grant.right, &grant.groups) {
        (Right::Monitor, _) => word(grant.right).to_owned(),
        (Right::Read, Some(groups)) => format!("consume {:?} {groups:?}", grant.logs()),
        (right, _) => format!("{} {:?}", word(right), grant.logs()),
    };
    token.grants.iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn to_json(token: &Token) -> Value {
    let grant = |grant: &Grant| json!({ "right": word(grant.right), "logs": grant.logs(), "prefix": grant.prefix, "groups": grant.groups });
    let grants: Vec<_> = token.grants.iter().map(grant).collect();
    json!({ "name": token.name, "grants": grants, "created_ms": token.created.0 })
}
