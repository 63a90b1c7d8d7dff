use allot_import::trace::Trace;

use crate::{jobs, nodes, read_on, refuses, saved_forms, skipped};

const LOG: &str = "\
JobID|User|Group|Account|Partition|Submit|Eligible|Start|Elapsed|State|Timelimit|AllocTRES
7|ann|staff|bio|batch|2024-02-28T23:59:00|2024-02-28T23:59:00|2024-02-29T01:00:00|1-00:00:05|TIMEOUT|1-00:00:00|billing=9,cpu=10,gres/gpu:a100=4,gres/gpu=4,mem=1.50G,node=3
7.batch|||bio||2024-02-29T01:00:00|2024-02-29T01:00:00|2024-02-29T01:00:00|00:05|FAILED||cpu=4,node=1
8_[1-5:4,9%2]|bo|bo|bo|gpu|2024-02-29T00:00:00|2024-03-01T00:00:00|2024-03-01T00:00:00|00:01:00|COMPLETED|UNLIMITED|cpu=1,gres/gpu:t4=1,node=1
8_9|bo|bo|bo|gpu|2024-02-29T00:00:00|2024-03-01T00:00:00|2024-03-01T00:00:00|00:01:00|COMPLETED|UNLIMITED|cpu=1,node=1
9|bo|bo|bo|gpu|2024-02-29T00:00:00|Unknown|None|00:00:00|CANCELLED by 12|Partition_Limit|
10|bo|bo|bo|gpu|2024-02-29T00:00:00|Unknown|2024-02-29T00:10:00|00:00:00|CANCELLED by 12|10:00|cpu=1
11|bo|bo|bo|gpu|2024-02-29T00:00:00|Unknown|2024-02-29T00:10:00|00:09:00|RUNNING|10:00|cpu=9,node=1
";

fn read(text: &str) -> Result<Trace, String> {
    read_on(&nodes(3, "cpu=8,memory=64Gi,gpu=2"), text)
}

#[test]
fn each_job_that_ran_arrives_when_it_became_eligible_with_what_it_held() {
    let trace = read(LOG).unwrap();
    let expected = [
        "7 at 0s by ann in bio: gang of 1 x cpu=4,gpu=2,memory=512Mi + 2 x cpu=3,gpu=1,memory=512Mi \
         for 1d5s, limit 1d",
        "8_1 at 1d1m by bo in bo: 1 x cpu=1,gpu=1 for 1m",
        "8_5 at 1d1m by bo in bo: 1 x cpu=1,gpu=1 for 1m",
        "8_9 at 1d1m by bo in bo: 1 x cpu=1,gpu=1 for 1m",
    ];
    assert_eq!(jobs(&trace), expected);
    assert_eq!(*trace.jobs[0].groups, ["staff".into(), "bio".into()]);
    assert_eq!(trace.jobs[0].spec.tags["partition"], "batch");
    let expected = [
        ("a step of a job", 1, 3),
        ("repeats an earlier row", 1, 5),
        ("never started", 2, 6),
        ("the nodes could not hold it even when idle", 1, 8),
    ];
    assert_eq!(skipped(&trace), expected);
}

#[test]
fn jobs_ask_only_for_partitions_and_resources_that_the_nodes_know() {
    let mut nodes = nodes(3, "cpu=8,gpu=2");
    nodes[0].partition = "gpu".into();
    let trace = read_on(&nodes, LOG).unwrap();
    let [first, second] = [0, 1].map(|index| &trace.jobs[index].spec);
    assert_eq!((first.partition.as_deref(), second.partition.as_deref()), (None, Some("gpu")));
    assert_eq!(first.groups[0].resources.to_string(), "cpu=4,gpu=2");
    assert_eq!(trace.notes[1], "No node has `memory`, so jobs do not ask for it.");
}

#[test]
fn the_older_columns_say_the_same() {
    let header = "JobIDRaw|UID|Submit|Start|End|NNodes|NCPUS|ReqGRES|TimelimitRaw|ReqMem";
    for memory in ["500Mc", "2000Mn", "4000M", "4000", "2147484148Mn"] {
        let row = format!("5|77|1700000000|1700000010|1700000070|2|8|gpu:k80:2|90|{memory}");
        let expected = "5 at 0s by 77: gang of 2 x cpu=4,gpu=2,memory=2000Mi for 1m, limit 1h30m";
        assert_eq!(jobs(&read(&format!("{header}\n{row}")).unwrap()), [expected], "{memory}");
    }
}

