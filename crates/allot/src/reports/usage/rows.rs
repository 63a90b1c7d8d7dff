//! The rows of `allot usage`, as a table and as CSV.

use std::collections::BTreeMap;
use std::fmt::Display;

use allot_model::api::{MeasuredHours, QueueUsage};
use allot_model::{Name, printable};
use serde::Serialize;

use super::Key;
use crate::terminal::budgets::Owned;
use crate::terminal::print::Table;
use crate::terminal::words;

/// Tasks that have only just started are never measured, so a small lack is not worth a word.
const NEARLY_ALL: f64 = 0.95;

#[derive(Default, Serialize)]
pub(super) struct Row {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) queue: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) user: Option<Name>,
    #[serde(flatten)]
    hours: Hours,
    /// This and `budgets` tell of the present, whatever period was asked for.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) recent_use: BTreeMap<Name, f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) budgets: Vec<Owned>,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Hours {
    cpu_hours: f64,
    gpu_hours: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    measured_cpu_hours: Option<MeasuredHours>,
    #[serde(skip_serializing_if = "Option::is_none")]
    measured_gpu_hours: Option<MeasuredHours>,
}

pub(super) fn add_up(usage: Vec<QueueUsage>, by: Option<Key>) -> Vec<Row> {
    let mut sums = BTreeMap::<_, Hours>::new();
    for usage in usage {
        let QueueUsage { cpu_hours, gpu_hours, measured_cpu_hours, measured_gpu_hours, .. } = usage;
        let queue = (by != Some(Key::User)).then_some(usage.queue);
        let user = (by != Some(Key::Queue)).then_some(usage.user);
        let sum = sums.entry((queue, user)).or_default();
        *sum = sum.plus(Hours { cpu_hours, gpu_hours, measured_cpu_hours, measured_gpu_hours });
    }
    let row = |((queue, user), hours)| Row { queue, user, hours, ..Row::default() };
    sums.into_iter().map(row).collect()
}

pub(super) fn table(keys: &[&str], rows: &[Row]) -> Table {
    let total = rows.iter().fold(Hours::default(), |sum, row| sum.plus(row.hours));
    let is_measured = total.each().iter().any(|(_, measured)| measured.is_some());
    let has_recent_use = rows.iter().any(|row| !row.recent_use.is_empty());

    let keys: Vec<_> = keys.iter().map(|key| key.to_uppercase()).collect();
    let mut headings = Vec::from_iter(keys.iter().map(String::as_str));
    headings.extend([">CPU HOURS", ">GPU HOURS"]);
    if is_measured {
        headings.extend([">CPU USED", ">GPU USED"]);
    }
    if has_recent_use {
        headings.push(">RECENT");
    }
    let mut table = Table::new(&headings);
    let mut add = |mut cells: Vec<String>, hours: Hours, recent_use: String| {
        cells.extend(hours.each().map(|(held, _)| words::hours(held)));
        if is_measured {
            cells.extend(hours.each().map(|(held, measured)| used(held, measured)));
        }
        if has_recent_use {
            cells.push(recent_use);
        }
        table.row(&Vec::from_iter(cells.iter().map(|cell| cell as &dyn Display)));
    };
    for row in rows {
        let names = row.names().map(str::to_owned).collect();
        add(names, row.hours, words::recent_use(&row.recent_use));
    }
    if rows.len() > 1 {
        add(["total", ""].map(str::to_owned)[..keys.len()].into(), total, String::new());
    }
    table
}

/// `1.20 (30%)`, or `1.20 (60% of 2.00 measured)`, so that hours which nobody saw are not called waste.
fn used(held: f64, measured: Option<MeasuredHours>) -> String {
    let Some(measured) = measured.filter(|measured| measured.held > 0.0) else {
        return "-".to_owned();
    };
    let (busy, percent) = (words::hours(measured.busy), measured.busy / measured.held * 100.0);
    let seen = words::hours(measured.held);
    if measured.held < held * NEARLY_ALL && seen != words::hours(held) {
        format!("{busy} ({percent:.0}% of {seen} measured)")
    } else {
        format!("{busy} ({percent:.0}%)")
    }
}

