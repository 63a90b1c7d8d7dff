//! The table that `sacct` prints without `--parsable2`.

use allot_import::trace::Trace;

use crate::{jobs, nodes, read_on, refuses, skipped};

const LOG: &str = concat!(
    " User JobID      JobName Account              Submit    Elapsed  Timelimit NCPUS      State \n",
    "----- --------- -------- ------- ------------------- ---------- ---------- ----- ---------- \n",
    "  ann 501       a b | 12     bio 2025-03-01T08:00:00   00:40:00   01:00:00     8  COMPLETED \n",
    "      501.batch    batch     bio 2025-03-01T08:00:05   00:40:00                8  COMPLETED \n",
    "   bo 502_7      größe         2025-03-01T08:01:00 12-00:00:09 14-00:00:+     2 CANCELLED+ \n",
    "   bo 503                    bio 2025-03-01T08:02:00   00:00:30 Partition+     1    RUNNING \n",
);
const JOBS: [&str; 3] = [
    "501 at 0s by ann in bio: 1 x cpu=8 for 40m, limit 1h",
    "502_7 at 1m by bo: 1 x cpu=2 for 12d9s, limit 14d",
    "503 at 2m by bo in bio: 1 x cpu=1 for 30s",
];

fn read(text: impl AsRef<[u8]>) -> Result<Trace, String> {
    read_on(&nodes(2, "cpu=8,memory=64Gi,gpu=2"), text)
}

/// A table of columns that are each `NAME%WIDTH`, with texts cut as `sacct` cuts them.
fn table(format: &str, rows: &[&str]) -> Vec<u8> {
    let columns = format.split(',').map(|column| column.split_once('%').unwrap());
    let columns = Vec::from_iter(columns.map(|(name, width)| (name, width.parse().unwrap())));
    let names = columns.iter().map(|(name, width): &(&str, usize)| &name[..name.len().min(*width)]);
    let rule = Vec::from_iter(columns.iter().map(|(_, width)| "-".repeat(*width)));
    let mut text = Vec::new();
    for row in [Vec::from_iter(names).join("|").as_str(), &rule.join("|")].iter().chain(rows) {
        for (cell, (_, width)) in row.split('|').map(str::as_bytes).zip(&columns) {
            match width.checked_sub(cell.len()) {
                Some(padding) => text.extend([&b" ".repeat(padding), cell, b" "].concat()),
                None => text.extend([&cell[..width - 1], b"+ "].concat()),
            }
        }
        text.push(b'\n');
    }
    text
}

#[test]
fn cells_are_found_by_their_place_though_some_are_blank_or_too_wide() {
    let trace = read(LOG).unwrap();
    assert_eq!(jobs(&trace), JOBS);
    assert_eq!(skipped(&trace), [("a step of a job", 1, 4)]);
    assert_eq!(trace.notes, [""; 0]);
}

#[test]
fn the_way_it_is_pasted_makes_no_difference() {
    let command = "[ann@login ~]$ sacct -o User,JobID,JobName,Account,Submit,Elapsed,NCPUS\n";
    let each_line = |change: fn(&str) -> String| LOG.lines().map(change).collect::<String>();
    for text in [
        format!("\u{feff}{}", LOG.replace('\n', "\r\n")),
        LOG.replace('\n', "\r"),
        LOG.trim().to_owned(),
        each_line(|line| format!("{}\n\n", line.trim_end())),
        each_line(|line| format!("    {line}\n")),
        format!("{command}{LOG}[ann@login ~]$ "),
        format!("Our jobs\n--------\n```\n{LOG}```\n"),
        format!("{command}{LOG}{command}{LOG}"),
    ] {
        assert_eq!(
            read(&text).map(|trace| jobs(&trace)),
            Ok(JOBS.map(String::from).into()),
            "{text}"
        );
    }
}

#[test]
fn each_table_of_a_file_has_its_own_columns() {
    let first = table("JobID%12,Submit%19,Elapsed%10,NCPUS%4", &["1|1700000000|00:00:05|2"]);
    let second = table(
        "AllocCPUS%6,ElapsedRaw%10,TimelimitRaw%10,JobIDRaw%8,Submit%10",
        &["3|7|90|2|1700000060"],
    );
    let expected =
        ["1 at 0s by nobody: 1 x cpu=2 for 5s", "2 at 1m by nobody: 1 x cpu=3 for 7s, limit 1h30m"];
    assert_eq!(jobs(&read([first, second].concat()).unwrap()), expected);
}

