//! A patched copy of the workspace, and the simulator that is built from it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::patch::{Sources, workspace};

/// What cargo needs in order to load the workspace.
const PARTS: &[&str] = &[
    "Cargo.lock",
    "Cargo.toml",
    "clients",
    "core",
    "jepsen",
    "model",
    "net",
    "patches",
    "proto",
    "server",
    "sim",
    "tests",
];

pub struct Copy(PathBuf);

impl Copy {
    pub fn make(patched: &Sources) -> Self {
        let copy = Self(Path::new(env!("CARGO_TARGET_TMPDIR")).join("planted"));
        drop(fs::remove_dir_all(&copy.0));
        fs::create_dir_all(&copy.0).unwrap();
        PARTS.iter().for_each(|part| copy_tree(&workspace().join(part), &copy.0.join(part)).unwrap());
        patched.iter().for_each(|(file, text)| fs::write(copy.0.join(file), text).unwrap());
        copy
    }

    /// Builds the copy's simulator, and gives its path. It shares the build folder, and so the dependencies.
    pub fn build_simulator(&self) -> PathBuf {
        let mut cargo = Command::new(env!("CARGO"));
        // Cargo takes its flags from the folder that it runs in.
        cargo.current_dir(workspace()).args(["test", "--offline", "--workspace", "--test", "simulation"]);
        cargo.arg("--manifest-path").arg(self.0.join("Cargo.toml"));
        cargo.arg("--target-dir").arg(Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
        // A hunt runs few seeds, which do not repay more optimising.
        for package in ["quorlog-core", "quorlog-net", "sim"] {
            cargo.arg("--config").arg(format!("profile.dev.package.{package}.opt-level=1"));
        }
        // Cargo gives these to a test, and some build scripts run again when they change.
        for (key, _) in std::env::vars() {
            if key.starts_with("CARGO_PKG_") || key.starts_with("CARGO_MANIFEST_") {
                cargo.env_remove(key);
            }
        }
        let built = cargo
            .args(["--no-run", "--message-format=json-render-diagnostics"])
            .stderr(io::stderr())
            .output()
            .unwrap();
        assert!(built.status.success(), "the patched copy does not build");
        let mut messages =
            serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>().map(Result::unwrap);
        let simulator = messages.find(|message| message["target"]["name"] == "simulation").unwrap();
        simulator["executable"].as_str().unwrap().into()
    }
}

/// Keeps each file's time, so that cargo builds again only what is patched.
fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_dir() {
        fs::create_dir(to)?;
        for entry in fs::read_dir(from)? {
            let name = entry?.file_name();
            if name != "target" && name != "node_modules" {
                copy_tree(&from.join(&name), &to.join(&name))?;
            }
        }
    } else {
        fs::copy(from, to)?;
    }
    File::open(to)?.set_modified(from.metadata()?.modified()?)
}
