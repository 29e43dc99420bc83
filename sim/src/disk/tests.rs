use std::collections::BTreeSet;

use quorlog_core::disk::Files;
use quorlog_core::fault::Fault;

use super::*;

struct Bench(Arc<Mutex<FaultyDisk>>);

impl Bench {
    /// A disk whose file `a` durably holds two sectors of ones.
    fn new(seed: u64) -> Self {
        let bench = Self(Arc::new(Mutex::new(FaultyDisk::new(Dice::new(seed, "disk")))));
        bench.files().replace("a", &[1; 1024]).unwrap();
        bench
    }

    fn files(&self) -> Files {
        Files::new(Arc::new(Mount::plain(self.0.clone(), Arc::new(Watched::new(true)))))
    }

    fn after(&self, death: Death) -> Files {
        self.0.lock().kill(&Life::default(), death);
        self.files()
    }
}

/// All that can be `seen` after `act` and a death.
fn outcomes<T: Ord>(death: Death, act: impl Fn(&Bench), seen: impl Fn(Files) -> T) -> Vec<T> {
    let outcome = |seed| {
        let bench = Bench::new(seed);
        act(&bench);
        seen(bench.after(death))
    };
    (0..200).map(outcome).collect::<BTreeSet<_>>().into_iter().collect()
}

fn sectors(files: Files) -> Vec<u8> {
    files.read_all("a").unwrap().into_iter().step_by(512).collect()
}

#[test]
fn a_power_cut_keeps_any_subset_of_unsynced_sectors_and_a_crash_keeps_all() {
    let overwrite = |bench: &Bench| bench.files().write("a", 0, &[2; 1024]).unwrap();
    assert_eq!(outcomes(Death::PowerCut, overwrite, sectors), [[1, 1], [1, 2], [2, 1], [2, 2]]);
    assert_eq!(outcomes(Death::Crash, overwrite, sectors), [[2, 2]]);
}

#[test]
fn a_new_length_can_reach_the_disk_without_its_contents() {
    let extend = |bench: &Bench| bench.files().write("a", 1024, &[2; 512]).unwrap();
    assert_eq!(outcomes(Death::PowerCut, extend, sectors), [vec![1, 1], vec![1, 1, 0], vec![1, 1, 2]]);
}

#[test]
fn unsynced_names_are_lost_in_any_order_but_a_rename_is_whole() {
    let act = |bench: &Bench| {
        bench.files().create("b").unwrap();
        bench.files().rename("a", "c").unwrap();
    };
    assert_eq!(
        outcomes(Death::PowerCut, act, |files| files.list().unwrap().concat()),
        ["a", "ab", "bc", "c"]
    );
}

#[test]
fn a_sync_that_follows_a_failed_one_succeeds_and_stores_nothing() {
    let act = |bench: &Bench| {
        let files = bench.files();
        files.write("a", 0, &[2; 512]).unwrap();
        bench.0.lock().failing_sync = Some(0);
        assert!(files.sync("a").is_err() && files.sync("a").is_ok());
        assert_eq!(sectors(files), [2, 1]);
    };
    assert_eq!(outcomes(Death::PowerCut, act, sectors), [[1, 1], [2, 1]]);
}

#[test]
fn a_process_that_dies_between_two_calls_can_change_nothing_more() {
    let bench = Bench::new(0);
    let files = bench.files();
    bench.0.lock().fuse = Some(Fuse { calls: 1, waits_to_tear: false, death: Death::Crash });
    assert!(files.create("b").is_ok() && files.create("c").is_err() && files.remove("a").is_err());
    assert_eq!(bench.files().list().unwrap(), ["a", "b"]);
}

#[test]
fn a_full_disk_takes_overwrites_and_what_fits() {
    let bench = Bench::new(0);
    bench.0.lock().leave_free(Some(10));
    assert_eq!(bench.files().write("a", 0, &[2; 1024]), Ok(()));
    assert_eq!(bench.files().write("a", 1024, &[2; 11]), Err(Fault::DiskFull { file: "a".into() }));
    assert_eq!(bench.files().size("a"), Ok(1034));
}
