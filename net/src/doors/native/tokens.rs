//! The `Tokens` service.

use crate::doors::Services;

pub(super) fn mount(_services: &mut Services, _door: &super::Door) {}
