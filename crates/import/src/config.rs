//! Other schedulers' queue files, as our configuration.
//!
//! Every file becomes a tree of entries. A reader takes from it what it understands, and whatever
//! is left becomes a note, so that no setting can be dropped in silence.

use std::fmt;
use std::str::FromStr;

use allot_model::{Config, FileError, Invalid, YamlFile};
use encoding_rs::UTF_8;

mod access;
mod capacity;
mod draft;
mod entry;
mod fair;
mod files;
mod hadoop;
mod merge;
mod names;
mod notes;
mod periods;
mod slurm;
mod values;
mod weights;
mod write;
mod xml;
mod yaml;
mod ytsaurus;
mod yunikorn;

use crate::Source;
use entry::{Entry, Fault, Shape};
use files::Files;
pub use notes::Note;
use notes::Notes;

const MAX_MEBIBYTES: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    YarnCapacity,
    YarnFair,
    Yunikorn,
    Ytsaurus,
    Slurm,
}

/// A valid configuration, and how it differs from the file that it was made from.
#[derive(Debug)]
pub struct Imported {
    pub config: Config,
    /// In the order of their first lines.
    pub notes: Vec<Note>,
}

/// Translates a file, which errors and notes call `name`. With no `format`, its contents decide.
pub fn import(name: &str, bytes: &[u8], format: Option<Format>) -> Result<Imported, FileError> {
    import_all(&[Source { name: name.to_owned(), bytes: bytes.to_vec() }], format)
}

/// As [`import`]. Only Slurm's files may be several.
pub fn import_all(sources: &[Source], format: Option<Format>) -> Result<Imported, FileError> {
    if let Some(large) = sources.iter().find(|source| source.bytes.len() > MAX_MEBIBYTES << 20) {
        return Err(large.error(format_args!("is larger than {MAX_MEBIBYTES} MiB")));
    }
    // A ConfigMap beside YuniKorn's may hold any text.
    let is_slurms = |source: &Source| {
        format == Some(Format::Slurm) || slurm::recognises(source) && !is_yunikorn(&source.bytes)
    };
    let (mut files, mut notes) = (Files::default(), Notes::default());
    let config = match sources {
        [only] if !is_slurms(only) => {
            files = Files::one(&only.name);
            translate(&only.bytes, format, &mut notes)
        }
        [first, ..] if !sources.iter().any(is_slurms) => {
            return Err(first.error("only Slurm's files can be imported together; name one file"));
        }
        _ => {
            if let Some(given) = format.filter(|given| *given != Format::Slurm)
                && let Some(source) = sources.iter().find(|source| is_slurms(source))
            {
                return Err(source.error(format_args!("is in the format slurm, not {given}")));
            }
            slurm::read(sources, &mut files, &mut notes).and_then(|draft| draft.finish(&mut notes))
        }
    };
    let config = config.map_err(|fault| files.error(fault))?;
    Ok(Imported { config, notes: notes.finish(&files) })
}

/// Whether this is YuniKorn's `queues.yaml`, bare or wrapped. No valid file of ours is.
pub fn is_yunikorn(bytes: &[u8]) -> bool {
    let documents = text_of(bytes).and_then(|text| yaml::read(&text, &|line| line));
    documents.is_ok_and(|documents| documents.iter().any(yunikorn::recognises))
}

fn translate(bytes: &[u8], format: Option<Format>, notes: &mut Notes) -> Result<Config, Fault> {
    let text = text_of(bytes)?;
    let mut documents = match text.trim_start().chars().next() {
        None => return Err(Fault::general("is empty")),
        Some('<' | '{') if ytsaurus::is_yson(&text) => {
            return Err(Fault::new(1, "this is YSON; export the tree with `--format json`"));
        }
        Some('<') => vec![xml::read(&text)?],
        Some(_) => yaml::read(&text, &|line| line)?,
    };
    let found = documents.iter().find_map(Format::of);
    let format = match (format, found) {
        (Some(given), Some(found)) if given != found => {
            return Err(Fault::general(format!("is in the format {found}, not {given}")));
        }
        (Some(format), _) | (None, Some(format)) => format,
        (None, None) if YamlFile::read("", bytes).is_ok_and(|file| file.config().is_ok()) => {
            return Err(Fault::general("has no other scheduler's queues; allot reads it as it is"));
        }
        (None, None) => return Err(Fault::general(UNKNOWN_FORMAT)),
    };
    if let Some(second) = documents.get(1).filter(|_| format != Format::Yunikorn) {
        return Err(second.fault("a second document begins here"));
    }
    let mut only = || documents.pop().unwrap_or_default();
    let draft = match format {
        Format::YarnCapacity | Format::YarnFair if found.is_none() => {
            let root = if format == Format::YarnFair { "allocations" } else { "configuration" };
            Err(Fault::new(only().line.max(1), format!("expected the XML element <{root}>")))
        }
        Format::YarnCapacity => capacity::read(only(), notes),
        Format::YarnFair => fair::read(only(), notes),
        Format::Ytsaurus => ytsaurus::read(only(), notes),
        Format::Yunikorn => yunikorn::read(documents, &text, notes),
        Format::Slurm => Err(Fault::general(UNKNOWN_FORMAT)),
    };
    draft?.finish(notes)
}

const UNKNOWN_FORMAT: &str = "is not YARN's capacity-scheduler.xml or fair-scheduler.xml, \
    YuniKorn's queues.yaml, a YTsaurus pool tree, a slurm.conf or what `sacctmgr dump` writes; \
    name its format with --from";

fn text_of(bytes: &[u8]) -> Result<String, Fault> {
    if bytes.len() > MAX_MEBIBYTES << 20 {
        return Err(Fault::general(format!("is larger than {MAX_MEBIBYTES} MiB")));
    }
    let encoding = xmldecl::parse(bytes).unwrap_or(UTF_8);
    let (text, is_malformed) = encoding.decode_without_bom_handling(bytes);
    if is_malformed {
        let readable = text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        let cause = format!("this is not {} text; save the file as UTF-8", encoding.name());
        return Err(Fault::new(readable.split('\n').count(), cause));
    }
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

impl Imported {
    /// The configuration as a person would write it.
    pub fn to_yaml(&self) -> Result<String, Invalid> {
        write::compactly(&self.config)
    }
}

impl Format {
    pub const ALL: [Self; 5] =
        [Self::YarnCapacity, Self::YarnFair, Self::Yunikorn, Self::Ytsaurus, Self::Slurm];

    pub fn name(self) -> &'static str {
        match self {
            Self::YarnCapacity => "yarn-capacity",
            Self::YarnFair => "yarn-fair",
            Self::Yunikorn => "yunikorn",
            Self::Ytsaurus => "ytsaurus",
            Self::Slurm => "slurm",
        }
    }

    fn of(document: &Entry) -> Option<Self> {
        match (document.shape, document.key.as_str()) {
            (Shape::Element, "configuration") => Some(Self::YarnCapacity),
            (Shape::Element, "allocations") => Some(Self::YarnFair),
            (Shape::Element, _) => None,
            _ if yunikorn::recognises(document) => Some(Self::Yunikorn),
            _ => ytsaurus::recognises(document).then_some(Self::Ytsaurus),
        }
    }
}

impl FromStr for Format {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let known = Self::ALL.into_iter().find(|format| format.name() == text);
        known.ok_or_else(|| Invalid::new(format!("unknown format `{text}`")))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
