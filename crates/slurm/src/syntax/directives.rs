//! Finds a script's directives, and splits them into words as `sbatch` does.

use super::{Options, Origin, Remark, pbs};

pub const MARK: &str = "#SBATCH";
const PBS_MARK: &str = "#PBS";

/// Adds them to `options`. Gives a warning for each line that looks like one and is passed over.
pub(crate) fn read(script: &str, options: &mut Options) -> Result<Vec<Remark>, Remark> {
    let mut warnings = Vec::new();
    for (text, origin, is_header) in lines(script) {
        let start = text.trim_start().get(..MARK.len());
        match text.strip_prefix(MARK) {
            Some(rest) if is_header => {
                let words = words(rest).map_err(|cause| origin.remark(cause))?;
                if let Some(stray) = options.add(&origin, words)?.first() {
                    return Err(origin.remark(format_args!("{stray:?} is no option")));
                }
            }
            Some(_) => {
                warnings.push(origin.remark("is ignored, since it comes after the first command"))
            }
            None if start.is_some_and(|start| start.eq_ignore_ascii_case(MARK)) => {
                warnings.push(origin.remark("is ignored, since it does not begin `#SBATCH`"))
            }
            None => {}
        }
    }
    Ok(warnings)
}

/// The same for the `#PBS` lines that `sbatch` reads too.
pub(crate) fn read_pbs(script: &str, options: &mut Options) -> Result<Vec<Remark>, Remark> {
    let mut warnings = Vec::new();
    for (text, origin, _) in lines(script).take_while(|(.., is_header)| *is_header) {
        if let Some(rest) = text.strip_prefix(PBS_MARK) {
            let words = words(rest).map_err(|cause| origin.remark(cause))?;
            let (translated, left_out) = pbs::translate(words);
            options.add(&origin, translated)?;
            let warn = |what| origin.remark(format_args!("{PBS_MARK} {what} is ignored"));
            warnings.extend(left_out.iter().map(warn));
        } else if text.starts_with("#BSUB") {
            warnings.push(origin.remark("is ignored, since allot reads no `#BSUB` lines"));
        }
    }
    Ok(warnings)
}

/// Each with whether it comes before the first command.
fn lines(script: &str) -> impl Iterator<Item = (&str, Origin, bool)> {
    script.lines().zip(1..).scan(true, |is_header, (text, number)| {
        let trimmed = text.trim_start();
        *is_header &= trimmed.is_empty() || trimmed.starts_with('#');
        Some((text, Origin::Line(number), *is_header))
    })
}

/// Unlike in a shell, an unquoted `#` begins a comment even inside a word.
fn words(text: &str) -> Result<Vec<String>, &'static str> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match (character, quote) {
            ('\\', _) => word.get_or_insert_default().extend(characters.next()),
            ('"' | '\'', None) => {
                quote = Some(character);
                word.get_or_insert_default();
            }
            _ if Some(character) == quote => quote = None,
            ('#', None) => break,
            (_, None) if character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    words.extend(word);
    if quote.is_some() { Err("a quote is not closed") } else { Ok(words) }
}
