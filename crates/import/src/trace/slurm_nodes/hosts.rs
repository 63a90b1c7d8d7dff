//! Slurm's short way to write many names.

use crate::trace::MAX_NODES;

/// Of a pattern of names, outside its brackets.
const MAX_STEM_BYTES: usize = 253;

/// Expands `a[01-03,7]b[1-2],c` into at most `most` names.
pub(super) fn expand(list: &str, most: usize) -> Result<Vec<String>, String> {
    let malformed = || format!("{list:?} is not a list of nodes such as node[01-16],big1");
    let too_many = || format!("a cluster has at most {MAX_NODES} nodes");
    let (mut names, mut in_brackets) = (Vec::new(), false);
    let patterns = list.split(|c| {
        in_brackets = c == '[' || in_brackets && c != ']';
        c == ',' && !in_brackets
    });
    for mut rest in patterns.filter(|pattern| !pattern.is_empty()) {
        let mut stems = vec![String::new()];
        if rest.split(['[', ']']).step_by(2).map(|text| text.len() + 1).sum::<usize>()
            > MAX_STEM_BYTES
        {
            return Err(malformed());
        }
        while let Some((text, after)) = rest.split_once('[') {
            let (ranges, after) = after.split_once(']').ok_or_else(malformed)?;
            let mut numbers = Vec::new();
            for range in ranges.split(',') {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let (Ok(from), Ok(to)) = (first.parse::<u32>(), last.parse::<u32>()) else {
                    return Err(malformed());
                };
                let width = first.len().min(10);
                numbers.extend((from..=to).take(most + 1).map(|n| format!("{n:0width$}")));
                if names.len() + stems.len() * numbers.len() > most {
                    return Err(too_many());
                }
            }
            let longer = |stem| numbers.iter().map(move |number| format!("{stem}{text}{number}"));
            (stems, rest) = (stems.iter().flat_map(longer).collect(), after);
        }
        names.extend(stems.into_iter().map(|stem| stem + rest));
    }
    if names.len() > most { Err(too_many()) } else { Ok(names) }
}
