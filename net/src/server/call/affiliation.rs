//! Which cluster the node belongs to. Anyone may know that.

use quorlog_core::model::ClusterId;

use super::Local;

impl Local {
    /// `None` until the node has joined a cluster, and while it is fetching that cluster's data.
    pub async fn cluster(&self) -> Option<ClusterId> {
        Some(self.0.status().await.ok()?.membership?.cluster)
    }
}
