//! Consumers of groups, for the doors.
