//! A scenario's job: the keys of a job file, and beside them those of its timing.
//!
//! `#[serde(flatten)]` would lose the lines of errors and let unknown keys pass, so the timing's
//! keys are taken out of the map as it streams into [`JobSpec`].

use std::borrow::Cow;
use std::fmt;

use allot_model::{FileError, JobSpec, Span, Time};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{DeserializeSeed, Error, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct WrittenJob {
    #[schemars(flatten)]
    pub(super) spec: JobSpec,
    #[schemars(flatten)]
    pub(super) timing: Timing,
}

#[derive(Default, JsonSchema)]
#[schemars(default)]
pub(super) struct Timing {
    /// When it arrives.
    pub(super) at: Time,
    pub(super) user: Option<String>,
    /// How long each task needs, or a list with one for each. Absent: they never end.
    pub(super) runtime: Option<Runtimes>,
    /// An evicted task is gone so long after it is told, unless the grace period is shorter.
    pub(super) stops_after: Option<Span>,
    /// That many jobs, named `name-0`, `name-1` and so on.
    pub(super) repeat: Option<u32>,
    /// The span between them.
    pub(super) every: Option<Span>,
}

/// One for all tasks, or a list.
pub(super) struct Runtimes(pub(super) Vec<Span>);

const TIMING_KEYS: &[&str] = &["at", "user", "runtime", "stops_after", "repeat", "every"];

impl<'de> Deserialize<'de> for WrittenJob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(JobVisitor)
    }
}

struct JobVisitor;

impl<'de> Visitor<'de> for JobVisitor {
    type Value = WrittenJob;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a job such as {name: train, runtime: 1h}")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<WrittenJob, A::Error> {
        let mut timing = Timing::default();
        let spec = JobSpec::deserialize(Sieve { map, timing: &mut timing, spec_keys: &[] })?;
        Ok(WrittenJob { spec, timing })
    }
}

/// A map without the timing's keys, whose values go to `timing`.
struct Sieve<'a, A> {
    map: A,
    timing: &'a mut Timing,
    spec_keys: &'static [&'static str],
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Sieve<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.map.next_key_seed(KnownKey(self.spec_keys))? {
            match key {
                "at" => self.timing.at = self.map.next_value()?,
                "user" => self.timing.user = self.map.next_value()?,
                "runtime" => self.timing.runtime = self.map.next_value()?,
                "stops_after" => self.timing.stops_after = self.map.next_value()?,
                "repeat" => self.timing.repeat = self.map.next_value()?,
                "every" => self.timing.every = self.map.next_value()?,
                _ => return seed.deserialize(key.into_deserializer()).map(Some),
            }
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}

impl<'de, A: MapAccess<'de>> Deserializer<'de> for Sieve<'_, A> {
    type Error = A::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, A::Error> {
        visitor.visit_map(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        spec_keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        visitor.visit_map(Self { spec_keys, ..self })
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

/// Refuses a key while it is being read, so that the error points at it and not at its job.
struct KnownKey(&'static [&'static str]);

impl<'de> DeserializeSeed<'de> for KnownKey {
    type Value = &'static str;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        let key = String::deserialize(deserializer)?;
        let known = TIMING_KEYS.iter().chain(self.0).copied();
        let refuse =
            || D::Error::custom(FileError::unknown_key(&key, &Vec::from_iter(known.clone())));
        known.clone().find(|known| *known == key).ok_or_else(refuse)
    }
}

impl<'de> Deserialize<'de> for Runtimes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RuntimesVisitor).map(Self)
    }
}

impl JsonSchema for Runtimes {
    fn schema_name() -> Cow<'static, str> {
        "Runtimes".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let span = generator.subschema_for::<Span>();
        json_schema!({"anyOf": [span, {"type": "array", "items": span, "minItems": 1}]})
    }
}

struct RuntimesVisitor;

impl<'de> Visitor<'de> for RuntimesVisitor {
    type Value = Vec<Span>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a duration such as 90s or 1h30m, or a list of them")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Vec<Span>, E> {
        text.parse().map(|span| vec![span]).map_err(E::custom)
    }

    fn visit_u64<E: Error>(self, seconds: u64) -> Result<Vec<Span>, E> {
        self.visit_str(&seconds.to_string())
    }

    fn visit_f64<E: Error>(self, seconds: f64) -> Result<Vec<Span>, E> {
        self.visit_str(&seconds.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, spans: A) -> Result<Vec<Span>, A::Error> {
        let spans = Vec::deserialize(SeqAccessDeserializer::new(spans))?;
        if spans.is_empty() {
            return Err(A::Error::custom(
                "the list is empty; leave it out for tasks that never end",
            ));
        }
        Ok(spans)
    }
}
