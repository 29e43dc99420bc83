//! One server process, and what the kernel counts about it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

const STOP_PATIENCE: Duration = Duration::from_secs(60);
const LOG_LINES_SHOWN: usize = 5;

/// Dropping it is a `kill -9`.
pub(super) struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub(super) fn spawn(mut command: Command, log: &Path) -> anyhow::Result<Self> {
        let output = File::create(log)?;
        let child = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).spawn();
        let child = child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { child, log: log.to_owned() })
    }

    pub(super) fn check_running(&mut self) -> anyhow::Result<()> {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = String::from_utf8_lossy(&fs::read(&self.log)?).into_owned();
        let last: Vec<_> = log.lines().skip(log.lines().count().saturating_sub(LOG_LINES_SHOWN)).collect();
        bail!("the server ended with {status}, and its log ends:\n{}", last.join("\n"))
    }

    pub(super) async fn stop(mut self) -> anyhow::Result<()> {
        self.check_running()?;
        kill_process(Pid::from_child(&self.child), Signal::TERM)?;
        let start = Instant::now();
        while self.child.try_wait()?.is_none() {
            ensure!(start.elapsed() < STOP_PATIENCE, "the server still runs {STOP_PATIENCE:?} after SIGTERM");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    /// The number after `name:` in one of its files under `/proc`.
    pub(super) fn counter(&self, file: &str, name: &str) -> anyhow::Result<u64> {
        let text = self.read(file)?;
        let value = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        let number = value.and_then(|value| value.split_whitespace().next()?.parse().ok());
        number
            .with_context(|| format!("/proc/{}/{file} has no {name}; has the server ended?", self.child.id()))
    }

    pub(super) fn processor_ticks(&self) -> anyhow::Result<u64> {
        let text = self.read("stat")?;
        // The name in brackets may hold spaces. User and system time are the 12th and 13th fields after it.
        let (_, fields) = text.rsplit_once(')').context("a process's stat has no name")?;
        fields.split_whitespace().skip(11).take(2).map(|ticks| Ok(ticks.parse::<u64>()?)).sum()
    }

    fn read(&self, file: &str) -> anyhow::Result<String> {
        let path = format!("/proc/{}/{file}", self.child.id());
        fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if it has ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
