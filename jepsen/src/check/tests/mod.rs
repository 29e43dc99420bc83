//! Histories written by hand that each checker must reject or accept, and random ones on which the two
//! linearizability checkers must agree.

mod agreement;
mod dedup;
mod durability;
mod format;
mod ingest;
mod linearizability;
mod random;
mod repeats;
mod script;
mod subscription;
