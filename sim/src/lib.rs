//! Deterministic simulation of quorlog under faults.
