//! The JSON objects of a trace or a topology. A number may also stand in quotes.

use allot_model::{CPU, FileError, GPU, MEMORY, Resources, Span, WHOLE};
use serde_json::{Deserializer, Map, Value};

use crate::trace::whole_number;
use crate::{MEBIBYTE, Source};

/// A thousand years.
const MAX_MILLISECONDS: f64 = 3.15e13;

pub(super) struct Object(Map<String, Value>);

/// Whether the file is JSON or meant to be, with one of `keys` near its start and no key that marks
/// a scenario.
pub(super) fn opens_with(source: &Source, keys: &[&str]) -> bool {
    let head = source.head();
    let has = |key: &&str| {
        head.split(&format!("\"{key}\"")).skip(1).any(|rest| rest.trim_start().starts_with(':'))
    };
    head.trim_start().starts_with(['{', '[', '/', '`'])
        && keys.iter().any(has)
        && !["jobs", "resources"].iter().any(has)
}

/// Each object with its line. They may also stand in an array.
pub(super) fn objects(source: &Source) -> impl Iterator<Item = Result<(usize, Object), FileError>> {
    let (bytes, mut offset, mut line) = (&source.bytes[..], 0, 1);
    let lines_in = |bytes: &[u8]| bytes.iter().filter(|byte| **byte == b'\n').count();
    std::iter::from_fn(move || {
        let is_between = |byte: &&u8| byte.is_ascii_whitespace() || b"[,]".contains(byte);
        let start = offset + bytes[offset..].iter().take_while(is_between).count();
        let first_line = line + lines_in(&bytes[offset..start]);
        let mut stream = Deserializer::from_slice(&bytes[start..]).into_iter();
        let parsed = stream.next()?;
        offset = if parsed.is_ok() { start + stream.byte_offset() } else { bytes.len() };
        line = first_line + lines_in(&bytes[start..offset]);
        Some(parsed.map(|map| (first_line, Object(map))).map_err(|error| {
            let cause = error.to_string();
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
            let line = first_line + error.line().saturating_sub(1);
            source.error_at(line, format_args!("this is not a JSON object: {cause}"))
        }))
    })
}

impl Object {
    pub(super) fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub(super) fn text(&self, key: &str) -> Option<String> {
        let text = match self.0.get(key)? {
            Value::Null => return None,
            Value::String(text) => text.trim().to_owned(),
            other => other.to_string(),
        };
        (!text.is_empty()).then_some(text)
    }

    pub(super) fn number(&self, key: &str) -> Result<Option<u64>, String> {
        let parse =
            |text: String| whole_number(&text).map_err(|cause| format!("{key} {text:?} {cause}"));
        self.text(key).map(parse).transpose()
    }

    pub(super) fn span(&self, key: &str) -> Result<Option<Span>, String> {
        let parse = |text: String| match text.parse::<f64>() {
            Ok(value @ 0.0..=MAX_MILLISECONDS) => Ok(Span::from_milliseconds(value as u64)),
            _ => Err(format!("{key} {text:?} is not a number of milliseconds")),
        };
        self.text(key).map(parse).transpose()
    }

    pub(super) fn list(&self, key: &str) -> Result<Vec<Self>, String> {
        let list = self.0.get(key).ok_or_else(|| format!("the key `{key}` is missing"))?;
        let objects = list.as_array().and_then(|items| {
            items.iter().map(|item| item.as_object().cloned().map(Self)).collect()
        });
        objects.ok_or_else(|| format!("{key} is not a list of objects"))
    }

    /// Takes each key that has this prefix, and is none of `others`, as the name of a resource.
    pub(super) fn read_resources(
        &self,
        prefix: &str,
        others: &[&str],
        resources: &mut Resources,
    ) -> Result<(), String> {
        for key in self.0.keys() {
            let (resource, unit) = match key.strip_prefix(prefix) {
                Some("vcores") => (CPU, WHOLE),
                Some("memory-mb" | "memory") => (MEMORY, MEBIBYTE),
                Some("yarn.io/gpu" | "gpu") => (GPU, WHOLE),
                Some(name) if !others.contains(&name) => (name, 1),
                _ => continue,
            };
            if let Some(amount) = self.number(key)? {
                resources.set(resource, amount * unit);
            }
        }
        Ok(())
    }
}
