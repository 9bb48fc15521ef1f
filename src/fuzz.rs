//! Seeded mutation of valid input, for the tests of our parsers. `FUZZ_ROUNDS=1000000` runs more.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

/// Parsers often get these bytes wrong.
const AWKWARD: [&[u8]; 14] = [
    b"\0",
    b"\n",
    b"\r",
    b"\xff\xff\xff\xff",
    b"\x1b[",
    b"\"",
    b"'",
    b"<",
    b"../",
    b"-",
    b"%",
    "\u{e9}".as_bytes(),
    "\u{feff}".as_bytes(),
    b"99999999999999999999999999999999999999999",
];

/// Gives `check` each sample, and then many that are a few edits away from one.
pub(crate) fn mutations(samples: &[&[u8]], check: impl Fn(&[u8])) {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(2000, |rounds| rounds.parse().unwrap());
    for sample in samples {
        check(sample);
    }
    for seed in 0..rounds {
        let input = mutated(samples, &mut Rng::with_seed(seed));
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&input)));
        assert!(outcome.is_ok(), "seed {seed} gave \"{}\"", input.escape_ascii());
    }
}

/// Does as [`mutations`], for a parser of text.
pub(crate) fn text_mutations(samples: &[&str], check: impl Fn(&str)) {
    let samples: Vec<_> = samples.iter().map(|sample| sample.as_bytes()).collect();
    mutations(&samples, |input| check(&String::from_utf8_lossy(input)));
}

/// Returns one of the samples after a few edits, and now and then cut short.
fn mutated(samples: &[&[u8]], random: &mut Rng) -> Vec<u8> {
    let mut input = random.choice(samples).unwrap().to_vec();
    for _ in 0..random.usize(1..6) {
        edit(&mut input, samples, random);
    }
    if random.u8(..16) == 0 {
        input.truncate(random.usize(..=input.len()));
    }
    input
}

/// Replaces a stretch of `input`, which is more often short than long.
fn edit(input: &mut Vec<u8>, samples: &[&[u8]], random: &mut Rng) {
    let start = random.usize(..=input.len());
    let length = random.usize(..64) >> random.u32(..8);
    let end = (start + length).min(input.len());
    let other = random.choice(samples).unwrap();
    let replacement: Vec<u8> = match random.u8(..6) {
        0 => Vec::new(),
        1 => (start..end).map(|_| random.u8(..)).collect(),
        2 => input[start..end].repeat(random.usize(2..40)),
        3 => other[random.usize(..=other.len())..].iter().take(random.usize(..80)).copied().collect(),
        4 => vec![random.u8(b' '..=b'~')],
        _ => random.choice(AWKWARD).unwrap().to_vec(),
    };
    input.splice(start..end, replacement);
}
