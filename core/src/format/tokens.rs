//! Tokens.

use quorlog_model::tokens::{Grant, Right, Token};

use crate::codec::layout;
use crate::machine::tokens::{CreateToken, RevokeToken, SecretHash};
use crate::model::Timestamp;

layout! {
    struct SecretHash([u8; 32])
    enum Right { 0 => Read, 1 => Write, 2 => Admin }
    struct Grant { right: Right, prefix: String }
    struct Token { name: String, grants: Vec<Grant>, created: Timestamp }
    struct CreateToken { name: String, secret: SecretHash, grants: Vec<Grant> }
    struct RevokeToken { name: String }
}
