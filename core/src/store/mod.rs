//! Events, their index, and all other replicated state.

mod row;

pub use row::{Key, Row, Table};
