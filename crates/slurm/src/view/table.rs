//! Columns, as the formats of `squeue`, `sinfo` and `sacct` choose them.

use std::cmp::Ordering;
use std::iter::repeat_n;

use allot_model::printable;

use crate::say;
use crate::site::Site;
use crate::syntax::{Options, values};

/// Of a column of `--Format` that names none.
const USUAL_WIDTH: usize = 20;
const MAX_WIDTH: usize = 100_000;

pub(crate) struct Field<T> {
    /// A letter for `--format`, and names for `--Format`, with spaces between.
    names: &'static str,
    title: &'static str,
    /// For accounting's commands. Below zero, it is aligned to the left.
    width: i32,
    value: fn(&T, &Site) -> String,
    /// A value that is too wide pushes the later columns on, and is not cut.
    overflows: bool,
}

pub(crate) struct Table<'a, T> {
    columns: Vec<Column<'a, T>>,
    /// Before the first column.
    prefix: String,
    manner: Manner,
}

struct Column<'a, T> {
    field: &'a Field<T>,
    width: Width,
    is_right: bool,
    suffix: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Width {
    Free,
    Fixed(usize),
    /// That of its widest value, and at least that of `PARTITION`.
    Fitted,
}

#[derive(PartialEq, Eq)]
enum Manner {
    Plain,
    /// Dashes stand under the titles, and a value that is cut ends in `+`.
    Ruled,
}

impl<T> Field<T> {
    pub(crate) fn new(
        names: &'static str,
        title: &'static str,
        value: fn(&T, &Site) -> String,
    ) -> Self {
        Self { names, title, width: 0, value, overflows: false }
    }

    /// For accounting's commands, in which the title is the name.
    pub(crate) fn titled(title: &'static str, width: i32, value: fn(&T, &Site) -> String) -> Self {
        Self { names: "", title, width, value, overflows: false }
    }

    pub(crate) fn overflowing(self) -> Self {
        Self { overflows: true, ..self }
    }

    pub(crate) fn title(&self) -> &'static str {
        self.title
    }

    pub(crate) fn value(&self, row: &T, site: &Site) -> String {
        (self.value)(row, site)
    }

    fn has_letter(&self, letter: char) -> bool {
        self.names.split(' ').any(|name| name.len() == 1 && name.starts_with(letter))
    }

    fn has_name(&self, written: &str) -> bool {
        self.names.split(' ').any(|name| name.len() > 1 && name.eq_ignore_ascii_case(written))
    }
}

impl<'a, T> Table<'a, T> {
    /// By `--format` or `--Format`, or else by `usual`.
    pub(crate) fn chosen(fields: &'a [Field<T>], options: &Options, usual: &str) -> Self {
        match options.last_of(&["format", "Format"]) {
            Some(given) if given.name == "Format" => Self::of_names(fields, &given.value),
            given => Self::of_letters(fields, given.map_or(usual, |given| &given.value)),
        }
    }

    /// Reads `%.18i %9P|%j`.
    fn of_letters(fields: &'a [Field<T>], format: &str) -> Self {
        let find = |letter| fields.iter().find(|field| field.has_letter(letter));
        if format == "%all" {
            let letters = ('a'..='z').chain('A'..='Z').filter(|letter| find(*letter).is_some());
            return Self::of_letters(
                fields,
                &Vec::from_iter(letters.map(|it| format!("%{it}"))).join("|"),
            );
        }
        let mut parts = format.split('%');
        let prefix = parts.next().unwrap_or_default().to_owned();
        let column = |part: &str| {
            let (is_right, width, rest) = read_width(part);
            let mut characters = rest.chars();
            let field = or_complain(characters.next().and_then(find), part)?;
            Some(Column { field, width, is_right, suffix: characters.collect() })
        };
        let columns = parts.filter(|part| !part.is_empty()).filter_map(column).collect();
        Self { columns, prefix, manner: Manner::Plain }
    }

    /// Reads `jobid:.10,name:|`.
    fn of_names(fields: &'a [Field<T>], format: &str) -> Self {
        let column = |entry: &str| {
            let (name, (is_right, width, suffix)) = match entry.split_once(':') {
                Some((name, rest)) => (name, read_width(rest)),
                None => (entry, (false, Width::Fixed(USUAL_WIDTH), "")),
            };
            let field = or_complain(fields.iter().find(|field| field.has_name(name.trim())), name)?;
            Some(Column { field, width, is_right, suffix: suffix.to_owned() })
        };
        let columns = format.split(',').filter(|it| !it.is_empty()).filter_map(column).collect();
        Self { columns, prefix: String::new(), manner: Manner::Plain }
    }

