//! Amounts of named resources.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Invalid;
use crate::decimal::{self, Decimal};
use crate::name::check_word;
use crate::scalar::Scalar;

pub const CPU: &str = "cpu";
pub const GPU: &str = "gpu";
pub const MEMORY: &str = "memory";
/// One CPU or one GPU device. These two count in thousandths; all others in whole units.
pub const WHOLE: u64 = 1000;

/// The most of any resource that can be written.
pub const MAX_AMOUNT: u64 = 1 << 60;
/// A reader of JSON or YAML keeps 15 digits of a number with a fraction.
const MAX_EXACT_THOUSANDTHS: u64 = 10u64.pow(15);
const MAX_NAMES: usize = 64;
const SUFFIXES: [(&str, u64); 11] = [
    ("Ei", 1 << 60),
    ("Pi", 1 << 50),
    ("Ti", 1 << 40),
    ("Gi", 1 << 30),
    ("Mi", 1 << 20),
    ("Ki", 1 << 10),
    ("P", 1_000_000_000_000_000),
    ("T", 1_000_000_000_000),
    ("G", 1_000_000_000),
    ("M", 1_000_000),
    ("k", 1000),
];

/// An amount for each named resource. A resource named with zero differs from one not named.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources(BTreeMap<String, u64>);

impl Resources {
    pub fn get(&self, resource: &str) -> Option<u64> {
        self.0.get(resource).copied()
    }

    pub fn set(&mut self, resource: &str, amount: u64) {
        self.0.insert(resource.to_owned(), amount);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(resource, amount)| (resource.as_str(), *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<S: Into<String>> FromIterator<(S, u64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (S, u64)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(resource, amount)| (resource.into(), amount)).collect())
    }
}

fn in_thousandths(resource: &str) -> bool {
    resource == CPU || resource == GPU
}

/// Reads `500m`, `1.5`, `4Gi`, `2G`, `4GB` or `4GiB` into the unit that `resource` counts in.
pub fn parse_amount(resource: &str, text: &str) -> Result<u64, Invalid> {
    let refuse = |why: &str| Invalid::new(format!("{resource} amount {text:?} {why}"));
    let malformed = || refuse("is not an amount; write it like 2, 500m or 4Gi");
    let (number, suffix) = Decimal::split(text.trim()).ok_or_else(malformed)?;
    let suffix = suffix.trim_start();
    let stem = suffix.strip_suffix(['B', 'b']).unwrap_or(suffix);
    let (multiplier, divisor) = match SUFFIXES.iter().find(|(s, _)| s.eq_ignore_ascii_case(stem)) {
        _ if suffix == "m" => (1, 1000),
        Some(_) if in_thousandths(resource) && stem != "k" => return Err(malformed()),
        Some((_, size)) => (u128::from(*size), 1),
        None if stem.is_empty() => (1, 1),
        None => return Err(malformed()),
    };
    let unit = if in_thousandths(resource) { WHOLE } else { 1 };
    let (amount, exact) = number
        .scale(multiplier * u128::from(unit), divisor)
        .filter(|(amount, _)| *amount <= MAX_AMOUNT)
        .ok_or_else(|| refuse("is too large"))?;
    if resource == MEMORY && multiplier == 1 && stem == suffix && (1..1 << 20).contains(&amount) {
        Err(refuse(match suffix {
            "m" => "is under 1Mi, since `m` means thousandths; write M or Mi",
            _ => "is under 1Mi; add a unit, such as Mi or Gi",
        }))
    } else if !exact && multiplier == 1 && resource != MEMORY {
        Err(refuse(if unit == 1 { "must be whole" } else { "is finer than 0.001" }))
    } else {
        Ok(amount)
    }
}

/// The shortest text that [`parse_amount`] reads back as `amount`.
pub fn format_amount(resource: &str, amount: u64) -> String {
    if in_thousandths(resource) {
        return decimal::format(amount, 3);
    } else if resource != MEMORY || amount == 0 {
        return amount.to_string();
    }
    SUFFIXES
        .iter()
        .filter(|(_, size)| amount.is_multiple_of(*size))
        .max_by_key(|(_, size)| *size)
        .map_or_else(|| format!("{amount}B"), |(suffix, size)| format!("{}{suffix}", amount / size))
}

/// Catches `CPU` and `gpus`, which would otherwise be new resources that no node has.
fn check_resource_name(resource: &str) -> Result<(), Invalid> {
    check_word(resource, "./")?;
    let meant = match resource.to_lowercase().as_str() {
        "cpu" | "cpus" => CPU,
        "gpu" | "gpus" => GPU,
        "memory" | "mem" => MEMORY,
        _ => resource,
    };
    if meant == resource {
        Ok(())
    } else {
        Err(Invalid::new(format!("unknown resource `{resource}`; did you mean `{meant}`?")))
    }
}

