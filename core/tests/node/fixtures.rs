//! The committed files in `tests/fixtures/`.
#![expect(clippy::disallowed_methods, reason = "the committed files are real ones")]

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use quorlog_core::disk::{Disk, Files, MemoryDisk};

fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name)
}

pub fn load(name: &str) -> Arc<MemoryDisk> {
    let disk = Arc::<MemoryDisk>::default();
    for entry in fs::read_dir(folder(name)).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        disk.create(&name).unwrap();
        disk.write(&name, 0, &fs::read(entry.path()).unwrap()).unwrap();
    }
    disk
}

pub fn save(name: &str, files: &Files) {
    let folder = folder(name);
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    fs::create_dir_all(&folder).unwrap();
    for name in files.list().unwrap() {
        fs::write(folder.join(&name), files.read_all(&name).unwrap()).unwrap();
    }
}
