//! Retry delays.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Returns the wait after `failures` failures in a row, doubling from `first` to `longest`.
pub fn backoff(first: Duration, longest: Duration, failures: usize) -> Duration {
    let mut delays =
        ExponentialBuilder::new().with_min_delay(first).with_max_delay(longest).without_max_times().build();
    delays.nth(failures.clamp(1, 32) - 1).unwrap_or(longest)
}
