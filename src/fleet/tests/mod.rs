//! Sessions and their supervisors, against the fake host and under a paused clock.

mod connecting;
pub(crate) mod fixture;
mod jobs;
mod surveys;
