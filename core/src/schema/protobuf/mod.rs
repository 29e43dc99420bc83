//! Protobuf. A schema is one `.proto` file, which may import the well-known types and nothing else.
//! Payloads are encodings of one of its messages.

mod bounds;
mod evolution;
mod field;
mod numbers;
mod wire;

use std::collections::BTreeSet;

use prost_reflect::prost::Message;
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{FileDescriptor, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::Flaw;

/// The name under which the schema's text is compiled.
const FILE: &str = "schema.proto";

/// The longest file whose errors of meaning get a line and a column. The compiler searches the file for each
/// error, and there may be one in every few bytes.
const LOCATED_BYTES: usize = 16 << 10;

/// The memory that each byte of an imported file takes.
const IMPORTED_WEIGHT: usize = 32;

pub(super) struct ProtobufSchema {
    file: FileDescriptor,
    message: MessageDescriptor,
    own_bytes: usize,
}

/// Finds the schema and the well-known types, all of which are in memory.
struct Files(File);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if name == FILE { Ok(self.0.clone()) } else { GoogleFileResolver::new().open_file(name) }
    }
}

impl ProtobufSchema {
    /// `message` is a full name, or one without the file's package. With none it is the file's first.
    pub fn parse(text: &str, message: Option<&str>) -> Result<Self, Flaw> {
        let weight = bounds::check_tokens(text)?;
        // The debug form is the one that has the line and column.
        let flaw = |error: protox::Error| Flaw::new(format!("{error:?}"));
        let mut file = File::from_source(FILE, text).map_err(flaw)?;
        let declared = file.file_descriptor_proto();
        let own_bytes = weight.check(declared)?;
        let is_foreign = |name: &&String| GoogleFileResolver::new().open_file(name).is_err();
        if let Some(name) = BTreeSet::from_iter(&declared.dependency).into_iter().find(is_foreign) {
            return Err(Flaw::new(format!(
                "it imports {name:?}, and only the well-known types can be imported; copy in what it needs"
            )));
        }
        if text.len() > LOCATED_BYTES {
            file = File::from_file_descriptor_proto(FileDescriptorProto {
                source_code_info: None,
                ..declared.clone()
            });
        }
        let mut compiler = protox::Compiler::with_file_resolver(Files(file));
        let pool = compiler.open_file(FILE).map_err(flaw)?.descriptor_pool();
        let file = pool.get_file_by_name(FILE).expect("the file has been compiled");
        let first = file.messages().next().ok_or_else(|| Flaw::new("it declares no message"))?;
        let schema = Self { file, message: first, own_bytes };
        let Some(name) = message else { return Ok(schema) };
        schema.for_message(name).ok_or_else(|| Flaw::new(format!("it declares no message {name:?}")))
    }

    pub fn for_message(&self, name: &str) -> Option<Self> {
        let names = [format!("{}.{name}", self.file.package_name()), name.to_owned()];
        let mut found = names.iter().filter_map(|name| self.file.parent_pool().get_message_by_name(name));
        let message = found.find(|message| message.parent_file() == self.file && !message.is_map_entry())?;
        Some(Self { file: self.file.clone(), message, own_bytes: self.own_bytes })
    }

    /// The message's name without the package, which a later version may change.
    pub fn message(&self) -> &str {
        self.message.full_name()[self.file.package_name().len()..].trim_start_matches('.')
    }

    pub fn is_first(&self) -> bool {
        self.file.messages().next().as_ref() == Some(&self.message)
    }

    pub fn size_bytes(&self) -> usize {
        self.own_bytes + IMPORTED_WEIGHT * self.imported_bytes()
    }

    /// The size of the well-known types that were compiled with it.
    pub fn imported_bytes(&self) -> usize {
        let imported = self.file.parent_pool().file_descriptor_protos().filter(|file| file.name() != FILE);
        imported.map(Message::encoded_len).sum()
    }
}
