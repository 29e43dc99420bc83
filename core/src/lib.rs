//! Every rule of quorlog, with no IO.
