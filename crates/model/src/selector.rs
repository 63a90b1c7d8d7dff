//! Labels, and the selectors that match them.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::scalar::visit_scalars_as_text;

pub type Labels = BTreeMap<String, String>;

/// For each label, the values of which a node must have one.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Selector(BTreeMap<String, Values>);

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
struct Values(Vec<String>);

impl Selector {
    /// Adds one more value that `label` may have.
    pub fn allow(&mut self, label: &str, value: &str) {
        self.0.entry(label.to_owned()).or_default().0.push(value.to_owned());
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        let has = |label, values: &Values| labels.get(label).is_some_and(|v| values.0.contains(v));
        self.0.iter().all(|(label, values)| has(label, values))
    }

    pub fn terms(&self) -> impl Iterator<Item = (&str, &[String])> {
        self.0.iter().map(|(label, values)| (label.as_str(), values.0.as_slice()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let terms = self.0.iter().map(|(label, values)| format!("{label}={}", values.0.join("|")));
        formatter.pad(&terms.collect::<Vec<_>>().join(","))
    }
}

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OneOrMany)
    }
}

struct OneOrMany;

impl<'de> Visitor<'de> for OneOrMany {
    type Value = Values;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a label's value, or a list of them")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Values, E> {
        Ok(Values(vec![text.to_owned()]))
    }

    visit_scalars_as_text!();

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Values, A::Error> {
        let mut values = Vec::new();
        while let Some(text) = items.next_element()? {
            values.push(text);
        }
        if values.is_empty() {
            return Err(A::Error::custom("an empty list matches no node"));
        }
        Ok(Values(values))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_matches_the_label_that_is_written_the_same() {
        let selector: Selector = serde_json::from_str(r#"{"cuda": 11.0, "rack": 7}"#).unwrap();
        let labels = [("cuda", "11.0"), ("rack", "7")].map(|(k, v)| (k.to_owned(), v.to_owned()));
        assert!(selector.matches(&labels.into()));
    }
}
