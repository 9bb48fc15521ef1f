//! The jobs of a migration, each on two hosts. In order, they are `prepare`, `live` or `cold`, `settle` and `clean`.

mod clean;
mod cold;
mod convergence;
mod image;
mod live;
mod ops;
mod prepare;
mod settle;

pub use clean::{Cleaning, OtherCopy};
pub use image::EqualImages;
pub use ops::{Migrate, MigrationOps, Report};
pub use prepare::{Destination, Prepared};
pub use settle::{Settled, Terms};
