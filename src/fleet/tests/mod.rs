//! Sessions and their supervisors, against the fake host and under a paused clock.

mod connecting;
mod fixture;
mod jobs;
mod surveys;
