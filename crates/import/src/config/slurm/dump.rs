//! The lines of `sacctmgr dump`, as a tree of accounts with their users.

use std::collections::HashMap;

use super::keys;
use crate::config::entry::{Entry, Fault};

pub(super) const ROOT: &str = "root";
const TITLES: [&str; 5] = ["Cluster", "Parent", "Account", "User", "QOS"];
const MAX_ASSOCIATIONS: usize = 500_000;

/// An entry for a line has the line's title as its key, its name as text and its options beneath.
#[derive(Default)]
pub(super) struct Account {
    pub(super) entry: Entry,
    pub(super) users: Vec<Entry>,
    /// Where the dump has them.
    pub(super) children: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Dump {
    /// The root is the first, if there are any.
    accounts: Vec<Account>,
    places: HashMap<String, usize>,
    /// What the last `Parent` line named.
    parent: Option<usize>,
    has_cluster: bool,
    associations: usize,
    qos: Vec<Entry>,
}

pub(super) fn recognises(line: &str) -> bool {
    split_title(line).is_some()
}

fn split_title(line: &str) -> Option<(&'static str, &str)> {
    let (written, rest) = line.split_once('-')?;
    let title = TITLES.into_iter().find(|title| title.eq_ignore_ascii_case(written.trim()))?;
    // A key such as `user-name` is no title.
    rest.starts_with([' ', '\t', '\'', '"']).then_some((title, rest.trim()))
}

impl Dump {
    pub(super) fn is_empty(&self) -> bool {
        self.accounts.is_empty()
    }

    pub(super) fn read(&mut self, line: usize, text: &str) -> Result<(), Fault> {
        let Some((title, rest)) = split_title(text) else { return Ok(()) };
        let mut entry = parse(line, title, rest).map_err(|cause| Fault::new(line, cause))?;
        if title != "User" {
            entry.text = entry.text.to_lowercase();
        }
        if title == "QOS" {
            self.qos.push(entry);
            return Ok(());
        }
        self.add_root(line);
        self.associations += usize::from(title != "Parent");
        match (title, self.parent) {
            _ if self.associations > MAX_ASSOCIATIONS => {
                return Err(
                    entry.fault(format!("a dump has at most {MAX_ASSOCIATIONS} associations"))
                );
            }
            ("Cluster", _) if self.has_cluster => {
                return Err(entry.fault("a second cluster begins here; import one at a time"));
            }
            ("Cluster", _) => {
                self.has_cluster = true;
                self.accounts[0].entry.children.append(&mut entry.children);
            }
            ("Account", _) if entry.text == ROOT => {
                self.accounts[0].entry.children.append(&mut entry.children);
            }
            ("Parent", _) => {
                let unknown =
                    || entry.fault(format!("no line above makes the account {:?}", entry.text));
                self.parent = Some(*self.places.get(&entry.text).ok_or_else(unknown)?);
            }
            (_, None) => return Err(entry.fault("a line such as Parent - 'root' must come first")),
            ("User", Some(parent)) => self.accounts[parent].users.push(entry),
            (_, Some(_)) if self.has(&entry.text) => {
                return Err(entry.fault(format!("the account {:?} is listed twice", entry.text)));
            }
            (_, Some(parent)) => self.add_account(parent, entry),
        }
        Ok(())
    }

    pub(super) fn has(&self, account: &str) -> bool {
        self.places.contains_key(account)
    }

    pub(super) fn add_root(&mut self, line: usize) {
        if self.accounts.is_empty() {
            self.places.insert(ROOT.to_owned(), 0);
            let entry = keys::entry(line, "Cluster", ROOT);
            self.accounts.push(Account { entry, ..Account::default() });
        }
    }

    /// `parent` is a place in the dump, where the root has 0.
    pub(super) fn add_account(&mut self, parent: usize, entry: Entry) {
        let place = self.accounts.len();
        self.accounts[parent].children.push(place);
        self.places.insert(entry.text.clone(), place);
        self.accounts.push(Account { entry, ..Account::default() });
    }

    pub(super) fn take_account(&mut self, place: usize) -> Account {
        std::mem::take(&mut self.accounts[place])
    }

    pub(super) fn take_qos(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.qos)
    }

    pub(super) fn users_mut(&mut self) -> impl Iterator<Item = (&str, &mut Entry)> {
        self.accounts.iter_mut().flat_map(|Account { entry, users, .. }| {
            users.iter_mut().map(|user| (entry.text.as_str(), user))
        })
    }
}

/// Reads `'name':Key=value:Key='value'`.
fn parse(line: usize, title: &str, text: &str) -> Result<Entry, String> {
    let (name, mut rest) = first_value(text)?;
    if name.is_empty() {
        return Err(format!("this {title} has no name"));
    } else if name.contains(char::REPLACEMENT_CHARACTER) {
        return Err("this is not UTF-8 text; save the file as UTF-8".to_owned());
    }
    let mut entry = keys::entry(line, title, name);
    while let Some(option) = rest.strip_prefix(':') {
        let end = option.find(['=', ':', '#']).unwrap_or(option.len());
        let (key, after) = (option[..end].trim(), &option[end..]);
        rest = after;
        if let Some(after) = after.strip_prefix('=') {
            let (value, after) = first_value(after)?;
            entry.children.push(keys::entry(line, key, value));
            rest = after;
        } else if !key.is_empty() {
            return Err(format!("expected Key=Value after a colon, but found {key:?}"));
        }
    }
    Ok(entry)
}

/// The value that `text` begins with, and the rest from its next colon or its comment on.
fn first_value(text: &str) -> Result<(&str, &str), String> {
    let text = text.trim_start();
    if let Some(quote) = text.chars().next().filter(|c| "'\"".contains(*c)) {
        // Slurm does not escape a quote in a description.
        let splits =
            text[1..].match_indices(quote).map(|(end, _)| (&text[1..=end], &text[end + 2..]));
        let mut splits = splits.map(|(value, rest)| (value.trim(), rest.trim_start()));
        let split = splits.find(|(_, rest)| rest.is_empty() || rest.starts_with([':', '#']));
        return split.ok_or_else(|| {
            format!("the quote {quote} is not closed before a colon or the line's end")
        });
    }
    let is_end = |(end, sign): &(usize, &str)| {
        // These colons are part of a time, as in 1:30:00, and of a type, as in gres/gpu:a100=2.
        let is_in_time = text[end + 1..].starts_with(|c: char| c.is_ascii_digit());
        let item = text[..*end].rsplit([',', '=', ':']).next().unwrap_or_default();
        *sign == "#" || !is_in_time && !item.contains('/')
    };
    let end = text.match_indices([':', '#']).find(is_end).map_or(text.len(), |(end, _)| end);
    Ok((text[..end].trim(), &text[end..]))
}
