//! End-to-end tests of the quorlog binary.
