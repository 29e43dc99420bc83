//! A prefix in S3, Google Cloud Storage or Azure Blob Storage, as a [`Place`]. The environment has the credentials.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures::{TryFutureExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use quorlog_core::backup::{Contents, Object, Place};
use quorlog_core::fault::Fault;
use quorlog_core::model::Timestamp;
use tokio::runtime::{Builder, Runtime};

use crate::serve::{Holding, MARKER, SHARD};

/// A marker is one short line. What is longer is someone else's.
const MARKER_BYTES: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cloud {
    Amazon,
    Google,
    Azure,
}

const SCHEMES: [(&str, Cloud); 3] = [("s3", Cloud::Amazon), ("gs", Cloud::Google), ("az", Cloud::Azure)];

/// `SCHEME://BUCKET/PREFIX`. As in the clouds' own tools, the prefix is taken as it is typed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Url {
    scheme: (&'static str, Cloud),
    bucket: String,
    prefix: Path,
}

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = text.trim().split_once("://").and_then(|(typed, rest)| {
            Some((SCHEMES.into_iter().find(|(scheme, _)| scheme.eq_ignore_ascii_case(typed))?, rest))
        });
        let (scheme, rest) = known.ok_or("a URL must start with s3://, gs:// or az://")?;
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        if bucket.is_empty()
            || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
        {
            return Err(format!(
                "expected {}://BUCKET/PREFIX; the endpoint and the keys go in variables such as AWS_ENDPOINT",
                scheme.0
            ));
        }
        let prefix = Path::parse(prefix).map_err(|error| error.to_string())?;
        Ok(Self { scheme, bucket: bucket.to_owned(), prefix })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", format!("{}://{}/{}", self.scheme.0, self.bucket, self.prefix))
    }
}

/// A place blocks, and may be called from a verb's runtime, so its requests have their own.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(1).enable_all().build().expect("a thread can be started")
});

pub(crate) struct Bucket {
    url: Url,
    store: Arc<dyn ObjectStore>,
}

impl Bucket {
    pub fn open(url: &Url) -> anyhow::Result<Self> {
        Self::retrying(url, RetryConfig::default())
    }

    /// A node tries again by itself, and its readers should hear of a failure soon.
    pub fn open_for_node(url: &Url) -> anyhow::Result<Self> {
        Self::retrying(
            url,
            RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(2), ..Default::default() },
        )
    }

    fn retrying(url: &Url, retry: RetryConfig) -> anyhow::Result<Self> {
        // It fails only if this has been done before.
        let _ = Arc::unwrap_or_clone(quorlog_net::client::cryptography()).install_default();
        fn shared(store: impl ObjectStore) -> Arc<dyn ObjectStore> {
            Arc::new(store)
        }
        let store = match url.scheme.1 {
            Cloud::Amazon => AmazonS3Builder::from_env()
                .with_bucket_name(&url.bucket)
                .with_retry(retry)
                .build()
                .map(shared),
            Cloud::Google => GoogleCloudStorageBuilder::from_env()
                .with_bucket_name(&url.bucket)
                .with_retry(retry)
                .build()
                .map(shared),
            Cloud::Azure => MicrosoftAzureBuilder::from_env()
                .with_container_name(&url.bucket)
                .with_retry(retry)
                .build()
                .map(shared),
        };
        Ok(Self {
            url: url.clone(),
            store: store.map_err(explain).with_context(|| format!("cannot open {url}"))?,
        })
    }

    fn call<T: Send + 'static, Request: Future<Output = Result<T, Error>> + Send + 'static>(
        &self,
        request: impl FnOnce(Arc<dyn ObjectStore>) -> Request,
    ) -> Result<T, Error> {
        let ((answer, answered), request) = (mpsc::channel(), request(self.store.clone()));
        RUNTIME.spawn(async move {
            let result = request.await;
            answer.send(result)
        });
        answered.recv().expect("a request is answered")
    }

    /// Adds exactly these bytes of an object to `sink`, part by part as they arrive.
    fn read_into<T: Send + 'static>(
        &self,
        name: &str,
        range: Range<u64>,
        sink: T,
        add: fn(&mut T, &[u8]),
    ) -> Result<T, Fault> {
        let (path, end, length) = (self.shard().join(name), range.end, range.end - range.start);
        let read = self.call(|store| async move {
            let add = |(mut sink, bytes), part: Bytes| {
                add(&mut sink, &part);
                std::future::ready(Ok((sink, bytes + part.len() as u64)))
            };
            let answer = store.get_opts(&path, GetOptions::new().with_range(Some(range)));
            match answer.and_then(|answer| answer.into_stream().try_fold((sink, 0), add)).await {
                Err(_) if store.head(&path).await.is_ok_and(|object| object.size < end) => Ok(None),
                read => read.map(Some),
            }
        });
        match read {
            Ok(Some((sink, bytes))) if bytes == length => Ok(sink),
            Ok(_) => Err(Fault::damaged(name, "it is too short")),
            Err(Error::NotFound { .. }) => Err(Fault::damaged(name, "it is missing")),
            Err(error) => Err(fault("read", name, error)),
        }
    }

    fn marker(&self) -> Path {
        self.url.prefix.clone().join(MARKER)
    }

    fn shard(&self) -> Path {
        self.url.prefix.clone().join(SHARD)
    }

    /// `None` if it has no marker.
    pub fn holding(&self) -> anyhow::Result<Option<Holding>> {
        let marker = self.marker();
        match self.call(|store| async move { store.get_range(&marker, 0..MARKER_BYTES).await }) {
            Ok(marker) => Holding::of_marker(&marker, &self.url).map(Some),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(explain(error)).with_context(|| format!("cannot read {}", self.url)),
        }
    }

    /// Makes sure that it is for backups, and marks it so if it is empty.
    pub fn claim(&self) -> anyhow::Result<()> {
        let (url, prefix, marker) = (&self.url, self.url.prefix.clone(), self.marker());
        // It is listed first, so that a backup that marks it meanwhile is not taken for something foreign.
        let listed = self.call(|store| async move {
            // Consoles make an empty object to stand for a folder.
            store
                .list(Some(&prefix))
                .try_filter(|object| std::future::ready(object.size > 0))
                .try_next()
                .await
        });
        let first = listed.map_err(explain).with_context(|| format!("cannot list {url}"))?;
        if let Some(holding) = self.holding()? {
            ensure!(holding == Holding::Backup, "{url} is a {holding}, not a backup; choose another prefix");
            return Ok(());
        }
        if let Some(ObjectMeta { location, .. }) = first {
            bail!(
                "{url} holds foreign objects, such as {:?}, and no {MARKER}; give a new prefix",
                location.as_ref()
            );
        }
        let marked =
            self.call(|store| async move { store.put(&marker, Holding::Backup.marker().into()).await });
        marked.map(drop).map_err(explain).with_context(|| format!("cannot write to {url}"))
    }
}

