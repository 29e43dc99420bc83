//! The last download that has found its object missing or damaged.
//!
//! The node reports it until those blocks can be read, or are no longer needed. A probe of a random block would seldom
//! meet it again, and a sweep sees only sizes.

use super::{Download, ObjectStore};
use crate::fault::Fault;
use crate::store::View;

#[derive(Clone)]
pub(super) struct Loss {
    pub download: Download,
    pub fault: Fault,
}

impl ObjectStore {
    pub(crate) fn loss(&self) -> Option<Fault> {
        self.0.loss.lock().as_ref().map(|loss| loss.fault.clone())
    }

    /// Forgets a loss that is over. It lets go of `view` before it waits for the store.
    pub(crate) fn check_loss(&self, view: View) -> Result<(), Fault> {
        let Some(Loss { download, .. }) = self.0.loss.lock().clone() else { return Ok(()) };
        let is_needed = view.needs(&download)?;
        drop(view);
        if !is_needed || self.read_checked(&download).is_ok() {
            self.0.loss.lock().take_if(|loss| loss.download == download);
        }
        Ok(())
    }
}
