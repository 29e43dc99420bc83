//! Generates raft-proto's messages with a parser written in Rust, so that a build needs no protoc.
//!
//! It offers the five calls that raft-proto's build script makes, and nothing else.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// Collects the inputs of one code generation.
#[derive(Default)]
pub struct Builder {
    protos: Vec<PathBuf>,
    includes: Vec<PathBuf>,
}

impl Builder {
    /// Starts with no inputs.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds every `.proto` file in `dir`.
    pub fn search_dir_for_protos(&mut self, dir: &str) -> &mut Self {
        let paths = fs::read_dir(dir).expect("the proto folder").map(|entry| entry.expect("a file").path());
        self.protos.extend(paths.filter(|path| path.extension().is_some_and(|ending| ending == "proto")));
        self
    }

    /// Adds folders in which imports are looked up.
    pub fn includes(&mut self, dirs: &[String]) -> &mut Self {
        self.includes.extend(dirs.iter().map(PathBuf::from));
        self
    }

    /// Does nothing: the parser has Google's descriptors built in.
    pub fn include_google_protos(&mut self) -> &mut Self {
        self
    }

    /// Writes one module for each file, and a `mod.rs` that names them, into `$OUT_DIR/protos`.
    pub fn generate(&self) {
        let out = Path::new(&env::var("OUT_DIR").expect("OUT_DIR")).join("protos");
        fs::create_dir_all(&out).expect("a writable OUT_DIR");
        protobuf_codegen_pure::Codegen::new()
            .out_dir(&out)
            .inputs(&self.protos)
            .includes(&self.includes)
            .customize(protobuf_codegen_pure::Customize { gen_mod_rs: Some(true), ..Default::default() })
            .run()
            .expect("valid .proto files");
    }
}
