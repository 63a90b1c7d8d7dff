//! Kubernetes' amounts, and their names and units in allot.

use std::collections::BTreeMap;

use allot_model::{CPU, GPU, Resources, WHOLE};
use serde::Deserialize;
use serde_json::Value;

/// The resource that allot calls `gpu`.
pub(crate) const NVIDIA_GPU: &str = "nvidia.com/gpu";
/// The most that the engine accepts on a node.
pub(crate) const MAX_ON_NODE: u64 = 1 << 50;

const BILLION: u128 = 1_000_000_000;
const MAX_AMOUNT: u128 = 1 << 60;

/// In billionths. Kubernetes adds amounts at this precision, and rounds only the sum.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Quantity(pub(super) u128);

pub(crate) type Quantities = BTreeMap<String, Quantity>;

impl Quantity {
    pub(crate) fn billionths(self) -> i128 {
        self.0.try_into().unwrap_or(i128::MAX)
    }

    pub(crate) fn signed_billionths(text: &str) -> Option<i128> {
        match text.strip_prefix('-').filter(|rest| !rest.starts_with(['+', '-'])) {
            Some(magnitude) => Some(-parse(magnitude)?.billionths()),
            None => Some(parse(text)?.billionths()),
        }
    }
}

impl TryFrom<Value> for Quantity {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let parsed = match &value {
            Value::String(text) => parse(text.trim()),
            other => parse(&other.to_string()),
        };
        parsed.ok_or_else(|| format!("{value} is not an amount such as 2, 500m or 4Gi"))
    }
}

/// A negative amount counts as none, and one that is too large as the largest.
fn parse(text: &str) -> Option<Quantity> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let append = |digits: u128, digit: char| {
        Some(digits.saturating_mul(10).saturating_add(digit.to_digit(10)?.into()))
    };
    let digits = whole.chars().chain(fraction.chars()).try_fold(0, append)?;
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|unit| *unit == suffix);
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let (twos, tens) = match (binary, decimal.iter().position(|unit| *unit == suffix)) {
        (Some(step), _) => (10 * (step + 1), 0),
        (_, Some(step)) => (0, 3 * step as i64 - 9),
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i64>().ok()?.clamp(-99, 99)),
    };
    let (scaled, tens) = (digits.saturating_mul(1 << twos), tens + 9 - fraction.len() as i64);
    let power = 10u128.saturating_pow(tens.unsigned_abs() as u32);
    let billionths = if tens < 0 { scaled.div_ceil(power) } else { scaled.saturating_mul(power) };
    Some(Quantity(if text.starts_with('-') { 0 } else { billionths }))
}

/// Rounds up, as Kubernetes does.
pub(crate) fn to_resources(quantities: &Quantities) -> Resources {
    let convert = |name: &'_ str, Quantity(billionths): Quantity| {
        let (name, amount) = match name {
            CPU => (CPU, billionths.div_ceil(BILLION / u128::from(WHOLE))),
            NVIDIA_GPU | GPU => {
                (GPU, billionths.div_ceil(BILLION).min(1 << 40) * u128::from(WHOLE))
            }
            _ => (name, billionths.div_ceil(BILLION)),
        };
        (name.to_owned(), amount.min(MAX_AMOUNT) as u64)
    };
    quantities.iter().map(|(name, quantity)| convert(name, *quantity)).collect()
}

/// Cut to what still fits no node, so that the sums of many requests do not overflow.
pub(crate) fn to_request(quantities: &Quantities) -> Resources {
    let cut = |(name, amount): (&str, u64)| (name.to_owned(), amount.min(MAX_ON_NODE + 1));
    to_resources(quantities).iter().map(cut).collect()
}

pub(crate) fn covers(room: &Resources, request: &Resources) -> bool {
    request.iter().all(|(name, amount)| room.get(name).unwrap_or(0) >= amount)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn reads_every_spelling_of_an_amount() {
        for (name, written, amount) in [
            ("cpu", json!("250m"), 250),
            ("cpu", json!("100u"), 1),
            ("cpu", json!(1.5), 1500),
            ("cpu", json!("+.5"), 500),
            ("cpu", json!("-1"), 0),
            ("memory", json!("1.5Gi"), 3 << 29),
            ("memory", json!("129e6"), 129_000_000),
            ("memory", json!("1E"), 10u64.pow(18)),
            ("memory", json!("1E3"), 1000),
            ("memory", json!("1001m"), 2),
            ("memory", json!("9e1000"), 1 << 60),
        ] {
            let resources = to_resources(&from_value(json!({name: written})).unwrap());
            assert_eq!(resources.get(name), Some(amount), "{written}");
        }
        let gpus = to_resources(&from_value(json!({NVIDIA_GPU: "2"})).unwrap());
        assert_eq!(gpus.to_string(), "gpu=2");
        for wrong in ["", "Gi", "1GB", "1.2.3", "1e"] {
            assert!(from_value::<Quantity>(json!(wrong)).is_err(), "{wrong}");
        }
    }
}