/// The library's message with its innermost cause, which it leaves out and which is often all that tells.
fn explain(error: Error) -> anyhow::Error {
    let (message, cause) = (error.to_string(), anyhow::Error::new(error).root_cause().to_string());
    let message = if message.contains(&cause) { message } else { format!("{message}: {cause}") };
    let hint = if message.contains("URL scheme is not allowed") {
        "; for an endpoint with no TLS, set AWS_ALLOW_HTTP=true"
    } else {
        ""
    };
    anyhow::Error::msg(message.replace('\n', " ") + hint)
}

fn fault(action: &'static str, name: &str, error: Error) -> Fault {
    Fault::Io { action, file: name.to_owned(), detail: explain(error).to_string() }
}

impl Place for Bucket {
    fn objects(&self, prefix: &str) -> Result<Vec<Object>, Fault> {
        let (shard, wanted) = (self.shard(), prefix.to_owned());
        let listed = self.call(|store| async move {
            let is_wanted = |object: &Object| object.name.starts_with(&wanted) && !object.name.contains('/');
            let objects = store.list(Some(&shard)).map_ok(|object| Object {
                name: object.location.as_ref().get(shard.as_ref().len() + 1..).unwrap_or_default().to_owned(),
                bytes: object.size,
                written: Timestamp(object.last_modified.timestamp_millis()),
            });
            objects.try_filter(|object| std::future::ready(is_wanted(object))).try_collect().await
        });
        listed.map_err(|error| fault("list", SHARD, error))
    }

    fn get(&self, name: &str, range: Range<u64>) -> Result<Vec<u8>, Fault> {
        // The allocator would keep megabytes that the runtime's thread took and this one freed.
        let buffer = Vec::with_capacity((range.end - range.start) as usize);
        self.read_into(name, range, buffer, Vec::extend_from_slice)
    }

    fn contents(&self, name: &str, length: u64) -> Result<Contents, Fault> {
        self.read_into(name, 0..length, Contents::default(), Contents::extend)
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<(), Fault> {
        self.put_shared(name, Bytes::copy_from_slice(bytes))
    }

    fn put_shared(&self, name: &str, bytes: Bytes) -> Result<(), Fault> {
        // This thread keeps a handle, so that it frees what it has taken.
        let (path, payload) = (self.shard().join(name), bytes.clone().into());
        let stored = self.call(|store| async move { store.put(&path, payload).await });
        stored.map(drop).map_err(|error| fault("store", name, error))
    }

    fn delete(&self, name: &str) -> Result<(), Fault> {
        let path = self.shard().join(name);
        match self.call(|store| async move { store.delete(&path).await }) {
            Ok(()) | Err(Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(fault("delete", name, error)),
        }
    }

    fn is_shared(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_means_the_same_however_it_is_typed() {
        let plain: Url = "s3://bucket/a/b c".parse().unwrap();
        for typed in ["S3://bucket/a/b c", "s3://bucket/a/b c/", " s3://bucket/a/b c\n"] {
            assert_eq!(typed.parse(), Ok(plain.clone()), "{typed}");
        }
        assert_eq!("gs://bucket".parse::<Url>(), "gs://bucket/".parse());
        for typed in [
            "s3:/b",
            "s3://",
            "s3:///q",
            "s3://key:secret@b/q",
            "s3://host:9000/b",
            "s3://b/a//q",
            "s3://b/../q",
            "https://b/q",
        ] {
            assert!(typed.parse::<Url>().is_err(), "{typed}");
        }
    }
}
