//! Sessions and their supervisors, against the fake host and under a paused clock.

mod connecting;
pub mod fixture;
mod jobs;
mod surveys;
