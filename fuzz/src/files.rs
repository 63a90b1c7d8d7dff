//! Whole files: each is accepted as something valid, or refused with an error that is safe to show.

use allot_import::{Source, config, trace};
use allot_model::{Config, FileError, YamlFile, printable};
use allot_sim::Workload;
use miette::{GraphicalReportHandler, GraphicalTheme};

use crate::survives_json;

pub(crate) fn yaml(bytes: &[u8]) {
    let Ok(file) = YamlFile::read("file", bytes).inspect_err(show) else { return };
    if let Ok(jobs) = file.jobs().inspect_err(show) {
        survives_json(&jobs);
    }
    if let Ok(config) = file.config().inspect_err(show) {
        survives_yaml(&config);
    }
    // The simulator's reader takes any file, and tells a scenario from a log.
    let source = Source { name: "file.yaml".to_owned(), bytes: bytes.to_vec() };
    Workload::read(&source, None).err().inspect(show);
}

pub(crate) fn queues(bytes: &[u8]) {
    // Slurm's files may be several, so a form feed begins another.
    let source = |(name, part): (char, &[u8])| Source { name: name.into(), bytes: part.to_vec() };
    let sources = Vec::from_iter(('a'..='z').zip(bytes.split(|byte| *byte == 0x0c)).map(source));
    if let Ok(imported) = config::import_all(&sources, None).inspect_err(show) {
        survives_yaml(&imported.config);
    }
}

pub(crate) fn log(bytes: &[u8]) {
    let Ok(source) = Source::read("log", bytes).inspect_err(show) else { return };
    trace::read_nodes(&source).err().inspect(show);
    let Ok(Some(trace)) = trace::read(&source, Default::default()).inspect_err(show) else {
        return;
    };
    assert!(trace.jobs.is_sorted_by_key(|job| job.at));
    trace.nodes.iter().for_each(|node| assert_eq!(node.validate(), Ok(())));
    trace.jobs.iter().for_each(|job| assert_eq!(job.spec.validate(), Ok(())));
}

fn survives_yaml(config: &Config) {
    survives_json(config);
    let text = config.to_yaml().expect("it can be written");
    let read = YamlFile::read("written", text.as_bytes()).and_then(|file| file.config());
    assert_eq!(read.as_ref().map_err(|error| error.to_string()), Ok(config), "{text}");
}

fn show(error: &FileError) {
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::none()).with_wrap_lines(false);
    let mut shown = String::new();
    handler.render_report(&mut shown, error).expect("it can be rendered");
    shown.split('\n').for_each(|line| assert_eq!(printable(line), line));
}