pub(super) fn as_csv(keys: &[&str], rows: &[Row], with_used: bool) -> csv::Result<String> {
    let mut headings = [keys, &["cpu_hours", "gpu_hours"]].concat();
    if with_used {
        headings.extend([
            "cpu_hours_used",
            "cpu_hours_measured",
            "gpu_hours_used",
            "gpu_hours_measured",
        ]);
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(&headings)?;
    // A spreadsheet would take such a name for a formula.
    let as_text = |name: &str| match name.starts_with(['=', '+', '-', '@']) {
        true => format!("'{}", printable(name)),
        false => printable(name),
    };
    let as_figure = |hours: Option<f64>| hours.map(|it| format!("{it:.6}")).unwrap_or_default();
    for row in rows {
        let held = row.hours.each().map(|(held, _)| Some(held));
        let used = row.hours.each().map(|(_, it)| [it.map(|it| it.busy), it.map(|it| it.held)]);
        let figures = held.into_iter().chain(used.into_iter().flatten()).map(as_figure);
        writer.write_record(row.names().map(as_text).chain(figures).take(headings.len()))?;
    }
    writer.flush()?;
    Ok(String::from_utf8_lossy(writer.get_ref()).into_owned())
}

impl Row {
    fn names(&self) -> impl Iterator<Item = &str> {
        self.queue.as_deref().into_iter().chain(self.user.as_deref())
    }
}

impl Hours {
    /// Of CPUs and of GPUs.
    fn each(self) -> [(f64, Option<MeasuredHours>); 2] {
        [(self.cpu_hours, self.measured_cpu_hours), (self.gpu_hours, self.measured_gpu_hours)]
    }

    fn plus(self, other: Self) -> Self {
        let both = |terms: [Option<MeasuredHours>; 2]| {
            terms.into_iter().flatten().reduce(|sum, term| MeasuredHours {
                busy: sum.busy + term.busy,
                held: sum.held + term.held,
            })
        };
        Self {
            cpu_hours: self.cpu_hours + other.cpu_hours,
            gpu_hours: self.gpu_hours + other.gpu_hours,
            measured_cpu_hours: both([self.measured_cpu_hours, other.measured_cpu_hours]),
            measured_gpu_hours: both([self.measured_gpu_hours, other.measured_gpu_hours]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ada's hours in queue `a` are from before anything was measured.
    fn by_user() -> Vec<Row> {
        let usage = |queue: &str, user: &str| QueueUsage {
            queue: queue.into(),
            user: user.into(),
            cpu_hours: 1.5,
            gpu_hours: 0.0,
            measured_cpu_hours: (queue == "b").then_some(MeasuredHours { busy: 0.3, held: 1.5 }),
            measured_gpu_hours: None,
        };
        add_up(vec![usage("a", "@ada"), usage("b", "@ada"), usage("b", "bob")], Some(Key::User))
    }

    #[test]
    fn csv_adds_up_and_keeps_names_from_being_formulas() {
        let expected = "user,cpu_hours,gpu_hours\n'@ada,3.000000,0.000000\nbob,1.500000,0.000000\n";
        assert_eq!(as_csv(&["user"], &by_user(), false).unwrap(), expected);
        let wide = as_csv(&["user"], &by_user(), true).unwrap();
        assert_eq!(wide.lines().nth(1), Some("'@ada,3.000000,0.000000,0.300000,1.500000,,"));
    }

    #[test]
    fn hours_that_were_not_measured_are_not_called_unused() {
        let table = table(&["user"], &by_user()).to_string();
        let words = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
        assert_eq!(
            Vec::from_iter(table.lines().skip(1).map(words)),
            [
                "@ada 3.00 0.00 0.30 (20% of 1.50 measured) -",
                "bob 1.50 0.00 0.30 (20%) -",
                "total 4.50 0.00 0.60 (20% of 3.00 measured) -",
            ]
        );
    }
}
