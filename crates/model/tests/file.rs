//! Files as people write them, right and wrong.
#![cfg(test)]

use allot_model::{Config, Invalid, YamlFile};
use miette::Diagnostic;

fn file(text: &str) -> YamlFile {
    YamlFile::read("f", text.as_bytes()).unwrap()
}

const CONFIG: &str = "\
scheduling: {grace_period: 1m30s}
partitions: [{name: n, exclusive: false}]
queues:
  - name: y
    weight: 2.5
    guaranteed: {cpu: 500m, memory: 4Gi, gpu: 25%}
    max: 80%
    queues: [{name: 007}, {name: 'null'}]
";

#[test]
fn a_written_configuration_reads_back_the_same() {
    let config = file(CONFIG).config().unwrap();
    assert_eq!((&*config.partitions[0].name, &*config.queues[0].name), ("n", "y"));
    assert_eq!(file(&config.to_yaml().unwrap()).config().unwrap(), config);
}

#[test]
fn the_way_a_file_is_saved_makes_no_difference() {
    for text in [
        format!("\u{feff}{CONFIG}"),
        CONFIG.replace('\n', "\r\n"),
        CONFIG.replace('\n', "\r"),
        format!("---\n# Nothing yet.\n---\n{CONFIG}---\n"),
    ] {
        assert_eq!(file(&text).config().unwrap(), file(CONFIG).config().unwrap(), "{text:?}");
    }
    for text in ["", "# Nothing yet.\n", "{}", "scheduling:\nqueues:\n"] {
        assert_eq!(file(text).config().unwrap(), Config::default(), "{text:?}");
    }
}

#[test]
fn jobs_come_alone_in_lists_and_in_documents() {
    let text = "command: [sleep, 1.50, true]\nenv: {A: 3}\n---\n---\n- &b {name: b}\n- {<<: *b}\n";
    let jobs = file(text).jobs().unwrap();
    assert_eq!(jobs[0].command, ["sleep", "1.50", "true"]);
    assert_eq!(jobs[0].env["A"], "3");
    assert_eq!((jobs.len(), jobs[2].name.as_deref()), (3, Some("b")));
}

#[test]
fn a_bad_configuration_is_refused_at_its_line() {
    for (text, expected) in [
        ("queues:\n- name: a\n  wieght: 2", "f:3:3: unknown key `wieght`; did you mean `weight`?"),
        (
            "queues:\n- fairness: past",
            "f:2:3: `fairness` is set for the whole cluster, and belongs",
        ),
        ("backfill: safe", "f:1:1: `backfill` is set for the whole cluster, and belongs under"),
        ("queues:\n- order: Fair", "f:2:10: unknown value `Fair`; did you mean `fair`?"),
        ("queues:\n- name: a\n- name: a", "f:3:3: queues[1].name: `a` is listed twice"),
        ("queues:\n- name: a\n- weight: 1", "f:3:3: queues[1].name: a name cannot be empty"),
        ("queues:\n- max:\n    cpu: lots", "f:3:10: cpu amount \"lots\" is not an amount"),
        ("queues:\n- name: a\n  partitions:\n    x.y: {}", "f:4:5: queues[0].partitions.x.y: "),
        ("queues: a", "f:1:9: expected a list"),
        ("scheduling: 5", "f:1:13: expected keys with values"),
        ("scheduling: {max_reservations: -1}", "f:1:32: expected a whole number from 0"),
        ("partitions: [{name: a, exclusive: no}]", "f:1:35: expected `true` or `false`"),
        ("queues: []\nqueues: []", "f:2:1: `queues` is given twice"),
        ("queues: []\n---\nqueues: []", "f:3:1: a second document"),
        ("queues: [\n", "f:1:9: unclosed bracket"),
    ] {
        let error = file(text).config().unwrap_err();
        assert!(error.to_string().starts_with(expected), "{text:?}: {error}");
        assert!(error.source_code().is_some(), "{text:?}");
    }
}

#[test]
fn a_bad_job_is_refused_at_its_line() {
    for (text, expected) in [
        ("name: a\n---\n- name: b\n- name: c\n  tasks: 0", "f:5:3: tasks: a job has from 1"),
        ("name: a\ncomand: [x]", "f:2:1: unknown key `comand`; did you mean `command`?"),
        ("command: echo hi", "f:1:10: expected a list"),
        ("command: [[a]]", "f:1:11: expected a single value"),
        ("just words", "f: invalid type: string"),
        ("[]", "f: holds no job"),
    ] {
        let error = file(text).jobs().unwrap_err().to_string();
        assert!(error.starts_with(expected), "{text:?}: {error}");
    }
}

#[test]
fn the_quoted_line_marks_the_key_and_holds_no_control_character() {
    let error = file("# é\u{85}\nname: a\n").locate(&Invalid::new("\u{1b}[2J").at("name"));
    assert_eq!(error.to_string(), "f:2:1: name: \\u{1b}[2J");
    let span = *error.labels().unwrap().next().unwrap().inner();
    let source = error.source_code().unwrap();
    assert_eq!(source.read_span(&span, 0, 0).unwrap().data(), b"name");
    assert!(source.read_span(&span, 1, 1).unwrap().data().starts_with(r"# é\u{85}".as_bytes()));
}

#[test]
fn what_is_too_large_or_not_text_is_refused() {
    let refusal = |reader: &mut dyn std::io::Read| {
        YamlFile::read("f", reader).and_then(|file| file.config()).unwrap_err().to_string()
    };
    let deep = "{queues: [".repeat(100) + &"]}".repeat(100);
    let mut bomb = "queues:\n- &q0 {name: a}\n".to_owned();
    for level in 0..12 {
        bomb += &format!("- &q{} {{queues: [{}]}}\n", level + 1, format!("*q{level},").repeat(9));
    }
    for (error, expected) in [
        (refusal(&mut std::io::repeat(b' ')), "larger than 64 MiB"),
        (refusal(&mut &b"\xff\xfeq\0"[..]), "UTF-16"),
        (refusal(&mut &b"\n# caf\xe9"[..]), "line 2 is not UTF-8"),
        (refusal(&mut deep.as_bytes()), "nest more than 48 deep"),
        (refusal(&mut bomb.as_bytes()), "aliases stand for more than"),
    ] {
        assert!(error.contains(expected), "{error}");
    }
}
