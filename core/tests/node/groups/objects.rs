//! Groups whose events are in the object store.

use super::*;

/// Runs the member as a door does. It acks nothing.
fn serve(fixture: &mut Fixture, member: &mut Member) -> Result<Vec<u64>, Failure> {
    let (mut delivered, mut _held) = (Vec::new(), Vec::new());
    loop {
        delivered.extend(positions(&fixture.try_run(member)?));
        let (downloads, objects) = (member.cursor.take_downloads(), &fixture.cluster.objects[&0]);
        if downloads.is_empty() {
            return Ok(delivered);
        }
        _held = downloads.iter().map(|each| objects.download(each)).collect::<Result<_, _>>()?;
    }
}

#[test]
fn members_that_join_while_the_store_is_down_use_up_no_deliveries() {
    for kind in [ordered::lanes(1), Kind::Shared(groups::Shared::default())] {
        let (cluster, bucket) = Cluster::found_with_bucket(1, Limits { local_bytes: 0, ..Limits::tiny() });
        let mut fixture = Fixture { cluster, tickets: 0 };
        fixture
            .command(CreateGroup { group: group(), settings: Settings::new(kind), start: Start::Tail })
            .unwrap();
        fixture.append(["a", "b", "c"]);
        // It offers the events to a shared group, and takes none.
        let mut scout = fixture.join(0, Permits::PerMember);
        assert_eq!(serve(&mut fixture, &mut scout), Ok(Vec::new()));
        fixture.leave(scout);
        fixture.command(quorlog_core::TakeCheckpoint).unwrap();
        fixture.cluster.run_for(25_000);

        bucket.set_down(true);
        for _ in 0..20 {
            let mut member = fixture.join(0, Permits::Unlimited);
            assert!(serve(&mut fixture, &mut member).unwrap_err().to_string().contains("connection refused"));
            fixture.leave(member);
        }
        bucket.set_down(false);
        let mut member = fixture.join(0, Permits::Unlimited);
        assert_eq!((serve(&mut fixture, &mut member), fixture.info().parked), (Ok(vec![0, 1, 2]), 0));
    }
}
