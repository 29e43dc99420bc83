//! Tokens.

use quorlog_model::tokens::{EVERY_NAME, Grant, Right, Token};

use crate::codec::layout;
use crate::machine::groups::commands::CreateGroup;
use crate::machine::groups::creator::{CreateOwnGroup, Creator};
use crate::machine::tokens::{CreateToken, RevokeToken, Revoked, SecretHash};
use crate::model::Timestamp;

layout! {
    struct SecretHash([u8; 32])
    enum Right {
        0 => Read,
        1 => Write,
        2 => Admin,
        #[since(2, "the monitor right")]
        3 => Monitor,
    }
    struct Grant {
        right: Right,
        prefix: String,
        #[since(2, "a grant on one exact name", else = false)]
        exact: bool,
        #[since(2, "a read grant that does not name every group", else = Some(EVERY_NAME.to_owned()))]
        groups: Option<String>,
    }
    struct Token { name: String, grants: Vec<Grant>, created: Timestamp }
    struct CreateToken { name: String, secret: SecretHash, grants: Vec<Grant> }
    struct RevokeToken { name: String }
    struct Revoked {}
    struct Creator(SecretHash)
    struct CreateOwnGroup { create: CreateGroup, creator: SecretHash }
}
