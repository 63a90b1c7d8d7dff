//! The options that a command has, and how their names may be written.

use allot_model::nearest;

/// Lists of entries such as `n,ntasks=` or `jobs|job=`: a letter may stand in front, and other
/// spellings follow a bar. `=` marks an option that needs a value, and `?` one that may have one.
#[derive(Clone, Copy)]
pub(crate) struct Grammar {
    pub(crate) command: &'static str,
    pub(crate) lists: &'static [(Standing, &'static str)],
    /// Entries such as `SBATCH_TIMELIMIT=time`.
    pub(crate) variables: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Standing {
    Honoured,
    /// A job that goes without it still gets all that it needs.
    Harmless,
    Refused,
}

#[derive(Clone, Copy)]
pub(super) struct Known {
    short: Option<char>,
    spellings: &'static str,
    pub(super) needs_value: bool,
    pub(super) takes_value: bool,
    pub(super) standing: Standing,
}

impl Grammar {
    fn known(self) -> impl Iterator<Item = Known> {
        let read = |standing, entry: &'static str| {
            let (short, long) = entry.split_once(',').unwrap_or(("", entry));
            let spellings = long.trim_end_matches(['=', '?']);
            let (needs_value, takes_value) = (long.ends_with('='), spellings != long);
            Known { short: short.chars().next(), spellings, needs_value, takes_value, standing }
        };
        let lists = self.lists.iter().chain(&[(Standing::Honoured, "help|usage V,version")]);
        lists.flat_map(move |(standing, list)| {
            list.split_ascii_whitespace().map(move |entry| read(*standing, entry))
        })
    }

    pub(super) fn short(self, letter: char) -> Result<Known, String> {
        let found = self.known().find(|known| known.short == Some(letter));
        found.ok_or_else(|| format!("{} has no -{letter}", self.command))
    }

    /// A name may be abbreviated, as long as only one option begins so.
    pub(super) fn long(self, written: &str) -> Result<Known, String> {
        let fits = |known: &Known| known.names().any(|name| name.starts_with(written));
        let fitting = Vec::from_iter(self.known().filter(fits));
        match (fitting.iter().find(|known| known.names().any(|it| it == written)), &fitting[..]) {
            (Some(known), _) | (None, [known]) => Ok(*known),
            (None, [first, second, ..]) => {
                Err(format!("--{written} could be --{} or --{}", first.name(), second.name()))
            }
            (None, []) => {
                let meant = nearest(written, self.known().map(Known::name));
                let hint = meant.map(|meant| format!("; did you mean --{meant}?"));
                Err(format!("{} has no --{written}{}", self.command, hint.unwrap_or_default()))
            }
        }
    }

    /// Its options by their standing, for `--help`.
    pub(crate) fn summary(self) -> String {
        let mut text = String::new();
        for (standing, heading) in [
            (Standing::Honoured, "Options, with the meaning that they have in Slurm:"),
            (Standing::Harmless, "These are ignored, with a warning:"),
            (Standing::Refused, "These are refused:"),
        ] {
            let mut all = Vec::from_iter(self.known().filter(|known| known.standing == standing));
            all.sort_by_key(|known| known.name().to_lowercase());
            if !all.is_empty() {
                text += &format!("\n{heading}\n");
            }
            for row in all.chunks(3) {
                let row =
                    String::from_iter(row.iter().map(|known| format!("  {:30}", known.shown())));
                text += &format!("{}\n", row.trim_end());
            }
        }
        text
    }
}

impl Known {
    pub(super) fn name(self) -> &'static str {
        self.names().next().unwrap_or_default()
    }

    fn names(self) -> impl Iterator<Item = &'static str> {
        self.spellings.split('|')
    }

    fn shown(self) -> String {
        let short = self.short.map_or("    ".to_owned(), |letter| format!("-{letter}, "));
        let value = match (self.needs_value, self.takes_value) {
            (true, _) => "=…",
            (false, true) => "[=…]",
            (false, false) => "",
        };
        format!("{short}--{}{value}", self.name())
    }
}
