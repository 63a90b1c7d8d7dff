//! Slurm's `slurm.conf` and `sacctmgr dump`.

mod files;

use serde_json::Value;

use crate::harness::{HUNDRED, Imported, import, import_all, saved};

const CONF: &str = include_str!("slurm/slurm.conf");
const DUMP: &str = include_str!("slurm/hpc.cfg");

fn lab() -> Imported {
    import_all(&[("slurm.conf", CONF), ("hpc.cfg", DUMP)])
}

/// From lines with `;` between them, under the root.
fn dump(lines: &str) -> String {
    format!("Cluster - 'c'\nParent - 'root'\n{}\n", lines.replace("; ", "\n"))
}

#[test]
fn a_job_reaches_the_account_that_it_names_or_its_users_default_one() {
    lab().assert_routes(&[
        ("user: ann", Some("research.vision")),
        ("user: ann, queue: speech", Some("research.speech")),
        ("user: ann, queue: research.speech", Some("research.speech")),
        ("user: pat, queue: research", Some("research.research")),
        ("user: pat, queue: speech", Some("research.speech")),
        ("user: root, queue: root", Some("root_")),
        ("user: cy", Some("course")),
        ("user: ann, queue: course", None),
        ("user: ann, queue: unknown", None),
        ("user: stranger", None),
    ]);
}

#[test]
fn shares_and_limits_divide_a_full_cluster() {
    let (lab, ann, cy) = (lab(), "user: ann", "user: cy");
    assert_eq!(lab.divide(HUNDRED, [ann, cy]), [80, 20]);
    assert_eq!(lab.divide(HUNDRED, [ann, "user: ann, queue: speech", "user: pat"]), [60, 20, 20]);
    assert_eq!(lab.divide(HUNDRED, ["user: ann, queue: speech"]), [40]);
    assert_eq!(lab.divide(HUNDRED, [ann, "user: bob"]), [90, 10]);
    // With `Fairshare=parent` an account's jobs go by age.
    assert_eq!(lab.divide(HUNDRED, [cy, "user: di"]), [100, 0]);
}

#[test]
fn a_logs_jobs_keep_their_accounts_and_partitions_on_the_same_files_nodes() {
    let rows = [
        "1|ann|speech|debug|cpu=4,node=1",
        "2|bob|vision|gpu|cpu=4,gres/gpu=2,node=1",
        "3|pat|research|batch|cpu=50,node=2",
        "4|cy|course|gpu|cpu=1,node=1",
    ];
    let rows = rows.map(|row| format!("{row}|1700000000|10:00\n")).concat();
    let log = format!("JobID|User|Account|Partition|AllocTRES|Submit|Elapsed\n{rows}");
    let nodes = saved(CONF);
    let events = lab().replay(&log, &["--nodes", nodes.path().to_str().unwrap(), "--events", "-"]);
    let outcome = |line: &str| {
        let event: Value = serde_json::from_str(line).unwrap();
        let place = event["node"].as_str().map_or("", |node| &node[..1]);
        let kind = event["event"].as_str().filter(|kind| ["started", "rejected"].contains(kind))?;
        Some(format!("{} {kind} {place}", event["job"].as_str().unwrap()))
    };
    let mut outcomes: Vec<_> = events.lines().filter_map(outcome).collect();
    outcomes.sort();
    assert_eq!(
        outcomes,
        ["1 started c", "2 started g", "3 started c", "3 started c", "4 rejected "]
    );
}

#[test]
fn the_manuals_example_is_what_it_prints() {
    let manual = include_str!("../../../../docs/migrating.md").split("\n## Slurm").nth(1).unwrap();
    let block = |language| manual.split(language).nth(1).unwrap().split("```").next().unwrap();
    let imported =
        import_all(&[("slurm.conf", block("```ini\n")), ("hpc.cfg", block("```properties\n"))]);
    assert_eq!(imported.yaml, block("```yaml\n"));
    assert_eq!(imported.notes, block("```text\n"));
}

