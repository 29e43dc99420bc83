//! Managing the edges that have registered through the Danube door.

use quorlog_proto::native::edges_client::EdgesClient;
use quorlog_proto::native::{DeleteEdgeRequest, GetEdgeRequest, ListEdgesRequest, ResetEdgeRequest};
pub use quorlog_proto::native::{EdgeInfo, EdgeTopic};

use super::{Client, Effect, Error};

impl Client {
    /// Every edge, in order of name.
    pub async fn edges(&self) -> Result<Vec<EdgeInfo>, Error> {
        let mut edges = Vec::<EdgeInfo>::new();
        loop {
            let after = edges.last().map_or("", |last| &last.name);
            let page = self.call(Effect::Read, |attempt| async move {
                let request = attempt.request(ListEdgesRequest { after: after.into(), limit: 0 });
                EdgesClient::new(attempt.channel()).list_edges(request).await
            });
            let page = page.await?;
            let more = page.more && !page.edges.is_empty();
            edges.extend(page.edges);
            if !more {
                return Ok(edges);
            }
        }
    }

    /// An edge with its topics in order of name, or `NotFound`.
    pub async fn edge(&self, edge: &str) -> Result<(EdgeInfo, Vec<EdgeTopic>), Error> {
        let mut topics = Vec::<EdgeTopic>::new();
        loop {
            let after = topics.last().map_or("", |last| &last.name);
            let page = self.call(Effect::Read, |attempt| async move {
                let request =
                    attempt.request(GetEdgeRequest { edge: edge.into(), after: after.into(), limit: 0 });
                EdgesClient::new(attempt.channel()).get_edge(request).await
            });
            let page = page.await?;
            let more = page.more && !page.topics.is_empty();
            topics.extend(page.topics);
            if !more {
                return Ok((page.edge.unwrap_or_default(), topics));
            }
        }
    }

    /// Forgets which offsets a stopped edge has sent, in one topic or in all, and says how many had any.
    pub async fn reset_edge(&self, edge: &str, topic: Option<&str>) -> Result<u64, Error> {
        let reset = self.call(Effect::Manage, |attempt| async move {
            let request =
                attempt.request(ResetEdgeRequest { edge: edge.into(), topic: topic.map(Into::into) });
            EdgesClient::new(attempt.channel()).reset_edge(request).await
        });
        Ok(reset.await?.cleared)
    }

    /// Resets an edge and forgets its registration. Its logs stay.
    pub async fn delete_edge(&self, edge: &str) -> Result<(), Error> {
        let deleted = self.call(Effect::Manage, |attempt| async move {
            let request = attempt.request(DeleteEdgeRequest { edge: edge.into() });
            EdgesClient::new(attempt.channel()).delete_edge(request).await
        });
        deleted.await.map(drop)
    }
}
