//! Protobuf. A schema is one `.proto` file, which may import the well-known types and nothing else.
//! Payloads are encodings of one of its messages.

mod evolution;
mod field;
mod numbers;
mod wire;

use prost_reflect::prost::Message;
use prost_reflect::{FileDescriptor, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::{Flaw, NAME_BYTES, NESTING};

/// The name under which the schema's text is compiled.
const FILE: &str = "schema.proto";

pub(super) struct ProtobufSchema {
    file: FileDescriptor,
    message: MessageDescriptor,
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
        check_tokens(text)?;
        // The debug form is the one that has the line and column.
        let flaw = |error: protox::Error| Flaw::new(format!("{error:?}"));
        let file = File::from_source(FILE, text).map_err(flaw)?;
        let declared = file.file_descriptor_proto();
        if declared.package().len() > NAME_BYTES {
            return Err(long_name());
        }
        let is_foreign = |name: &&String| GoogleFileResolver::new().open_file(name).is_err();
        if let Some(name) = declared.dependency.iter().find(is_foreign) {
            return Err(Flaw::new(format!(
                "it imports {name:?}, and only the well-known types can be imported; copy in what it needs"
            )));
        }
        let mut compiler = protox::Compiler::with_file_resolver(Files(file));
        let pool = compiler.open_file(FILE).map_err(flaw)?.descriptor_pool();
        let file = pool.get_file_by_name(FILE).expect("the file has been compiled");
        let first = file.messages().next().ok_or_else(|| Flaw::new("it declares no message"))?;
        let schema = Self { file, message: first };
        let Some(name) = message else { return Ok(schema) };
        schema.for_message(name).ok_or_else(|| Flaw::new(format!("it declares no message {name:?}")))
    }

    pub fn for_message(&self, name: &str) -> Option<Self> {
        let names = [format!("{}.{name}", self.file.package_name()), name.to_owned()];
        let mut found = names.iter().filter_map(|name| self.file.parent_pool().get_message_by_name(name));
        let message = found.find(|message| message.parent_file() == self.file && !message.is_map_entry())?;
        Some(Self { file: self.file.clone(), message })
    }

    /// The message's name without the package, which a later version may change.
    pub fn message(&self) -> &str {
        self.message.full_name()[self.file.package_name().len()..].trim_start_matches('.')
    }

    pub fn is_first(&self) -> bool {
        self.file.messages().next().as_ref() == Some(&self.message)
    }

    /// The size of the well-known types that were compiled with it.
    pub fn imported_bytes(&self) -> usize {
        let imported = self.file.parent_pool().file_descriptor_protos().filter(|file| file.name() != FILE);
        imported.map(Message::encoded_len).sum()
    }
}

/// Bounds nesting and names before the compiler, which recurses into the values of options, sees them.
fn check_tokens(text: &str) -> Result<(), Flaw> {
    let (mut rest, mut depth, mut word, mut dots) = (text.as_bytes(), 0_usize, 0, 0_usize);
    let past = |rest: &[u8], end: &[u8]| {
        rest.windows(end.len()).position(|each| each == end).map_or(rest.len(), |at| at + end.len())
    };
    let mut is_first_word = true;
    while let Some(&byte) = rest.split_off_first() {
        if byte.is_ascii_alphabetic()
            && std::mem::take(&mut is_first_word)
            && byte == b'e'
            && rest.starts_with(b"dition")
        {
            return Err(Flaw::new(
                "Protobuf editions are not supported; write the file with syntax = \"proto3\" or \"proto2\"",
            ));
        }
        word = if byte.is_ascii_alphanumeric() || byte == b'_' { word + 1 } else { 0 };
        // Each part of an option's name is one more level of its value.
        dots = if b"=:;,{}".contains(&byte) { 0 } else { dots + usize::from(byte == b'.') };
        match (byte, rest.first()) {
            (b'{' | b'<' | b'[', _) => depth += 1,
            (b'}' | b'>' | b']', _) => depth = depth.saturating_sub(1),
            (b'/', Some(b'/')) | (b'#', _) => rest = &rest[past(rest, b"\n")..],
            (b'/', Some(b'*')) => rest = &rest[1 + past(&rest[1..], b"*/")..],
            (b'"' | b'\'', _) => {
                while let Some(&inner) = rest.split_off_first().filter(|&&inner| inner != byte) {
                    if inner == b'\\' {
                        rest.split_off_first();
                    }
                }
            }
            _ => {}
        }
        if depth > NESTING {
            return Err(Flaw::too_deep());
        }
        if dots >= NESTING {
            return Err(Flaw::new(format!("a name in it has more than {NESTING} parts")));
        }
        if word > NAME_BYTES {
            return Err(long_name());
        }
    }
    Ok(())
}

fn long_name() -> Flaw {
    Flaw::new(format!("a name in it has more than {NAME_BYTES} bytes"))
}