#[test]
fn settings_are_kept_and_the_rest_is_listed_under_its_own_file() {
    lab().assert_says(&[
        "grace_period: 1m\n  node_timeout: 5m\n  fairness: past\n  usage_half_life: 14d\n",
        "user_max: {gpu: 6}",
        "default_time_limit: 4h\n  max_time_limit: 2d\n  default_memory_per_cpu: 1Gi\n",
        "budget: {cpu_hours: 10000, gpu_hours: 1000, per: month}",
        "bob: {max: {cpu: 10, gpu: 6}, budget: {cpu_hours: 100, per: month}}",
        "max: {cpu: 40, memory: 500Gi}",
        "user_max_running_jobs: 2\n    default_time_limit: 2h\n    max_time_limit: 2h",
        "admins: [pat]",
        "`partitions: {batch: default, debug: default}`",
        "slurm.conf:2: daemons: these set up Slurm's own programs, and are left out: AuthType, ",
        "slurm.conf:18: PriorityWeightAge:",
        "slurm.conf:27: MaxTime in debug:",
        "slurm.conf:28: Nodes in gpu: start their agents with `--partition gpu`",
        "hpc.cfg:19: MaxTRESPerJob in research.vision:",
    ]);
}

#[test]
fn either_file_works_alone() {
    let alone = import(CONF);
    alone.assert_routes(&[("user: x", Some("default")), ("queue: any", Some("default"))]);
    alone.assert_routes(&[("queue: vision", Some("vision")), ("partition: gpu", None)]);
    assert_eq!(alone.divide(HUNDRED, ["user: x", "user: y"]), [50, 50]);
    import("ClusterName=c\nNodeName=n").assert_routes(&[("queue: any", Some("default"))]);

    let alone = import(DUMP);
    assert_eq!(alone.divide(HUNDRED, ["user: ann", "user: cy"]), [80, 20]);
    alone.assert_says(&["fairness: past", "F: slurm.conf: is not given"]);
}

#[test]
fn where_slurm_enforced_no_accounts_strangers_share_an_open_queue() {
    let imported = import(CONF.replace("AccountingStorageEnforce", "#") + DUMP);
    imported.assert_routes(&[
        ("user: stranger, queue: vision", Some("default")),
        ("user: ann, queue: unknown", Some("research.vision")),
    ]);
    imported.assert_says(&["Slurm enforced neither accounts nor their limits"]);
}

#[test]
fn a_budgets_period_follows_how_slurm_forgot_use() {
    let accounts = dump("Account - a:GrpTRESMins=billing=90,mem=5; Parent - a; User - u");
    for (half_life, reset, period, note) in [
        ("0", "Quarterly", "quarter", "its half-life is about half a quarter"),
        ("0", "NONE", "year", "Slurm never gave it anew"),
        ("7-0", "NONE", "week", "allowed 69% of that"),
        ("30-0", "NONE", "month", "allowed 70% of that"),
        ("1-0", "DAILY", "day", "also faded"),
    ] {
        let conf = format!("PriorityDecayHalfLife={half_life}\nPriorityUsageResetPeriod={reset}\n");
        let budget = format!("budget: {{cpu_hours: 1.5, per: {period}}}");
        import(conf + &accounts).assert_says(&[&budget, note, "`memory` is left out"]);
    }
}

#[test]
fn fair_share_and_preemption_are_on_only_where_they_were() {
    for (conf, part, is_there) in [
        ("PriorityType=priority/basic\nPriorityWeightFairshare=5", "past", false),
        ("PriorityType=priority/multifactor\nPriorityWeightFairshare=0", "past", false),
        ("PriorityType=priority/multifactor", "share_among_users: true", true),
        ("PriorityWeightFairshare=5", "fairness: past", true),
        ("PreemptType=preempt/qos\nPreemptMode=REQUEUE", "[guarantee, priority]", true),
        ("PreemptType=preempt/qos\nPreemptMode=OFF", "priority", false),
        ("PreemptExemptTime=00:10:30", "min_run_time: 10m30s", true),
        ("PreemptExemptTime=-1", "min_run_time", false),
        ("SlurmdTimeout=0", "node_timeout", false),
        ("PartitionName=p Nodes=n LLN=YES", "{name: p, placement: spread}", true),
    ] {
        let yaml = import(conf).yaml;
        assert_eq!(yaml.contains(part), is_there, "{conf}\n{yaml}");
    }
}

