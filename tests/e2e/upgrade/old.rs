//! The binary of release 0.1, built from this repository's history.
//!
//! Cargo reuses a built dependency only if its version, features, profile and flags are all the same. So the old
//! sources are built with today's, in today's build directory, and little but the project's own crates is compiled.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use quorlog_tests::Quorlog;
use serde_json::{Value, json};

const COMMIT: &str = "6b0d495aff5d4d45a465e6eb4685878140431d64";
const OWN_CRATES: [&str; 4] = ["quorlog", "quorlog-core", "quorlog-net", "quorlog-proto"];
const UNIFIER: &str = "todays-features";

/// The binary at `QUORLOG_TEST_OLD_BINARY`, or else one that the first call builds.
pub fn old() -> Quorlog {
    static PATH: LazyLock<PathBuf> =
        LazyLock::new(|| env::var_os("QUORLOG_TEST_OLD_BINARY").map_or_else(build, PathBuf::from));
    Quorlog::at(PATH.clone())
}

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn build() -> PathBuf {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let [source, target] = ["source", "target"].map(|name| scratch.join("release-0.1").join(name));
    let binary = target.join("debug/quorlog");
    if !binary.exists() {
        unpack(&source);
        adopt_todays_settings(&source);
        let mut build = cargo(&["build", "--workspace", "--bin=quorlog", "--manifest-path"]);
        build.arg(source.join("Cargo.toml"));
        build.env("CARGO_BUILD_BUILD_DIR", scratch.parent().unwrap()).env("CARGO_TARGET_DIR", target);
        run(&mut build, "cannot build release 0.1");
    }
    binary
}

/// The files get the commit's time, so the patched `protobuf-build` is older than today's build of it, which stands.
fn unpack(source: &Path) {
    fs::create_dir_all(source).unwrap();
    let archive = source.with_extension("tar");
    let missing = format!(
        "cannot take commit {COMMIT} from git. In a shallow clone, run `git fetch --unshallow`. With no history, \
         set QUORLOG_TEST_OLD_BINARY to a binary of release 0.1"
    );
    run(
        Command::new("git").current_dir(repository()).args(["archive", COMMIT, "-o"]).arg(&archive),
        &missing,
    );
    run(Command::new("tar").current_dir(source).arg("-xf").arg(&archive), "cannot unpack release 0.1");
}

fn adopt_todays_settings(source: &Path) {
    let read = |folder: &Path| -> Value {
        toml::from_str(&fs::read_to_string(folder.join("Cargo.toml")).unwrap()).unwrap()
    };
    let write = |folder: &Path, manifest: &Value| {
        fs::write(folder.join("Cargo.toml"), toml::to_string(manifest).unwrap()).unwrap();
    };
    let mut manifest = read(source);
    manifest["profile"] = read(repository())["profile"].take();
    for name in OWN_CRATES {
        manifest["profile"]["dev"]["package"][name] = json!({ "opt-level": 0 });
    }
    manifest["workspace"]["members"].as_array_mut().unwrap().push(UNIFIER.into());
    write(source, &manifest);

    let unifier = source.join(UNIFIER);
    fs::create_dir_all(unifier.join("src")).unwrap();
    fs::write(unifier.join("src/lib.rs"), "").unwrap();
    write(&unifier, &unifier_manifest());
    fs::copy(repository().join("Cargo.lock"), source.join("Cargo.lock")).unwrap();
}

/// A package that asks for all that today's packages ask for. It is never compiled, but its features count.
fn unifier_manifest() -> Value {
    let listing =
        run(&mut cargo(&["metadata", "--no-deps", "--format-version=1"]), "cannot list the packages");
    let listing: Value = serde_json::from_slice(&listing).unwrap();
    let packages = listing["packages"].as_array().unwrap();
    let dependencies = packages.iter().flat_map(|package| package["dependencies"].as_array().unwrap());
    let mut manifest = json!({ "package": { "name": UNIFIER, "edition": "2024" } });
    for (number, dependency) in dependencies.filter(|dependency| dependency["path"].is_null()).enumerate() {
        let platform = dependency["target"].as_str().unwrap_or("cfg(all())");
        let table = if dependency["kind"] == "build" { "build-dependencies" } else { "dependencies" };
        manifest["target"][platform][table][format!("dependency{number}")] = json!({
            "package": dependency["name"],
            "version": dependency["req"],
            "default-features": dependency["uses_default_features"],
            "features": dependency["features"],
        });
    }
    manifest
}

/// It runs in the repository, for today's `.cargo/config.toml`.
fn cargo(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(repository()).args(args);
    // Cargo sets these for a test. Some build scripts watch them, and would run again.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
            command.env_remove(name);
        }
    }
    command
}

/// Gives the standard output. The rest is shown as it comes, since a build takes a while.
fn run(command: &mut Command, failure: &str) -> Vec<u8> {
    let output =
        command.stderr(std::io::stderr()).output().unwrap_or_else(|error| panic!("{failure}: {error}"));
    assert!(output.status.success(), "{failure}");
    output.stdout
}
