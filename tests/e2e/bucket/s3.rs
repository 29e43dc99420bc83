//! A real S3 server on loopback, SeaweedFS, behind a relay that can fail.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use parking_lot::Mutex;
use quorlog_tests::{Port, Process, wait_for};
use serde_json::json;
use tempfile::TempDir;

pub const BUCKET: &str = "backups";
const KEYS: (&str, &str) = ("test-key", "test-secret");

/// What the relay does with requests, once it has passed on `bytes_left` of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    None,
    /// It passes on nothing more.
    Stall,
    /// It waits this long before each part.
    Slow(Duration),
    /// It answers with this status, once if `true`.
    Refuse(&'static str, bool),
    /// It closes the connection, once.
    Cut,
    /// It flips a bit, once.
    Flip,
}

pub struct Relay {
    pub trouble: Trouble,
    pub bytes_left: usize,
    /// Whether the trouble has been met.
    pub has_struck: bool,
}

pub struct S3 {
    pub relay: Arc<Mutex<Relay>>,
    endpoint: String,
    _held: (Process, TempDir, [Port; 8]),
}

impl S3 {
    /// Starts `weed`, which must be on the path, with one empty bucket.
    pub fn start() -> Self {
        let (folder, ports) = (tempfile::tempdir().unwrap(), [(); 8].map(|()| Port::reserve()));
        let credentials = [json!({ "accessKey": KEYS.0, "secretKey": KEYS.1 })];
        let identity = json!({ "name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"] });
        fs::write(folder.path().join("s3.json"), json!({ "identities": [identity] }).to_string()).unwrap();
        let mut weed = Command::new("weed");
        weed.env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", folder.path())
            .env("TMPDIR", folder.path());
        weed.current_dir(&folder).args("-logtostderr server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.peers=none".split(' '));
        weed.args(
            "-s3 -s3.config=s3.json -s3.port.iceberg=0 -s3.localSocket=s3.sock -filer.localSocket=filer.sock"
                .split(' '),
        );
        weed.args(["-master.volumeSizeLimitMB=256", "-volume.max=40", "-volume.minFreeSpace=1MiB"]);
        for (server, ports) in ["s3", "filer", "master", "volume"].into_iter().zip(ports.chunks(2)) {
            weed.args([
                format!("-{server}.port={}", ports[0].number()),
                format!("-{server}.port.grpc={}", ports[1].number()),
            ]);
        }
        let mut process = Process::spawn(&mut weed);
        wait_for("the S3 server", || {
            assert!(process.is_running(), "{}", process.stderr());
            TcpStream::connect(ports[0].address()).ok()?;
            // A bucket is a folder of the filer.
            let mut filer = TcpStream::connect(ports[2].address()).ok()?;
            write!(filer, "POST /buckets/{BUCKET}/ HTTP/1.0\r\nContent-Length: 0\r\n\r\n").ok()?;
            std::io::read_to_string(filer).ok().filter(|answer| answer.contains(" 201 "))
        });

        let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), ports[0].address());
        let relay = Arc::new(Mutex::new(Relay { trouble: Trouble::None, bytes_left: 0, has_struck: false }));
        let (endpoint, shared) = (format!("http://{}", listener.local_addr().unwrap()), relay.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (relay, server) = (shared.clone(), TcpStream::connect(&server));
                thread::spawn(move || pass_on(client, server?, &relay));
            }
        });
        Self { relay, endpoint, _held: (process, folder, ports) }
    }

    /// The variables that aim a command at this server. The keys are static, so that it looks for none elsewhere.
    pub fn env(&self) -> Vec<(String, String)> {
        let keys = [("AWS_ACCESS_KEY_ID", KEYS.0), ("AWS_SECRET_ACCESS_KEY", KEYS.1)];
        let way =
            [("AWS_ENDPOINT", &*self.endpoint), ("AWS_ALLOW_HTTP", "true"), ("AWS_REGION", "us-east-1")];
        way.into_iter().chain(keys).map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    pub fn after(&self, bytes_left: usize, trouble: Trouble) {
        *self.relay.lock() = Relay { trouble, bytes_left, has_struck: false };
    }
}

fn pass_on(mut client: TcpStream, mut server: TcpStream, relay: &Mutex<Relay>) -> std::io::Result<()> {
    let (mut answers, mut back) = (server.try_clone()?, client.try_clone()?);
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    thread::spawn(move || std::io::copy(&mut answers, &mut back).and(back.shutdown(Shutdown::Write)));
    let mut buffer = vec![0; 64 << 10];
    while let Ok(count @ 1..) = client.read(&mut buffer) {
        let trouble = relay.lock().meet(count);
        match trouble {
            Trouble::None => {}
            Trouble::Stall => continue,
            Trouble::Slow(delay) => thread::sleep(delay),
            Trouble::Flip => buffer[count / 2] ^= 1,
            Trouble::Cut => break,
            Trouble::Refuse(status, _) => {
                write!(client, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")?;
                std::io::copy(&mut client, &mut std::io::sink())?;
                break;
            }
        }
        server.write_all(&buffer[..count])?;
    }
    server.shutdown(Shutdown::Both)
}

impl Relay {
    fn meet(&mut self, bytes: usize) -> Trouble {
        let trouble = if bytes > self.bytes_left { self.trouble } else { Trouble::None };
        self.bytes_left = self.bytes_left.saturating_sub(bytes);
        self.has_struck |= trouble != Trouble::None;
        if matches!(trouble, Trouble::Cut | Trouble::Flip | Trouble::Refuse(_, true)) {
            self.trouble = Trouble::None;
        }
        trouble
    }
}
