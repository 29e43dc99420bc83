//! Compiles every `.proto` file under this folder, with no protoc.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

use prost::Message;
use prost_types::field_descriptor_proto::Type;
use prost_types::{DescriptorProto, FileDescriptorSet};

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
const RAW_FIELDS: [(&str, &str, &str); 5] = [
    // Ensign's two revisions put a message or text here.
    ("ensign.v1beta1", "Subscription", "query"),
    // A list of decoded events would take twice its memory as it grows.
    ("quorlog.v1", "AppendRequest", "events"),
    // These are converted directly, for speed.
    ("quorlog.v1", "ReadResponse", "events"),
    ("quorlog.v1", "SubscribeResponse", "events"),
    ("quorlog.v1", "ConsumeResponse.Delivery", "event"),
];

fn with_raw_fields(mut descriptors: FileDescriptorSet) -> FileDescriptorSet {
    for (package, path, name) in RAW_FIELDS {
        let mut files = descriptors.file.iter_mut().filter(|file| file.package() == package);
        let field = files
            .find_map(|file| find_message(&mut file.message_type, path))
            .and_then(|message| message.field.iter_mut().find(|field| field.name() == name))
            .expect("each raw field exists");
        field.set_type(Type::Bytes);
        field.type_name = None;
    }
    descriptors
}

fn find_message<'a>(messages: &'a mut [DescriptorProto], path: &str) -> Option<&'a mut DescriptorProto> {
    match path.split_once('.') {
        Some((outer, inner)) => find_message(&mut find_message(messages, outer)?.nested_type, inner),
        None => messages.iter_mut().find(|message| message.name() == path),
    }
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
