//! Histories, a reference model, checkers, and a harness for real processes.
