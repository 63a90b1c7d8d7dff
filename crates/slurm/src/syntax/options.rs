//! The options that a command was given, read as `getopt_long` reads them.

use super::grammar::{Grammar, Known, Standing};
use super::{Origin, Remark};

/// In the order of their origins. Of one that is repeated, the last counts.
#[derive(Clone)]
pub(crate) struct Options {
    grammar: Grammar,
    given: Vec<Given>,
}

#[derive(Clone)]
pub(crate) struct Given {
    /// Its whole long name.
    pub(crate) name: &'static str,
    /// Empty if it has none.
    pub(crate) value: String,
    pub(crate) origin: Origin,
    standing: Standing,
}

impl Options {
    pub(crate) fn none(grammar: Grammar) -> Self {
        Self { grammar, given: Vec::new() }
    }

    /// Also gives the words from the first that is no option, which are a program's own.
    pub(crate) fn before_program(
        grammar: Grammar,
        words: Vec<String>,
    ) -> Result<(Self, Vec<String>), Remark> {
        let mut options = Self::of_variables(grammar)?;
        let rest = options.add(&Origin::Flag, words)?;
        Ok((options, rest))
    }

    /// Also gives the words that are no options, wherever they stand.
    pub(crate) fn among_operands(
        grammar: Grammar,
        mut words: Vec<String>,
    ) -> Result<(Self, Vec<String>), Remark> {
        let (mut options, mut operands) = (Self::of_variables(grammar)?, Vec::new());
        loop {
            words = options.add(&Origin::Flag, words)?;
            if words.is_empty() {
                return Ok((options, operands));
            }
            operands.push(words.remove(0));
        }
    }

    fn of_variables(grammar: Grammar) -> Result<Self, Remark> {
        let mut options = Self::none(grammar);
        let entries = grammar.variables.split_ascii_whitespace();
        for (variable, name) in entries.filter_map(|entry| entry.split_once('=')) {
            let Ok(value) = std::env::var(variable) else { continue };
            let origin = Origin::Variable(variable);
            let known = grammar.long(name).map_err(|cause| origin.remark(cause))?;
            let is_off = ["0", "no", "false"].contains(&&*value.to_lowercase());
            if known.needs_value && !value.is_empty() {
                options.put(known, value, &origin);
            } else if !known.needs_value && !is_off {
                options.put(known, String::new(), &origin);
            }
        }
        Ok(options)
    }

    /// Takes words up to the first that is no option, and gives the rest.
    pub(crate) fn add(
        &mut self,
        origin: &Origin,
        words: Vec<String>,
    ) -> Result<Vec<String>, Remark> {
        let mut words = words.into_iter().peekable();
        while let Some(word) = words.next_if(|word| word.len() > 1 && word.starts_with('-')) {
            let added = match word.strip_prefix("--") {
                Some("") => break,
                Some(long) => self.add_long(long, origin, &mut words),
                None => self.add_letters(&word[1..], origin, &mut words),
            };
            added.map_err(|cause| origin.remark(cause))?;
        }
        Ok(words.collect())
    }

    fn add_long(
        &mut self,
        word: &str,
        origin: &Origin,
        later: &mut impl Iterator<Item = String>,
    ) -> Result<(), String> {
        let (name, attached) =
            word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        let known = self.grammar.long(name)?;
        if attached.is_some() && !known.takes_value {
            return Err(format!("--{} takes no value", known.name()));
        }
        self.put(known, value_of(known, attached, later)?, origin);
        Ok(())
    }

    /// Letters may share a dash, up to one that takes a value.
    fn add_letters(
        &mut self,
        word: &str,
        origin: &Origin,
        later: &mut impl Iterator<Item = String>,
    ) -> Result<(), String> {
        let mut letters = word.chars();
        while let Some(letter) = letters.next() {
            let known = self.grammar.short(letter)?;
            let attached = Some(letters.as_str()).filter(|it| known.takes_value && !it.is_empty());
            self.put(known, value_of(known, attached, later)?, origin);
            if known.takes_value {
                break;
            }
        }
        Ok(())
    }

    fn put(&mut self, known: Known, value: String, origin: &Origin) {
        let place = self.given.partition_point(|given| !given.origin.overrides(origin));
        let (name, standing, origin) = (known.name(), known.standing, origin.clone());
        self.given.insert(place, Given { name, value, origin, standing });
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Given> {
        self.given.iter().rfind(|given| given.name == name)
    }

    /// Of options that rule each other out, the one that counts.
    pub(crate) fn last_of(&self, names: &[&str]) -> Option<&Given> {
        self.given.iter().rfind(|given| names.contains(&given.name))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.get(name).map(|given| &*given.value)
    }

    /// What `read` makes of an option's value, if that option is given.
    pub(crate) fn read<T>(
        &self,
        name: &str,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Remark> {
        self.get(name).map(|given| given.read(read)).transpose()
    }

    /// The entries between commas of all its repeats from the strongest origin.
    pub(crate) fn list(&self, name: &str) -> Vec<&str> {
        let origin = self.get(name).map(|given| &given.origin);
        let repeats = self.given.iter().filter(|it| it.name == name && Some(&it.origin) == origin);
        repeats.flat_map(|given| super::values::entries(&given.value)).collect()
    }

    /// Each option once, with the value that counts.
    pub(crate) fn all(&self) -> Vec<&Given> {
        let mut seen = std::collections::BTreeSet::new();
        let mut all = Vec::from_iter(self.given.iter().rev().filter(|it| seen.insert(it.name)));
        all.reverse();
        all
    }

    pub(crate) fn retain(&mut self, keep: impl FnMut(&Given) -> bool) {
        self.given.retain(keep);
    }

    /// Fails for an option that is refused, and gives a warning for each that is ignored.
    pub(crate) fn judge(&self) -> Result<Vec<Remark>, Remark> {
        let mut warnings = Vec::new();
        for given in self.all() {
            match given.standing {
                Standing::Honoured => {}
                Standing::Harmless => warnings.push(given.ignored()),
                Standing::Refused => return Err(given.refused()),
            }
        }
        Ok(warnings)
    }
}

fn value_of(
    known: Known,
    attached: Option<&str>,
    later: &mut impl Iterator<Item = String>,
) -> Result<String, String> {
    match attached {
        Some(value) => Ok(value.to_owned()),
        None if known.needs_value => {
            later.next().ok_or(format!("--{} needs a value", known.name()))
        }
        None => Ok(String::new()),
    }
}

impl Given {
    pub(crate) fn read<T>(
        &self,
        read: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, Remark> {
        read(&self.value).map_err(|cause| self.remark(&cause))
    }

    pub(crate) fn remark(&self, message: &str) -> Remark {
        self.origin.remark(format_args!("--{}: {message}", self.name))
    }

    pub(crate) fn ignored(&self) -> Remark {
        self.remark("allot has nothing like it, so it is ignored")
    }

    pub(crate) fn refused(&self) -> Remark {
        self.remark("allot cannot honour this")
    }
}
