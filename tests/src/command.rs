//! Running the binary.

use std::ffi::OsStr;
use std::fs;
use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Command, Stdio};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::wait_for;

/// The binary under test.
#[derive(Clone)]
pub struct Quorlog {
    path: PathBuf,
    ulimit: Option<&'static str>,
    env: Vec<(String, String)>,
}

impl Quorlog {
    /// The binary at `QUORLOG_TEST_BINARY`, or else the one at `built`.
    pub fn new(built: &str) -> Self {
        Self::at(std::env::var_os("QUORLOG_TEST_BINARY").map_or_else(|| built.into(), PathBuf::from))
    }

    /// The binary at `path`, whatever the environment says.
    pub fn at(path: PathBuf) -> Self {
        Self { path, ulimit: None, env: Vec::new() }
    }

    /// The same binary, run under the limit that these arguments of `ulimit` set.
    pub fn under_ulimit(self, arguments: &'static str) -> Self {
        Self { ulimit: Some(arguments), ..self }
    }

    /// The same binary, with these variables in every run.
    pub fn with_env(self, env: Vec<(String, String)>) -> Self {
        Self { env, ..self }
    }

    /// A command with no input, and none of the settings or cloud credentials of whoever runs the tests.
    pub fn command(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new(&self.path);
        if let Some(ulimit) = self.ulimit {
            command = Command::new("sh");
            command.arg("-c").arg(format!(r#"ulimit {ulimit} && exec "$0" "$@""#)).arg(&self.path);
        }
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy().to_ascii_uppercase();
            if ["QUORLOG_", "AWS_", "GOOGLE_", "AZURE_"].iter().any(|prefix| text.starts_with(prefix))
                || text.ends_with("_PROXY")
            {
                command.env_remove(name);
            }
        }
        command.envs(self.env.iter().cloned()).args(args).stdin(Stdio::null());
        command
    }

    /// Runs a command to its end.
    pub fn run(&self, args: &[&str]) -> Finished {
        Process::spawn(&mut self.command(args)).wait()
    }
}

/// A running process, which is killed when this is dropped. Its output goes to files, so it never blocks.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        Self { child, stdout, stderr }
    }

    /// Starts `command` with `input` as its standard input.
    pub fn spawn_with_input(command: &mut Command, input: &[u8]) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input).and_then(|()| file.rewind()).unwrap();
        Self::spawn(command.stdin(file))
    }

    /// Starts `command` with a pipe as its standard input.
    pub fn spawn_with_pipe(command: &mut Command) -> (Self, ChildStdin) {
        let mut process = Self::spawn(command.stdin(Stdio::piped()));
        let pipe = process.child.stdin.take().unwrap();
        (process, pipe)
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its standard output so far.
    pub fn stdout(&self) -> Vec<u8> {
        fs::read(&self.stdout).unwrap()
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap_or_default()).into_owned()
    }

    /// Whether it has not yet ended.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Sends it a signal. It must be running, or its id might be another's by now.
    pub fn signal(&mut self, signal: Signal) {
        assert!(self.is_running(), "the process has ended:\n{}", self.stderr());
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        if signal == Signal::STOP {
            // The signal takes a moment to reach every thread, and until then the process serves on.
            waitpid(Some(Pid::from_child(&self.child)), WaitOptions::UNTRACED).unwrap();
        }
    }

    /// Waits for its end.
    pub fn wait(&mut self) -> Finished {
        let status = wait_for("a process to end", || self.child.try_wait().unwrap());
        Finished { code: status.code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// What a process left.
#[derive(Debug)]
pub struct Finished {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: String,
}

impl Finished {
    /// Asserts success.
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    /// Asserts this exit code, and a message with all of `words`.
    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.stderr);
        for word in words {
            assert!(self.stderr.contains(word), "{word:?} is not in: {}", self.stderr);
        }
        self
    }

    /// Asserts success, and gives standard output as text.
    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.ok().stdout).unwrap()
    }

    /// Asserts success, and parses each line of standard output.
    #[track_caller]
    pub fn json_lines(self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Asserts success, and parses standard output.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }
}
