//! File names with fields, such as `%x-%4a.out`.

/// What `%a` stands for outside an array.
pub(crate) const NO_INDEX: u32 = u32::MAX - 1;
const MAX_WIDTH: usize = 10;

pub(crate) enum Filling {
    Number(u64),
    Text(String),
    /// The name of a number that allot fills in when the job starts.
    Later(&'static str),
}

/// A field for whose letter there is no filling stays as it is written.
pub(crate) fn fill(pattern: &str, mut filling: impl FnMut(char) -> Option<Filling>) -> String {
    if pattern.contains('\\') {
        return pattern.replace('\\', "");
    }
    let (mut name, mut rest) = (String::new(), pattern);
    while let Some((plain, field)) = rest.split_once('%') {
        let from_letter = field.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = &field[..field.len() - from_letter.len()];
        let width = if digits.is_empty() { 0 } else { digits.parse().unwrap_or(MAX_WIDTH) };
        let (width, mut characters) = (width.min(MAX_WIDTH), from_letter.chars());
        name += plain;
        name += &match characters.next().map(|letter| (letter, filling(letter))) {
            None | Some(('%', _)) => "%".to_owned(),
            Some((_, Some(Filling::Number(number)))) => format!("{number:0width$}"),
            Some((_, Some(Filling::Text(text)))) => text,
            Some((_, Some(Filling::Later(what)))) if width == 0 => format!("{{{what}}}"),
            Some((_, Some(Filling::Later(what)))) => format!("{{{what}:{width}}}"),
            Some((letter, None)) => format!("%{digits}{letter}"),
        };
        rest = characters.as_str();
    }
    name + rest
}

/// The fields that are the same wherever and whenever a job's script runs.
pub(crate) fn of_any_script(letter: char, job_name: &str) -> Option<Filling> {
    match letter {
        't' | 'n' => Some(Filling::Number(0)),
        's' => Some(Filling::Text("batch".into())),
        'x' => Some(Filling::Text(job_name.into())),
        _ => None,
    }
}

/// Whether it has a field with one of those letters.
pub(crate) fn names_any(pattern: &str, letters: &[char]) -> bool {
    let mut is_found = false;
    fill(pattern, |letter| {
        is_found |= letters.contains(&letter);
        None
    });
    is_found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_padded_to_ten_digits_at_most_and_a_backslash_turns_fields_off() {
        let filled = |pattern| fill(pattern, |it| (it == 'j').then_some(Filling::Number(7)));
        assert_eq!(filled("%j-%3j-%20j-%%j-%4q"), "7-007-0000000007-%j-%4q");
        assert_eq!(filled("a\\%j%j"), "a%j%j");
    }
}