#[test]
fn every_form_of_a_time_is_read() {
    for (written, ours) in [
        ("90", "1h30m"),
        ("10:01", "11m"),
        ("36:00:00", "1d12h"),
        ("2-12", "2d12h"),
        ("1-2:30", "1d2h30m"),
    ] {
        let limit = format!("max_time_limit: {ours}\n");
        import(format!("PartitionName=p MaxTime={written}")).assert_says(&[&limit]);
        let accounts = dump(&format!("Account - a:MaxWall={written}:Fairshare=2"));
        import(accounts).assert_says(&[limit.trim_end()]);
    }
    import("PartitionName=p MaxTime=2h").assert_says(&["F:1: MaxTime in p: \"2h\" is not a time"]);
}

#[test]
fn a_queue_has_the_longest_limit_of_the_partitions_that_it_may_use() {
    let imported = import(format!(
        "PartitionName=short Nodes=a MaxTime=60 Default=YES DenyAccounts=guest
         PartitionName=long Nodes=b MaxTime=INFINITE AllowAccounts=Lab,guest
         {}",
        dump(
            "Account - lab; Account - guest; Account - other; Parent - lab; Account - sub
              Parent - sub; User - s; Parent - guest; User - g; Parent - other; User - o"
        )
    ));
    imported.assert_routes(&[
        ("user: s, partition: long, time_limit: 9d", Some("lab.sub")),
        ("user: o, time_limit: 1h", Some("other")),
        ("user: o, time_limit: 2h", None),
        ("user: o, partition: long", None),
        ("user: g", Some("guest")),
        ("user: g, partition: short", None),
    ]);
}

#[test]
fn those_who_may_choose_a_qos_have_the_loosest_limits_of_them() {
    let qos = "QOS - normal:MaxTRESPU=cpu=10:MaxWall=60\nQOS - big:MaxTRESPU=cpu=30:MaxWall=600\n\
        QOS - free\nQOS - idle:MaxJobsPU=1:Priority=5\n";
    let imported = import(
        qos.to_owned()
            + &dump(
                "Account - a; Account - b:QOS=normal,big,old; Account - c; Parent - b; User - w
                 Parent - c; User - x; Parent - a; User - t
                 User - u:QOS+=big; User - v:QOS='+free'",
            ),
    );
    assert_eq!(imported.divide(HUNDRED, ["user: t", "user: u", "user: v"]), [10, 30, 60]);
    assert_eq!(imported.divide(HUNDRED, ["user: w"]), [100]);
    imported.assert_routes(&[
        ("user: u, time_limit: 9h", Some("a")),
        ("user: x, time_limit: 2h", None),
    ]);
    imported.assert_says(&[
        "MaxJobsPU in QOS idle: no account",
        "are left out: old",
        "F:4: Priority",
    ]);
}

#[test]
fn a_qos_that_all_have_counts_a_users_jobs_in_all_accounts_together() {
    let accounts = dump("Account - a; Account - b; Parent - a; User - u; Parent - b; User - u");
    let jobs = ["user: u, queue: a", "user: u, queue: b"];
    let imported = import(format!("QOS - normal:MaxTRESPerUser=cpu=10\n{accounts}"));
    assert_eq!(imported.divide(HUNDRED, jobs), [5, 5]);
    let conf = "PartitionName=p Nodes=ALL QOS=own Default=YES\nQOS - own:MaxTRESPerUser=cpu=8\n";
    assert_eq!(import(format!("{conf}{accounts}")).divide(HUNDRED, jobs), [4, 4]);
    import(format!("{conf}QOS - normal:MaxTRESPerUser=cpu=4,gres/gpu=1\n{accounts}"))
        .assert_says(&["partitions: {default: {user_max: {cpu: 8, gpu: 1}}}"]);
}

