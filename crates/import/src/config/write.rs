//! Writes a configuration as a person would: no defaults, and on one line what fits on one.

use allot_model::{Config, Invalid, MEMORY, YamlFile};

use super::entry::{Entry, Shape};
use super::yaml;

const WIDTH: usize = 100;

pub(super) fn compactly(config: &Config) -> Result<String, Invalid> {
    let mut tree = tree_of(config)?;
    let blank = Config {
        partitions: vec![super::draft::partition("")],
        queues: vec![Default::default()],
        ..Config::default()
    };
    let defaults = tree_of(&blank)?;
    let blank_of = |key: &str| defaults.get(key).and_then(|list| list.children.first());
    for section in &mut tree.children {
        match section.key.as_str() {
            "scheduling" => drop_defaults(section, defaults.get("scheduling")),
            "root" => drop_defaults(section, blank_of("queues")),
            key => {
                let blank = blank_of(key);
                section.children.iter_mut().for_each(|item| drop_defaults(item, blank));
            }
        }
    }
    tree.children.retain(|section| !section.children.is_empty());
    let mut lines = Vec::new();
    for section in &tree.children {
        write_entry(section, "", &mut lines);
    }
    let text = if lines.is_empty() { "{}".to_owned() } else { lines.join("\n") };
    // Reading has limits of its own, such as the number of resources in a quota.
    let read = YamlFile::read("the result", text.as_bytes()).and_then(|file| file.config());
    read.map(|_| text).map_err(|error| Invalid::new(format!("allot cannot take {error}")))
}

/// Our own serialiser knows every key and its order.
fn tree_of(config: &Config) -> Result<Entry, Invalid> {
    let documents = yaml::read(&config.to_yaml()?, &|line| line);
    Ok(documents.map_err(|fault| Invalid::new(fault.cause))?.pop().unwrap_or_default())
}

fn drop_defaults(map: &mut Entry, blank: Option<&Entry>) {
    let Some(defaults) = blank else { return };
    map.children.retain(|own| defaults.get(&own.key).is_none_or(|usual| usual.text != own.text));
    for own in &mut map.children {
        match own.key.as_str() {
            "template" => drop_defaults(own, blank),
            "queues" => own.children.iter_mut().for_each(|queue| drop_defaults(queue, blank)),
            _ => {}
        }
    }
}

/// `lead` is what stands before the key: its indentation, and perhaps a list's dash.
fn write_entry(entry: &Entry, lead: &str, lines: &mut Vec<String>) {
    let start = format!("{lead}{}:", quoted(&entry.key));
    let is_table =
        matches!(entry.key.as_str(), "limits" | "partitions") && entry.children.len() > 1;
    let is_block = lead.is_empty() || is_table;
    if let Some(line) = one_line(&start, entry).filter(|_| !is_block && entry.key != "queues") {
        return lines.push(line);
    }
    lines.push(start);
    let indent = " ".repeat(lead.len() + 2);
    for child in &entry.children {
        if entry.shape == Shape::Map {
            write_entry(child, &indent, lines);
        } else if let Some(line) = one_line(&format!("{indent}-"), child) {
            lines.push(line);
        } else {
            for (index, field) in child.children.iter().enumerate() {
                write_entry(
                    field,
                    &format!("{indent}{} ", if index == 0 { '-' } else { ' ' }),
                    lines,
                );
            }
        }
    }
}

fn one_line(start: &str, entry: &Entry) -> Option<String> {
    let line = entry.get("queues").is_none().then(|| format!("{start} {}", flow(entry)))?;
    let is_names =
        entry.shape == Shape::List && entry.children.iter().all(|own| own.children.is_empty());
    (line.len() <= WIDTH || entry.children.is_empty() || is_names).then_some(line)
}

fn flow(entry: &Entry) -> String {
    let children = entry.children.iter();
    match entry.shape {
        Shape::List => format!("[{}]", children.map(flow).collect::<Vec<_>>().join(", ")),
        Shape::Map => {
            let pairs = children.map(|own| format!("{}: {}", quoted(&own.key), flow(own)));
            format!("{{{}}}", pairs.collect::<Vec<_>>().join(", "))
        }
        Shape::Literal => entry.text.clone(),
        _ if entry.key == MEMORY && entry.text == "0" => entry.text.clone(),
        _ => quoted(&entry.text),
    }
}

/// In quotes, unless every reader of YAML takes it for the same text without them.
fn quoted(text: &str) -> String {
    const WORDS: [&str; 9] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n"];
    let is_amount = text.ends_with(|c: char| "%ikMGTPsmhd".contains(c))
        && !text.starts_with("0x")
        && !text.contains(':');
    let is_plain = text.starts_with(|c: char| {
        c.is_alphabetic() || "$_".contains(c) || c.is_ascii_digit() && is_amount
    }) && text.chars().all(|c| c.is_alphanumeric() || "-_./$()%@:".contains(c))
        && !text.ends_with(':')
        && !WORDS.contains(&text.to_lowercase().as_str());
    if is_plain {
        return text.to_owned();
    }
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c == ' ' || c.is_ascii_graphic() || c.is_alphanumeric() => c.to_string(),
        _ => format!("\\U{:08x}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_about_time_and_users_read_back_the_same() {
        let text = "
            scheduling: {fairness: past, usage_half_life: 3d, backfill: evictable}
            root:
              share_among_users: true
              min_run_time: 10m
              user_budget: {gpu_hours: 0.5, per: day}
            queues:
              - name: lab
                budget: {cpu_hours: 50000, gpu_hours: 0, per: quarter}
                limits: {ann: {budget: {cpu_hours: 9, per: year}}}
                allow_non_preemptible: within_guarantee
                template: {order: short, share_among_users: false, min_run_time: 0s}";
        let read = |text: &str| YamlFile::read("file", text.as_bytes()).unwrap().config().unwrap();
        assert_eq!(read(&compactly(&read(text)).unwrap()), read(text));
    }
}
