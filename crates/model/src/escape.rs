//! Shows text that others wrote without letting it steer a terminal or reorder a line.
//!
//! Every output passes through here, except what a task itself prints. The web page has the same
//! rule in `dom.js`.

use std::borrow::Cow;
use std::fmt::Display;

/// `text` on one line, with escapes such as `\n` and `\u{202e}`.
pub fn printable(text: impl Display) -> String {
    escape(&text.to_string(), &[], as_rust).into_owned()
}

/// As [`printable`], for an excerpt of a file, which keeps its lines and tabs.
pub(crate) fn printable_excerpt(text: &str) -> Cow<'_, str> {
    escape(text, &['\n', '\t'], as_rust)
}

/// JSON text with the same value, which is safe to show and which a reader of YAML accepts.
///
/// Serialisers escape only the first 32 characters. Apart from line ends, the others can stand only
/// inside a string, where an escape means the same.
pub fn printable_json(json: &str) -> Cow<'_, str> {
    escape(json, &['\n'], |character| format!("\\u{:04x}", u32::from(character)))
}

fn escape<'a>(text: &'a str, kept: &[char], spell: fn(char) -> String) -> Cow<'a, str> {
    let needs_escape = |character: char| steers(character) && !kept.contains(&character);
    if !text.contains(needs_escape) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) {
            shown += &spell(character);
        } else {
            shown.push(character);
        }
    }
    shown.into()
}

fn as_rust(character: char) -> String {
    character.escape_default().to_string()
}

/// Each of these fits in the four digits of JSON's escapes.
fn steers(character: char) -> bool {
    let sets_direction = matches!(
        character,
        '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
    );
    let breaks_line = matches!(character, '\u{2028}' | '\u{2029}');
    let is_barred_from_yaml = matches!(character, '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    character.is_control() || sets_direction || breaks_line || is_barred_from_yaml
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_what_could_steer_a_terminal() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é"), r"a\u{1b}[2J\nb\u{202e}é");
        assert_eq!(printable("\x7f\u{9b}\u{61c}\u{200f}"), r"\u{7f}\u{9b}\u{61c}\u{200f}");
    }

    #[test]
    fn leaves_other_scripts_and_joined_emoji_alone() {
        let text = "שלום می\u{200c}خواهم 👩\u{200d}🔬";
        assert_eq!(printable(text), text);
    }

    #[test]
    fn json_keeps_its_value() {
        let every: String = ('\0'..=char::MAX).collect();
        let json = serde_json::to_string_pretty(&[&every]).unwrap();
        let shown = printable_json(&json);
        assert!(shown.split('\n').all(|line| !line.contains(steers)));
        assert_eq!(serde_json::from_str::<[String; 1]>(&shown).unwrap(), [every]);
    }
}
