//! The client's calls on timers.