#[test]
fn a_row_whose_spaces_were_squeezed_is_read_if_no_cell_is_blank() {
    let header = table("User%9,JobID%12,Submit%19,Elapsed%10,NCPUS%10", &[]);
    let read = |row: &str| read([&header, row.as_bytes()].concat());
    let trace = read("ann 501 2025-03-01T08:00:00 00:40:00 8").unwrap();
    assert_eq!(jobs(&trace), ["501 at 0s by ann: 1 x cpu=8 for 40m"]);
    refuses(read("501 2025-03-01T08:00:00 00:40:00 8"), "log:3: ");
}

#[test]
fn ids_that_are_cut_alike_stay_apart_and_their_steps_are_known_by_blank_cells() {
    let rows = ["12345678_1000", "12345678_1000.batch", "12345678_1001", "12345678.extern"];
    let row = |id: &str| {
        format!("{id}|1700000000|00:01:00|1|{}", if id.contains('.') { "" } else { "ann" })
    };
    let rows = rows.map(row);
    let read = |last| {
        let format = format!("JobID%12,Submit%19,Elapsed%10,NCPUS%10,{last}%9");
        read(table(&format, &rows.each_ref().map(String::as_str)))
    };
    let trace = read("User").unwrap();
    let names = Vec::from_iter(trace.jobs.iter().map(|job| &*job.name));
    assert_eq!(names, ["12345678_10+", "12345678_10+#2"]);
    assert_eq!(skipped(&trace), [("a step of a job", 2, 4)]);
    refuses(read("Account"), "log:3: sacct cut JobID short, so \"12345678_10+\" may be a job or");
}

#[test]
fn what_was_cut_off_is_completed_or_said_to_be_lost() {
    let mut nodes = nodes(2, "cpu=8,memory=64Gi,gpu=2");
    nodes[0].partition = "accelerated".into();
    let text = table(
        "JobID%5,JobName%6,User%6,Partition%9,Submit%19,Elapsed%10,Timelimit%10,AllocTRES%20",
        &[
            "1|ééééé|annabelle|accelerated|1700000000|10-01:02:03|365-00:30:00|cpu=4,gres/gpu=1,mem=16G",
        ],
    );
    let trace = read_on(&nodes, text).unwrap();
    assert_eq!(jobs(&trace), ["1 at 0s by annab+: 1 x cpu=4,gpu=1 for 10d1h2m, limit 365d30m"]);
    assert_eq!(trace.jobs[0].spec.partition.as_deref(), Some("accelerated"));
    let columns = trace.notes.iter().map(|note| note.split(' ').nth(2).unwrap());
    assert_eq!(Vec::from_iter(columns), ["AllocTRES", "Elapsed", "User"]);
}

#[test]
fn a_table_that_cannot_be_replayed_is_refused_with_what_to_supply() {
    for (format, row, expected) in [
        (
            "JobID%12,JobName%10,Partition%10,Account%10,AllocCPUS%10,State%10,ExitCode%8",
            "1|a|batch|bio|1|COMPLETED|0:0",
            "log:1: the header lacks Submit and Elapsed; make the file with: sacct --parsable2",
        ),
        (
            "JobID%12,Submit%19,Elapsed%10,AllocTRES%10",
            "1|1700000000|00:01:00|billing=8,cpu=8",
            "log:3: the job has no CPU count; add NCPUS",
        ),
        (
            "JobID%12,Submit%19,Elapsed%7,NCPUS%5",
            "1|1700000000|1-00:01:00|1",
            "log:3: sacct cut Elapsed short, to \"1-00:0+\"; make the file with",
        ),
        (
            "JobID%12,Submit%19,Elapsed%10,NCPUS%5",
            "1|1700000000|00:01:00|128000",
            "log:3: sacct cut NCPUS short",
        ),
    ] {
        refuses(read(table(format, &[row])), expected);
    }
}
