//! Lists of nodes, such as `n[01-03,7],gpu1`.

use super::values::number;

/// As many as a job may name.
const MAX_HOSTS: usize = 25_000;
/// No name is longer.
const MAX_DIGITS: usize = 253;

/// Spells out `n[01-03,7],gpu1`.
pub(crate) fn expand(text: &str) -> Result<Vec<String>, String> {
    let (mut all, mut begun, mut rest) = (Vec::new(), vec![String::new()], text);
    while !rest.is_empty() {
        let (plain, after) = rest.split_at(rest.find([',', ' ', '\n', '[']).unwrap_or(rest.len()));
        begun.iter_mut().for_each(|name| name.push_str(plain));
        rest = after.get(1..).unwrap_or_default();
        if after.starts_with('[') {
            let (ranges, later) = rest.split_once(']').ok_or("a bracket is not closed")?;
            let numbers = numbers(ranges, (MAX_HOSTS - all.len().min(MAX_HOSTS)) / begun.len())?;
            let longer =
                begun.iter().flat_map(|name| numbers.iter().map(move |n| format!("{name}{n}")));
            (begun, rest) = (longer.collect(), later);
        } else {
            all.append(&mut begun);
            begun.push(String::new());
        }
    }
    all.append(&mut begun);
    all.retain(|name| !name.is_empty());
    Ok(all)
}

/// Each is as wide as the first of its range.
fn numbers(ranges: &str, most: usize) -> Result<Vec<String>, String> {
    let mut all = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, range) = (first.len().min(MAX_DIGITS), number(first)?..=number(last)?);
        if range.is_empty() {
            return Err(format!("{first}-{last} ends before it begins"));
        }
        all.extend(range.take(most + 1).map(|number| format!("{number:0width$}")));
        if all.len() > most {
            return Err(format!("names more than {MAX_HOSTS} nodes"));
        }
    }
    Ok(all)
}

/// Keeps the order of the names, and any repeats.
pub(crate) fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names = Vec::from_iter(names.into_iter().map(split));
    let are_alike = |one: &Split, next: &Split| one.0 == next.0 && one.2.and(next.2).is_some();
    let follows = |(_, digits, number): &Split, (_, next, _): &Split| {
        let width = digits.len();
        number.is_some_and(|number| format!("{:0width$}", u64::from(number) + 1) == *next)
    };
    let span = |run: &[Split]| match run {
        [first, .., last] => format!("{}-{}", first.1, last.1),
        _ => run[0].1.to_owned(),
    };
    let group = |alike: &[Split]| match alike {
        [(stem, digits, _)] => format!("{stem}{digits}"),
        _ => format!(
            "{}[{}]",
            alike[0].0,
            Vec::from_iter(alike.chunk_by(follows).map(span)).join(",")
        ),
    };
    Vec::from_iter(names.chunk_by(are_alike).map(group)).join(",")
}

/// In the order of [`sort_key`], and each once.
pub(crate) fn compress_sorted<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = Vec::from_iter(names);
    names.sort_by_key(|name| sort_key(name));
    names.dedup();
    compress(names)
}

/// Puts `n2` before `n10`.
pub(crate) fn sort_key(name: &str) -> (&str, Option<u32>, &str) {
    let (stem, digits, number) = split(name);
    (stem, number, digits)
}

/// A name's stem, the digits at its end, and their value.
type Split<'a> = (&'a str, &'a str, Option<u32>);

fn split(name: &str) -> Split<'_> {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = &name[stem.len()..];
    (stem, digits, digits.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_survives_being_spelled_out() {
        for list in ["n[1-3,7],gpu1,login", "n[08-11,9-10]", "n[2,1,1]", "a,a", "r1n[1-2],r2n1"] {
            assert_eq!(compress(expand(list).unwrap().iter().map(String::as_str)), list);
        }
        assert_eq!(compress_sorted(["n10", "m", "n9", "n10"]), "m,n[9-10]");
    }
}
