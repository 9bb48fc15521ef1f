//! Kubernetes quantities as exact integers.

use std::borrow::Cow;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::json;

/// The forms that [`Quantity::from_str`] reads.
const PATTERN: &str = r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$";
const BINARY_SUFFIXES: [&str; 6] = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
const DECIMAL_SUFFIXES: [&str; 6] = ["k", "M", "G", "T", "P", "E"];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity such as 4, \"1.5\" or 8Gi")]
pub struct InvalidQuantity(String);

/// A non-negative number, held in thousandths and rounded up as Kubernetes does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(u128);

impl Quantity {
    pub const fn whole(number: u64) -> Self {
        Self(number as u128 * 1000)
    }

    pub fn floor(self) -> u64 {
        u64::try_from(self.0 / 1000).unwrap_or(u64::MAX)
    }

    pub fn ceil(self) -> u64 {
        u64::try_from(self.0.div_ceil(1000)).unwrap_or(u64::MAX)
    }

    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub fn times(self, factor: Self) -> Self {
        Self(self.0.saturating_mul(factor.0) / 1000)
    }
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        thousandths(text).map(Self).ok_or_else(|| InvalidQuantity(text.to_owned()))
    }
}

/// Parses a quantity. It saturates, so that no value which the schema admits makes its whole object unreadable.
fn thousandths(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let digits_end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(digits_end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let divisor = 10u128.checked_pow(u32::try_from(fraction.len()).ok()?)?;
    Some(digits.saturating_mul(thousandths_per_unit(suffix)?).div_ceil(divisor))
}

fn thousandths_per_unit(suffix: &str) -> Option<u128> {
    if suffix == "m" {
        return Some(1);
    }
    let unit = if suffix.is_empty() {
        1
    } else if let Some(power) = power_of(suffix, BINARY_SUFFIXES) {
        1024u128.pow(power)
    } else if let Some(power) = power_of(suffix, DECIMAL_SUFFIXES) {
        1000u128.pow(power)
    } else {
        let exponent = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
        10u128.saturating_pow(exponent)
    };
    Some(unit.saturating_mul(1000))
}

fn power_of(suffix: &str, suffixes: [&str; 6]) -> Option<u32> {
    let index = suffixes.iter().position(|known| *known == suffix)?;
    Some(index as u32 + 1)
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_multiple_of(1000) { write!(f, "{}", self.0 / 1000) } else { write!(f, "{}m", self.0) }
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "a whole number or a quantity in quotes")]
        enum Written {
            Number(u64),
            Text(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Number(number) => Ok(Self::whole(number)),
            Written::Text(text) => text.parse().map_err(de::Error::custom),
        }
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        // With the keyword `pattern`, the API server would answer a mistake with the regular expression.
        let rule = json!({
            "rule": format!("type(self) == int || self.matches(r'{PATTERN}')"),
            "message": "must be a quantity such as 4, 512Mi or 8Gi; its unit is Ki, Mi, Gi, Ti, k, M, G or T, with no B",
        });
        json_schema!({"x-kubernetes-int-or-string": true, "maxLength": 24, "x-kubernetes-validations": [rule]})
    }
}

/// A size. Sums saturate, so an absurd input reads as "too large" and never wraps round to "fits".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, JsonSchema)]
#[serde(from = "Quantity")]
#[schemars(with = "Quantity", description = "")]
pub struct Bytes(pub u64);

impl Bytes {
    pub const fn kib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 10))
    }

    pub const fn mib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 20))
    }

    pub const fn gib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 30))
    }

    /// QEMU sizes memory in whole MiB, so the ledger must too.
    pub fn rounded_up_to_mib(self) -> Self {
        Self::mib(self.0.div_ceil(1 << 20))
    }

    /// Writes the size for people, with three digits or so.
    pub fn rounded(self) -> String {
        let power = (self.0.max(1).ilog2() / 10) as usize;
        let amount = self.0 as f64 / (1u64 << (10 * power)) as f64;
        let digits = if amount < 100.0 { format!("{amount:.1}") } else { format!("{amount:.0}") };
        let suffix = if power == 0 { "" } else { BINARY_SUFFIXES[power - 1] };
        format!("{}{suffix}", digits.strip_suffix(".0").unwrap_or(&digits))
    }

    pub fn times(self, factor: Quantity) -> Self {
        Self(Quantity::whole(self.0).times(factor).floor())
    }
}

impl From<Quantity> for Bytes {
    fn from(quantity: Quantity) -> Self {
        Self(quantity.ceil())
    }
}

impl Add for Bytes {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Bytes {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Bytes {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self(0), Add::add)
    }
}

impl fmt::Display for Bytes {
    /// Writes the size exactly, in the largest binary unit that divides the size.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.trailing_zeros() / 10) as usize {
            power @ 1..=6 if self.0 > 0 => write!(f, "{}{}", self.0 >> (10 * power), BINARY_SUFFIXES[power - 1]),
            _ => write!(f, "{}", self.0),
        }
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(text: &str) -> u64 {
        Bytes::from(text.parse::<Quantity>().unwrap()).0
    }

    #[test]
    fn reads_sizes_as_people_write_them() {
        assert_eq!(bytes("8Gi"), 8 << 30);
        assert_eq!(bytes("8192Mi"), 8 << 30);
        assert_eq!(bytes("8G"), 8_000_000_000);
        assert_eq!(bytes("8e9"), 8_000_000_000);
        assert_eq!(bytes("1.5Gi"), 1536 << 20);
        assert_eq!(bytes(".5Gi"), 512 << 20);
        assert_eq!(bytes("1Ei"), 1 << 60);
        assert_eq!(bytes("1E"), 1_000_000_000_000_000_000);
        assert_eq!(bytes("1500m"), 2);
        assert_eq!(bytes("1e99"), u64::MAX);
    }

    #[test]
    fn a_number_and_its_quoted_form_agree() {
        let read = |json| serde_json::from_str::<Quantity>(json).unwrap();
        assert_eq!(read("4"), Quantity::whole(4));
        assert_eq!(read("\"4\""), Quantity::whole(4));
    }

    #[test]
    fn refuses_what_is_no_quantity() {
        for text in ["", "banana", "8GB", "8 Gi", "-1", "1.2.3", ".", "Gi", "1e", "8gi"] {
            assert_eq!(text.parse::<Quantity>(), Err(InvalidQuantity(text.into())));
        }
    }

    #[test]
    fn a_printed_size_reads_back_exactly() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let size = (random.u64(..) >> random.u32(..64)) << random.u32(..64);
            assert_eq!(bytes(&Bytes(size).to_string()), size);
        }
        assert_eq!(Bytes::mib(1536).to_string(), "1536Mi");
        assert_eq!(Bytes::mib(16384).to_string(), "16Gi");
    }

    #[test]
    fn overcommit_is_exact() {
        assert_eq!(Bytes::gib(14).times("1.5".parse().unwrap()), Bytes::gib(21));
        assert_eq!(Bytes(u64::MAX).times(Quantity::whole(2)), Bytes(u64::MAX));
    }

    #[test]
    fn fuzzed_text_that_the_schema_admits_is_read_and_prints_as_the_same_number() {
        let schema = regex::Regex::new(PATTERN).unwrap();
        crate::fuzz::text_mutations(&["8Gi", "1.5", "+.5Ki", "12e3", "1500m", "8E"], |text| {
            let read = text.parse::<Quantity>();
            assert!(read.is_ok() || text.len() > 24 || !schema.is_match(text));
            if let Ok(quantity) = read {
                assert_eq!(quantity.to_string().parse(), Ok(quantity));
            }
        });
    }
}
