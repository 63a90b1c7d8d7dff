//! Reads and writes YAML 1.2, with errors that point at the line.

use std::fmt;
use std::io::Read;
use std::path::Path;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::{NonFiniteFloatPolicy, Spanned};

use crate::{Config, Invalid, JobSpec, printable_json};

mod error;
mod outline;

pub use error::FileError;
use outline::Outline;

const MAX_MEBIBYTES: usize = 64;
const MAX_DEPTH: usize = 48;
/// Keys and values, with aliases expanded.
const MAX_VALUES: usize = 8_000_000;
const MAX_ALIASED_VALUES: usize = 1_000_000;

/// What errors call the file at `path`, and its reader. `-` is standard input.
pub fn open_input(path: &Path) -> Result<(String, Box<dyn Read>), FileError> {
    if path == "-" {
        return Ok(("<stdin>".to_owned(), Box::new(std::io::stdin().lock())));
    }
    let name = path.to_string_lossy().into_owned();
    let file = std::fs::File::open(path).map_err(|error| FileError::new(&name, error))?;
    Ok((name, Box::new(file)))
}

/// The text of a configuration, job file or scenario.
#[derive(Debug, Clone)]
pub struct YamlFile {
    name: String,
    text: String,
}

impl YamlFile {
    /// The limits that a writer has to keep for its file to be read.
    pub const MAX_BYTES: usize = MAX_MEBIBYTES << 20;
    pub const MAX_VALUES: usize = MAX_VALUES;

    /// Reads the file at `path`, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let (name, reader) = open_input(path)?;
        Self::read(&name, reader)
    }

    /// `name` is what errors call the file.
    pub fn read(name: &str, reader: impl Read) -> Result<Self, FileError> {
        let (mut bytes, most) = (Vec::new(), Self::MAX_BYTES);
        let read = reader.take(most as u64 + 1).read_to_end(&mut bytes);
        if read.map_err(|error| FileError::new(name, error))? > most {
            return Err(FileError::new(name, format_args!("is larger than {MAX_MEBIBYTES} MiB")));
        } else if matches!(bytes[..], [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            return Err(FileError::new(name, "is UTF-16; save it as UTF-8"));
        }
        let text = std::str::from_utf8(&bytes).map_err(|error| {
            let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
            FileError::new(name, format_args!("line {line} is not UTF-8 text; save it as UTF-8"))
        })?;
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Ok(Self { name: name.to_owned(), text })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// A valid configuration. An empty file is the default one.
    pub fn config(&self) -> Result<Config, FileError> {
        let config: Config = self.parse()?.unwrap_or_default();
        config.validate().map_err(|invalid| self.locate(&invalid))?;
        Ok(config)
    }

    /// At least one valid job, from any number of documents that each hold a job or a list.
    pub fn jobs(&self) -> Result<Vec<JobSpec>, FileError> {
        let jobs: Vec<_> = self.documents::<Jobs>()?.into_iter().flat_map(|jobs| jobs.0).collect();
        if jobs.is_empty() {
            return Err(FileError::new(&self.name, "holds no job"));
        }
        for (index, job) in jobs.iter().enumerate() {
            job.validate().map_err(|invalid| self.locate_in_job(index, &invalid))?;
        }
        Ok(jobs)
    }

    /// The only document that is not empty, if there is one.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<Option<T>, FileError> {
        let mut documents = self.documents::<Spanned<T>>()?.into_iter();
        match (documents.next(), documents.next()) {
            (first, None) => Ok(first.map(|document| document.value)),
            (_, Some(second)) => {
                let message = "a second document begins here, and this file can hold only one";
                Err(FileError::at(self, Some(second.referenced), message))
            }
        }
    }

    /// Points at `invalid.path`, or at as much of that path as the file spells out.
    pub fn locate(&self, invalid: &Invalid) -> FileError {
        let place = self.outlines().first().map(|document| Outline::find(document, &invalid.path));
        FileError::at(self, place, invalid)
    }

    /// As [`locate`](Self::locate), for a path within one of the file's [`jobs`](Self::jobs).
    pub fn locate_in_job(&self, index: usize, invalid: &Invalid) -> FileError {
        let documents = self.outlines();
        let mut jobs = documents.iter().flat_map(|document| match &document.value {
            Outline::List(jobs) => jobs.as_slice(),
            _ => std::slice::from_ref(document),
        });
        FileError::at(self, jobs.nth(index).map(|job| Outline::find(job, &invalid.path)), invalid)
    }

    /// Only errors need to know where values stand, so they pay for a second reading.
    fn outlines(&self) -> Vec<Spanned<Outline>> {
        self.documents().unwrap_or_default()
    }

    fn documents<T: DeserializeOwned>(&self) -> Result<Vec<T>, FileError> {
        let options = serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_depth: MAX_DEPTH,
                max_nodes: MAX_VALUES,
                max_events: 2 * MAX_VALUES,
                max_documents: MAX_VALUES,
                max_aliases: MAX_ALIASED_VALUES,
                max_merge_keys: MAX_ALIASED_VALUES,
                // Many jobs may share one anchor.
                enforce_alias_anchor_ratio: false,
            },
            alias_limits: serde_saphyr::alias_limits! {
                max_total_replayed_events: MAX_ALIASED_VALUES,
            },
            strict_booleans: true,
            // `[cd, ~]` is two words, and `queues:` with nothing under it is an empty list.
            null_as_string: true,
            leading_zero_numbers_as_strings: true,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            with_snippet: false,
        };
        serde_saphyr::from_multiple_with_options(&self.text, options)
            .map_err(|error| FileError::from_yaml(self, &error))
    }
}

impl Config {
    /// Text that [`YamlFile::config`] reads back as the same configuration. It is safe to show.
    pub fn to_yaml(&self) -> Result<String, Invalid> {
        let options = serde_saphyr::ser_options! { compact_list_indent: false };
        let yaml = serde_saphyr::to_string_with_options(self, options)
            .map_err(|error| Invalid::new(error.to_string()))?;
        if printable_json(&yaml) == yaml {
            return Ok(yaml);
        }
        // An escape counts only in double quotes. JSON, which is YAML too, has them everywhere.
        let json =
            serde_json::to_string_pretty(self).map_err(|error| Invalid::new(error.to_string()))?;
        Ok(format!("{}\n", printable_json(&json)))
    }
}

/// One document of a job file. An untagged enum would lose the lines of errors.
struct Jobs(Vec<JobSpec>);

impl<'de> Deserialize<'de> for Jobs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OneOrMany)
    }
}

struct OneOrMany;

impl<'de> Visitor<'de> for OneOrMany {
    type Value = Jobs;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a job such as {command: [sleep, 5]}, or a list of jobs")
    }

    fn visit_map<A: MapAccess<'de>>(self, job: A) -> Result<Jobs, A::Error> {
        JobSpec::deserialize(MapAccessDeserializer::new(job)).map(|job| Jobs(vec![job]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, jobs: A) -> Result<Jobs, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(jobs)).map(Jobs)
    }
}