    /// Reads `JobID,State%20,NodeList%-30`. With a `delimiter` there are no widths, and the flag
    /// beside it says whether one also ends each line.
    pub(crate) fn of_titles(
        fields: &'a [Field<T>],
        format: &str,
        delimiter: Option<(&str, bool)>,
    ) -> Result<Self, String> {
        let mut columns = Vec::new();
        for entry in values::entries(format).flat_map(str::split_whitespace) {
            let (name, width) = entry.split_once('%').unwrap_or((entry, ""));
            let lower = |field: &Field<T>| field.title.replace(' ', "").to_lowercase();
            let (name, is_all) = (name.to_lowercase(), name.eq_ignore_ascii_case("all"));
            let exact = fields.iter().find(|field| lower(field) == name);
            let field = exact.or(fields.iter().find(|field| lower(field).starts_with(&name)));
            let field = field.ok_or_else(|| format!("Invalid field requested: \"{entry}\""));
            for field in if is_all { fields } else { std::slice::from_ref(field?) } {
                let width = width.parse().ok().filter(|it| *it != 0).unwrap_or(field.width);
                let fixed = Width::Fixed(MAX_WIDTH.min(width.unsigned_abs() as usize));
                columns.push(Column {
                    field,
                    width: if delimiter.is_some() { Width::Free } else { fixed },
                    is_right: width > 0,
                    suffix: delimiter.map_or(" ", |(text, _)| text).to_owned(),
                });
            }
        }
        if let (Some(last), Some((_, false))) = (columns.last_mut(), delimiter) {
            last.suffix.clear();
        }
        let manner = if delimiter.is_some() { Manner::Plain } else { Manner::Ruled };
        Ok(Self { columns, prefix: String::new(), manner })
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &'a Field<T>> {
        self.columns.iter().map(|column| column.field)
    }

    pub(crate) fn render(&self, rows: &[T], site: &Site, has_header: bool) -> String {
        let width = |column: &Column<'_, T>| match column.width {
            Width::Free => None,
            Width::Fixed(width) => Some(width),
            Width::Fitted => {
                let widths = rows.iter().map(|row| column.field.value(row, site).chars().count());
                widths.chain(["PARTITION".len()]).max()
            }
        };
        let (widths, mut text) = (Vec::from_iter(self.columns.iter().map(width)), String::new());
        let mut line = |is_title: bool, cell: &dyn Fn(&Field<T>, usize) -> String| {
            text += &self.prefix;
            for (column, width) in self.columns.iter().zip(&widths) {
                let marks_cuts = !is_title && self.manner == Manner::Ruled;
                let value = cell(column.field, width.unwrap_or(0));
                let overflows = !is_title && column.field.overflows && Some(value.len()) > *width;
                column.write(&value, width.filter(|_| !overflows), marks_cuts, &mut text);
            }
            text.push('\n');
        };
        if has_header {
            line(true, &|field, _| field.title.to_owned());
        }
        if has_header && self.manner == Manner::Ruled {
            line(true, &|_, width| "-".repeat(width));
        }
        for row in rows {
            line(false, &|field, _| printable(field.value(row, site)));
        }
        text
    }
}

impl<T> Column<'_, T> {
    fn write(&self, value: &str, width: Option<usize>, marks_cuts: bool, text: &mut String) {
        let length = value.chars().count();
        let width = width.unwrap_or(length);
        let (padding, is_marked) =
            (repeat_n(' ', width.saturating_sub(length)), marks_cuts && length > width);
        let cut = value.char_indices().nth(width - usize::from(is_marked));
        let shown = [
            &value[..cut.map_or(value.len(), |(place, _)| place)],
            if is_marked { "+" } else { "" },
        ];
        if self.is_right {
            text.extend(padding);
            text.extend(shown);
        } else {
            text.extend(shown);
            text.extend(padding);
        }
        *text += &self.suffix;
    }
}

/// As in Slurm, a field that is unknown spoils only its own column.
fn or_complain<T>(field: Option<T>, written: &str) -> Option<T> {
    if field.is_none() {
        say::error(format_args!("Invalid format specification: {written}"));
    }
    field
}

/// Gives whether it is aligned to the right, and also what follows the width.
fn read_width(text: &str) -> (bool, Width, &str) {
    let (is_right, text) = text.strip_prefix('.').map_or((false, text), |rest| (true, rest));
    if let Some(rest) = text.strip_prefix('#') {
        return (is_right, Width::Fitted, rest);
    }
    let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let width = text[..text.len() - rest.len()].parse().ok().filter(|width| *width > 0);
    (is_right, width.map_or(Width::Free, |width| Width::Fixed(MAX_WIDTH.min(width))), rest)
}

/// By a list such as `P,-p`. `compare` gives the order of two rows in a field, where that is not
/// the order of its text.
pub(crate) fn sort<T>(
    rows: &mut [T],
    list: &str,
    (fields, site): (&[Field<T>], &Site),
    compare: impl Fn(char, &T, &T) -> Option<Ordering>,
) -> Result<(), String> {
    let key = |entry: &str| {
        let letter = entry.chars().last().unwrap_or_default();
        let field = fields.iter().find(|field| field.has_letter(letter));
        Ok((letter, field.ok_or(format!("Invalid sort key: {entry}"))?, entry.starts_with('-')))
    };
    let keys = values::entries(list).map(key).collect::<Result<Vec<_>, String>>()?;
    rows.sort_by(|one, other| {
        let by_key = |&(letter, field, is_falling): &(char, &Field<T>, bool)| {
            let order = compare(letter, one, other).unwrap_or_else(|| {
                let [one, other] = [one, other].map(|row| field.value(row, site));
                (one.parse::<i64>().ok(), one).cmp(&(other.parse().ok(), other))
            });
            if is_falling { order.reverse() } else { order }
        };
        keys.iter().map(by_key).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    });
    Ok(())
}

/// What the options of accounting's commands say to put between values.
pub(crate) fn delimiter(options: &Options) -> Option<(&str, bool)> {
    let given = options.last_of(&["parsable", "parsable2"])?;
    Some((options.text("delimiter").unwrap_or("|"), given.name == "parsable"))
}