#[test]
fn an_account_with_its_parents_share_weighs_as_its_members_do() {
    let imported = import(dump(
        "Account - a:Fairshare=parent; Account - b:Fairshare=50; Parent - b; User - w; Parent - a
         Account - a1:Fairshare=20; Account - a2:Fairshare=30
         Parent - a1; User - u; Parent - a2; User - v",
    ));
    assert_eq!(imported.divide(HUNDRED, ["user: u", "user: v", "user: w"]), [20, 30, 50]);
}

#[test]
fn a_users_own_limits_replace_the_accounts_and_common_ones_are_written_once() {
    let imported = import(dump(
        "Account - a:MaxJobs=1; Account - b; Parent - a; User - u; User - v:MaxJobs=5:Fairshare=9
         User - w:Partition=p:GrpTRES=cpu=0; User - w:Partition=q:GrpTRES=cpu=1; Parent - b
         User - x:GrpTRES=gres/gpu:a100=1,cpu=3,node=2:GrpTRESMins=cpu=60
         User - y:GrpTRES=cpu=3:GrpTRESMins=cpu=60",
    ));
    assert_eq!(imported.divide(HUNDRED, ["user: w", "user: x"]), [97, 3]);
    imported.assert_says(&[
        "user_max_running_jobs: 1",
        "limits: {v: {max_running_jobs: 5}}",
        "user_max: {cpu: 3}",
        "user_budget: {cpu_hours: 1, per: month}",
        "Fairshare in a: the users of a queue weigh the same",
        "\"gres/gpu:a100\" is left out",
        "\"node\" is left out",
        "this association's limits are left out",
    ]);
}

#[test]
fn a_renamed_account_keeps_its_jobs_and_takes_no_others_name() {
    let imported = import(dump(
        "Account - 'A.b'; Account - a_dot_b; Parent - 'a.B'; User - u; Parent - a_dot_b; User - u",
    ));
    imported.assert_routes(&[
        ("user: u, queue: a.b", Some("a_dot_b_1")),
        ("user: u, queue: a_dot_b", Some("a_dot_b")),
        ("user: u", Some("a_dot_b_1")),
        ("user: v, queue: a.b", None),
    ]);
}

#[test]
fn suspended_accounts_and_users_stay_shut() {
    let imported = import(dump(
        "Account - grp:GrpSubmitJobs=0; Account - max:MaxSubmitJobs=0; Account - held:GrpJobs=0
         Account - each:MaxJobs=0; Account - but:MaxSubmit=0; Account - open:MaxSubmitJobs=9
         Parent - grp; User - a:MaxSubmitJobs=5; Parent - max; Account - sub; User - b
         Parent - sub; User - c; Parent - held; User - d; Parent - each; User - e
         Parent - but; User - f; User - g:MaxSubmitJobs=5
         Parent - open; User - h:MaxSubmitJobs=0; User - i:GrpSubmitJobs=0; User - j:MaxJobs=0
         User - k:GrpJobs=0; User - l",
    ));
    imported.assert_routes(&[("user: a", None), ("user: b", None), ("user: c", None)]);
    let waiting = ["user: d", "user: e", "user: f", "user: h", "user: i", "user: j", "user: k"];
    assert_eq!(imported.divide(HUNDRED, waiting), [0; 7]);
    assert_eq!(imported.divide(HUNDRED, ["user: g", "user: l"]), [50, 50]);
    imported.assert_says(&["stopped: true", "User in but: a user who could submit no job"]);
}

#[test]
fn a_partition_that_is_not_up_lifts_no_time_limit() {
    let with = |state| {
        import(format!(
            "PartitionName=new Nodes=a MaxTime=60 Default=YES
             PartitionName=old Nodes=b MaxTime=INFINITE State={state}"
        ))
    };
    for state in ["DOWN", "inactive", "DRAIN"] {
        with(state).assert_says(&["max_time_limit: 1h", "MaxTime in old: the partition is not up"]);
    }
    with("UP").assert_says(&["\"old\" has none, so no limit is left"]);
    import("PartitionName=p MaxTime=60 State=DOWN").assert_says(&["max_time_limit: 1h"]);
}
