//! The store, through its public surface, against a plain model.

mod crashes;
mod damage;
mod disk;
mod formats;
mod keys;
mod merges;
mod model;
mod pauses;
mod reads;
mod school;
mod terms;
mod transfer;
mod world;