#[test]
fn the_columns_of_xdmod_need_no_header() {
    let time = "2020-01-01T00:00:00";
    let row = format!(
        "3|3|c|p|QOS|acct|grp|1|ann|2|{time}|{time}|{time}|{time}|00:00:09|0:0|COMPLETED|1|2|2|0n|||\
         01:00:00|n1|a|b\n"
    );
    for text in [row.clone(), row.replace("QOS|", "")] {
        assert_eq!(
            jobs(&read(&text).unwrap()),
            ["3 at 0s by ann in acct: 1 x cpu=2 for 9s, limit 1h"]
        );
    }
}

#[test]
fn bars_and_line_breaks_in_free_text_move_no_column() {
    let header = "Account|Constraints|Elapsed|JobID|JobName|NCPUS|Submit|SubmitLine|Timelimit|User";
    for (constraints, name, command) in [
        ("a|b", "x", "sbatch"),
        ("", "\"1|2||", "sbatch"),
        ("a|b|c", "4|", "sbatch --wrap 'env | wc\n\nls |\nwc'"),
    ] {
        for end in ["", "|"] {
            let row = format!("bio|{constraints}|00:30|4|{name}|2|1700000000|{command}|01:00|ann");
            let trace = read(&format!("{header}{end}\n{row}{end}\n")).unwrap();
            assert_eq!(
                jobs(&trace),
                ["4 at 0s by ann in bio: 1 x cpu=2 for 30s, limit 1m"],
                "{row}"
            );
        }
    }
}

#[test]
fn the_way_a_log_is_saved_makes_no_difference() {
    let dates = [
        LOG.replace("T0", " 0").replace("T2", " 2"),
        LOG.replace("2024-02-29T", "2024/02/29 ").replace("2024-03-01T", "01.03.2024 "),
        LOG.replace("2024-02-28T23:59:00", "2/28/2024 11:59 PM")
            .replace("2024-02-29T", "29 Feb 2024 "),
        LOG.replace("2024-03-01T00:00:00", "2024-03-01T05:30:00.000+05:30"),
    ];
    let pasted = format!("$ sacct -P -o JobID,User,Submit,Elapsed\n{LOG}ann@login:~$ \n");
    for text in saved_forms(LOG, '|').into_iter().chain(dates).chain([pasted]) {
        assert_eq!(read(&text).map(|trace| trace.jobs), Ok(read(LOG).unwrap().jobs), "{text}");
    }
}

#[test]
fn a_log_that_cannot_be_replayed_is_refused_with_what_to_supply() {
    let error = read_on(&[], LOG).unwrap_err();
    assert!(error.contains("such as --nodes '3 x cpu=9,gpu=2,memory=1Gi'"), "{error}");
    let error = read_on(&nodes(1, "cpu=1"), LOG).unwrap_err();
    assert!(error.contains("line 2 needs 1 x cpu=4,gpu=2 and 2 x cpu=3,gpu=1,"), "{error}");
    for (text, expected) in [
        (
            "JobID|JobName|AllocCPUS|State\n1|a|1|FAILED",
            "log:1: the header lacks Submit and Elapsed;",
        ),
        ("JobID    JobName\n1        a", "log: looks like Slurm's accounting"),
        (LOG.split_once('\n').unwrap().1, "log: looks like Slurm's accounting"),
        (&LOG[..LOG.len() - 40], "log:8: this row has 8 fields, and the table has 12"),
        (
            &LOG.replace("2024-02-28T", "02/03/2024 "),
            "log:2: Submit \"02/03/2024 23:59:00\" may have",
        ),
        (&LOG.replace("02-28", "02-30"), "log:2: Submit \"2024-02-30T23:59:00\" is not a time"),
        (&LOG.replace("1-00:00:05", "1.0001"), "log:2: Elapsed \"1.0001\" is not a duration"),
        (&LOG.replace("1.50G", "lots"), "log:2: AllocTRES"),
        (&LOG.replace("1-5:4", "1-99999999999"), "log:4: JobID"),
    ] {
        refuses(read(text), expected);
    }
}
