//! Keeps an upload from filling the queues of a slow link.
//!
//! Sockets, ssh and routers together hold megabytes. A keepalive that waits behind them, on this
//! connection or on another, comes too late, and a host that is merely far away is taken for dead.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use crate::hypervisor::types::Extent;

/// The data that is on its way should take this long to arrive.
const TARGET_DELAY: Duration = Duration::from_millis(500);
const MIN_WINDOW: usize = 128 << 10;
/// If a fast link suddenly falls to 2 Mbit/s, this much still arrives before the keepalive gives up.
const MAX_WINDOW: usize = 2 << 20;

/// A paced source gives a window of data at a time, and waits for each to arrive before it gives the next.
pub(super) struct Paced<R, F> {
    data: R,
    round_trip: F,
    window: usize,
    given: usize,
    began: Instant,
}

impl<R, F: FnMut()> Paced<R, F> {
    /// `round_trip` returns once the other side has all that was sent before it.
    pub(super) fn new(data: R, round_trip: F) -> Self {
        Self { data, round_trip, window: MIN_WINDOW, given: 0, began: Instant::now() }
    }

    fn wait_if_window_is_full(&mut self) {
        if self.given >= self.window {
            (self.round_trip)();
            self.window = next_window(self.window, self.began.elapsed());
            self.given = 0;
            self.began = Instant::now();
        }
    }
}

impl<R: Read, F: FnMut()> Read for Paced<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wait_if_window_is_full();
        let length = self.data.read(buffer)?;
        self.given += length;
        Ok(length)
    }
}

impl<R: Iterator<Item = Extent>, F: FnMut()> Iterator for Paced<R, F> {
    type Item = Extent;

    fn next(&mut self) -> Option<Extent> {
        self.wait_if_window_is_full();
        let extent = self.data.next()?;
        if let Extent::Data(bytes) = &extent {
            self.given += bytes.len();
        }
        Some(extent)
    }
}

/// The window grows by steps, because a link may let a first burst through faster than it can go on.
fn next_window(window: usize, took: Duration) -> usize {
    let growth = TARGET_DELAY.div_duration_f64(took).min(2.0);
    let wanted = (window as f64 * growth) as usize;
    wanted.clamp(MIN_WINDOW, MAX_WINDOW)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn window_after(rounds: usize, mut window: usize, bytes_per_second: f64) -> usize {
        for _ in 0..rounds {
            window = next_window(window, Duration::from_secs_f64(0.03 + window as f64 / bytes_per_second));
        }
        window
    }

    #[test]
    fn the_window_follows_the_links_rate() {
        assert_eq!(window_after(4, MIN_WINDOW, 125e6), MAX_WINDOW);
        assert_eq!(window_after(1, MAX_WINDOW, 250e3), MIN_WINDOW);
        assert!((900_000..1_000_000).contains(&window_after(20, MIN_WINDOW, 2e6)));
        assert_eq!(next_window(MIN_WINDOW, Duration::ZERO), 2 * MIN_WINDOW);
    }

    #[test]
    fn no_more_than_a_window_is_given_between_round_trips() {
        let data: Vec<u8> = (0..5 * MAX_WINDOW).map(|index| (index % 251) as u8).collect();
        let unconfirmed = std::cell::Cell::new(0);
        let mut paced = Paced::new(&data[..], || unconfirmed.set(0));
        let mut buffer = [0; 4096];
        let mut sent = Vec::new();
        while let length @ 1.. = paced.read(&mut buffer).unwrap() {
            unconfirmed.set(unconfirmed.get() + length);
            assert!(unconfirmed.get() <= MAX_WINDOW);
            sent.extend_from_slice(&buffer[..length]);
        }
        assert!(sent == data);
    }
}
