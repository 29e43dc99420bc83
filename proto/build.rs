//! Compiles every `.proto` file under this folder, with no protoc.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use prost::Message;
use prost_types::FileDescriptorSet;
use prost_types::field_descriptor_proto::Type;

const FOLDERS: [&str; 5] = ["quorlog", "axon", "ensign", "agent", "danube"];

fn find_protos(folder: &Path, found: &mut Vec<PathBuf>) -> std::io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            find_protos(&path, found)?;
        } else if path.extension().is_some_and(|ending| ending == "proto") {
            found.push(path);
        }
    }
    Ok(())
}

/// Fields whose messages are left as bytes, which changes nothing on the wire.
const RAW_FIELDS: [(&str, &str, &str); 3] = [
    // Ensign's two revisions put a message or text here.
    ("ensign.v1beta1", "Subscription", "query"),
    // These are converted directly, for speed.
    ("quorlog.v1", "ReadResponse", "events"),
    ("quorlog.v1", "SubscribeResponse", "events"),
];

fn with_raw_fields(mut descriptors: FileDescriptorSet) -> FileDescriptorSet {
    for (package, message, name) in RAW_FIELDS {
        let files = descriptors.file.iter_mut().filter(|file| file.package() == package);
        let messages = files.flat_map(|file| &mut file.message_type).filter(|each| each.name() == message);
        for field in messages.flat_map(|message| &mut message.field).filter(|field| field.name() == name) {
            field.set_type(Type::Bytes);
            field.type_name = None;
        }
    }
    descriptors
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut protos = Vec::new();
    for folder in FOLDERS.map(Path::new).into_iter().filter(|folder| folder.exists()) {
        println!("cargo::rerun-if-changed={}", folder.display());
        find_protos(folder, &mut protos)?;
    }
    protos.sort();
    let mut descriptors = protox::compile(protos, ["."])?;

    // Maps are ordered so that equal messages have equal bytes, which the simulator relies on.
    tonic_prost_build::configure()
        .bytes(".")
        .btree_map(".")
        .compile_fds(with_raw_fields(descriptors.clone()))?;

    descriptors.file.retain(|file| file.package() != "quorlog.peer.v1");
    fs::write(Path::new(&env::var("OUT_DIR")?).join("descriptors.bin"), descriptors.encode_to_vec())?;
    Ok(())
}