fn check_count(resources: usize) -> Result<(), Invalid> {
    if resources > MAX_NAMES {
        return Err(Invalid::new(format!("more than {MAX_NAMES} resources")));
    }
    Ok(())
}

/// Reads a map from resource names to whatever `parse` makes of each value.
pub(crate) fn read_map<'de, A: MapAccess<'de>, T>(
    mut map: A,
    parse: impl Fn(&str, &str) -> Result<T, Invalid>,
) -> Result<BTreeMap<String, T>, A::Error> {
    let mut values = BTreeMap::new();
    while let Some(resource) = map.next_key::<String>()? {
        let parse = |text: &str| {
            check_resource_name(&resource)?;
            parse(&resource, text)
        };
        let value = map.next_value_seed(Scalar { expected: "an amount", parse })?;
        values.insert(resource, value);
        check_count(values.len()).map_err(A::Error::custom)?;
    }
    Ok(values)
}

/// One amount as files and the API write it: memory with its unit, all others as numbers.
pub(crate) struct Amount<'a>(pub(crate) &'a str, pub(crate) u64);

impl Serialize for Amount<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            MEMORY => serializer.serialize_str(&format_amount(MEMORY, self.1)),
            CPU | GPU if self.1 > MAX_EXACT_THOUSANDTHS => {
                serializer.serialize_str(&format_amount(self.0, self.1))
            }
            CPU | GPU => decimal::serialize_thousandths(self.1, serializer),
            _ => serializer.serialize_u64(self.1),
        }
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(name, amount)| (name, Amount(name, amount))))
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Amounts;
        impl<'de> Visitor<'de> for Amounts {
            type Value = Resources;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("resources such as {cpu: 2, memory: 4Gi}")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Resources, A::Error> {
                read_map(map, parse_amount).map(Resources)
            }
        }
        deserializer.deserialize_map(Amounts)
    }
}

/// Reads `cpu=8,gpu=2`.
impl FromStr for Resources {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let pair = |item: &str| {
            let (resource, amount) = item.split_once('=').ok_or_else(|| {
                Invalid::new(format!("{item:?} has no amount; write it like cpu=8,memory=16Gi"))
            })?;
            let resource = resource.trim();
            check_resource_name(resource)?;
            Ok((resource.to_owned(), parse_amount(resource, amount)?))
        };
        let items = text.split(',').filter(|item| !item.trim().is_empty());
        let resources: Self = items.map(pair).collect::<Result<_, Invalid>>()?;
        check_count(resources.0.len()).map(|()| resources)
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pair = |(resource, amount)| format!("{resource}={}", format_amount(resource, amount));
        formatter.pad(&self.iter().map(pair).collect::<Vec<_>>().join(","))
    }
}

/// An amount of memory, written as `4Gi`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Memory {
    pub bytes: u64,
}

impl FromStr for Memory {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        parse_amount(MEMORY, text).map(|bytes| Self { bytes })
    }
}

impl Serialize for Memory {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&format_amount(MEMORY, self.bytes))
    }
}

crate::scalar::deserialize_from_text!(Memory, "an amount of memory such as 4Gi");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_amounts_and_writes_them_back() {
        for (resource, text, amount) in [
            (CPU, "500m", 500),
            (CPU, "1.5", 1500),
            (GPU, "0.25", 250),
            (MEMORY, "4Gi", 4 << 30),
            (MEMORY, "4GiB", 4 << 30),
            (MEMORY, "4 gb", 4_000_000_000),
            (MEMORY, "1.5Gi", 3 << 29),
            (MEMORY, "100B", 100),
            (MEMORY, "0", 0),
            ("licence", "3", 3),
        ] {
            assert_eq!(parse_amount(resource, text), Ok(amount), "{text}");
            assert_eq!(parse_amount(resource, &format_amount(resource, amount)), Ok(amount));
        }
    }

    #[test]
    fn what_a_flag_accepts_survives_json() {
        let vast: Resources = "cpu=111111111111111.111".parse().unwrap();
        let json = serde_json::to_string(&vast).unwrap();
        assert_eq!(serde_json::from_str::<Resources>(&json).unwrap(), vast);
        let too_many: String = (0..=MAX_NAMES).map(|index| format!("r{index}=1,")).collect();
        assert!(too_many.parse::<Resources>().is_err());
    }

    #[test]
    fn names_the_cause_of_a_bad_amount() {
        for (text, cause) in [
            ("memory=512", "add a unit"),
            ("memory=512m", "thousandths"),
            ("cpu=4Gi", "not an amount"),
            ("cpu=-1", "not an amount"),
            ("cpu=0.0001", "finer than"),
            ("licence=0.5", "must be whole"),
            ("memory=9999Pi", "too large"),
            ("memory=99999999999999Ei", "too large"),
            ("GPUs=1", "did you mean `gpu`"),
        ] {
            let error = text.parse::<Resources>().unwrap_err();
            assert!(error.message.contains(cause), "{text}: {error}");
        }
    }
}
