//! Numbers in the paths of a job's output.

/// `path` with `number` for each `{NAME}`, and for each `{NAME:5}` with zeros in front to that width.
pub fn fill_number(path: &str, name: &str, number: u64) -> String {
    let start = format!("{{{name}");
    let mut parts = path.split(&start);
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let width_of = |text: &str| match text.strip_prefix(':') {
            Some(digits) => digits.parse::<u8>().ok().map(usize::from),
            None => text.is_empty().then_some(0),
        };
        filled += &match part.split_once('}').and_then(|(it, rest)| Some((width_of(it)?, rest))) {
            Some((width, rest)) => format!("{number:0width$}{rest}"),
            None => format!("{start}{part}"),
        };
    }
    filled
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_name_is_filled_in() {
        let path = "{task}/{task:3}-{task_id}-{task:x}-{task";
        assert_eq!(fill_number(path, "task", 7), "7/007-{task_id}-{task:x}-{task");
    }
}
