//! Which grants a token can have, and what becomes of them in an upgrade.

use quorlog_core::Version;
use quorlog_core::tokens::{self, CreateToken, Grant, Right, SecretHash};

use super::versions::{install, old_cluster};
use super::*;

fn create(cluster: &mut Cluster, name: &str, grant: &Grant) -> Result<(), Option<Reason>> {
    let command =
        CreateToken { name: name.into(), secret: SecretHash::of(name), grants: vec![grant.clone()] };
    cluster.write(0, command).map(drop).map_err(|failure| failure.reason())
}

#[test]
fn a_grant_that_version_1_would_widen_is_refused_until_the_version_rises() {
    let mut cluster = old_cluster();
    install(&mut cluster, 0, Version(2));
    let wide = Grant::consume("orders*", "*");
    create(&mut cluster, "a", &wide).unwrap();
    let narrow =
        [Grant::new(Right::Admin, "acme"), Grant::new(Right::Read, "acme/"), Grant::new(Right::Monitor, "")];
    for grant in &narrow {
        assert_eq!(create(&mut cluster, "b", grant), Err(Some(Reason::FailedPrecondition)), "{grant:?}");
    }

    (1..3).for_each(|node| install(&mut cluster, node, Version(2)));
    cluster.run_for(100);
    for (name, grant) in ["b", "c", "d"].into_iter().zip(&narrow) {
        create(&mut cluster, name, grant).unwrap();
    }
    let stored = tokens::list(&cluster.read(2).unwrap(), "", 9).unwrap();
    let stored = Vec::from_iter(stored.into_iter().flat_map(|token| token.grants));
    assert_eq!(stored, [&[wide][..], &narrow].concat());
}

#[test]
fn a_grant_that_would_not_do_what_it_says_is_refused() {
    let mut cluster = Cluster::found(1, Limits::default());
    for grant in [
        Grant { exact: true, ..Grant::new(Right::Admin, "") },
        Grant { exact: true, ..Grant::new(Right::Admin, "/edge/") },
        Grant { groups: Some("billing".into()), ..Grant::new(Right::Write, "orders") },
        Grant::new(Right::Monitor, "orders"),
        Grant::consume("orders", &"g".repeat(513)),
    ] {
        assert_eq!(create(&mut cluster, "a", &grant), Err(Some(Reason::Invalid)), "{grant:?}");
    }
}
