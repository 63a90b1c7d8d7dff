//! The value of `--export`: which of a command's variables its job or step gets.

use allot_model::api::Environment;

/// Those that begin so are always passed on, since commands within the job need them.
const ALWAYS: [&str; 2] = ["SLURM_", "ALLOT_"];

/// Gives the names that are left, unless all are.
pub(crate) fn apply(list: Option<&str>, environment: &mut Environment) -> Option<Vec<String>> {
    let (mut is_all, mut named) = (false, Vec::new());
    for entry in entries(list?) {
        match (entry.split_once('='), &*entry.to_uppercase()) {
            (Some((name, value)), _) => {
                environment.insert(name.to_owned(), value.to_owned());
                named.push(name.to_owned());
            }
            (None, "ALL") => is_all = true,
            (None, "NONE" | "NIL" | "") => {}
            (None, _) => named.push(entry),
        }
    }
    if is_all {
        return None;
    }
    environment
        .retain(|name, _| named.contains(name) || ALWAYS.iter().any(|it| name.starts_with(it)));
    // Drop the entries that name no variable, since one may be the rest of a secret that holds a
    // comma.
    named.retain(|name| environment.contains_key(name));
    Some(named)
}

/// Splits at the commas that stand in no quotes.
fn entries(list: &str) -> Vec<String> {
    let mut quote = None;
    let parts = list.split(|character| {
        if Some(character) == quote {
            quote = None;
        } else if quote.is_none() && ['"', '\''].contains(&character) {
            quote = Some(character);
        }
        character == ',' && quote.is_none()
    });
    let unquoted = |part: &str| match part.split_once('=') {
        Some((name, value)) => format!("{name}={}", unquote(value)),
        None => part.to_owned(),
    };
    parts.map(|part| unquoted(unquote(part))).collect()
}

fn unquote(text: &str) -> &str {
    let within = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or_else(|| within('\'')).unwrap_or(text)
}
