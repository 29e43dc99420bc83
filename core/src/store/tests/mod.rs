//! The store, through its public surface, against a plain model.

mod crashes;
mod damage;
mod disk;
mod formats;
mod keys;
mod model;
mod pauses;
mod reads;
mod transfer;
mod world;
