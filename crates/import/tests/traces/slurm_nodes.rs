use allot_model::Config;

use crate::{read_list, read_nodes, read_on, read_on_list, refuses};

const CONF: &str = "\
ClusterName=ours  # NodeName=none
NodeName=DEFAULT Sockets=2 CoresPerSocket=4 RealMemory=1024
NodeName=r[1-2]n[09-10],login
nodename=g1 CPUs=6 Gres=gpu:a100:2,gpu:t4:1,bandwidth:no_consume:4G \\
    RealMemory=2048
NodeName=later[1-9] State=FUTURE
SchedulerType=sched/backfill
PartitionName=batch Nodes=r[1-2]n[09-10] Default=YES
PartitionName=debug Nodes=r1n09
PartitionName=gpu Nodes=g1
";

fn described(text: &str) -> Vec<String> {
    let nodes = read_nodes(text).unwrap().into_iter();
    nodes.map(|node| format!("{} {} {}", node.name, node.partition, node.resources)).collect()
}

fn default_partition(text: &str) -> Option<String> {
    let mut config = Config::default();
    read_list(text).unwrap().partitions.apply(&mut config);
    assert_eq!(config.validate(), Ok(()));
    config.root.default_partition
}

#[test]
fn partitions_are_kept_unless_they_overlap() {
    let plain = ["r1n09", "r1n10", "r2n09", "r2n10"];
    let mut expected = Vec::from(plain.map(|name| format!("{name} default cpu=8,memory=1Gi")));
    expected.push("g1 gpu cpu=6,gpu=3,memory=2Gi".to_owned());
    assert_eq!(described(CONF), expected);
    assert!(described(&CONF.replace("=r1n09", "=login"))[0].starts_with("r1n09 batch"));
    assert!(described(&CONF.replace("=r1n09", "=ALL"))[5].starts_with("g1 default"));
}

#[test]
fn a_node_in_no_partition_stays_only_if_the_file_may_not_list_them_all() {
    for text in [CONF.replace("Default=YES", ""), format!("{CONF}Include more.conf")] {
        assert!(described(&text)[4].starts_with("login default"), "{text}");
    }
}

#[test]
fn notes_say_where_the_cluster_departs_from_the_list() {
    let notes = |text: &str| read_list(text).unwrap().partitions.notes(true);
    assert_eq!(notes(CONF), ["Nodes in no partition, such as `login`, are left out."]);
    let [missing, included, guessed] =
        notes("Include more\nNodeName=a\nPartitionName=p Nodes=a,b").try_into().unwrap();
    assert_eq!(missing, "The partition `p` lists `b`, which is no node.");
    assert_eq!(included, "The files that list includes are not read.");
    assert!(guessed.contains("it is the largest, `p`"), "{guessed}");
}

#[test]
fn a_partition_may_name_sets_of_nodes_and_nodes_that_are_yet_to_come() {
    let conf = "NodeName=a[1-2] Features=fast,new\nNodeName=b,c\nNodeName=later State=FUTURE\n\
        NodeSet=quick Feature=fast Nodes=b\n\
        PartitionName=one Nodes=quick,later\nPartitionName=two Nodes=c";
    assert_eq!(described(conf), ["a1 one cpu=1", "a2 one cpu=1", "b one cpu=1", "c two cpu=1"]);
}

#[test]
fn the_default_partition_is_the_last_that_says_so_or_else_the_largest() {
    for (first, second, expected) in [
        ("Nodes=a default=yes", "Nodes=b", Some("small")),
        ("Nodes=a Default=YES", "Nodes=b Default=YES", Some("large")),
        ("Nodes=a Default=NO", "Nodes=b", Some("large")),
        ("Nodes=\"\" Default=YES", "Nodes=a,b", Some("large")),
        ("Nodes=a Default=YES", "Nodes=a,b", None),
        ("Nodes=a Default=YES", "Nodes=ALL", None),
    ] {
        let conf = format!(
            "NodeName=a CPUs=2\nNodeName=b CPUs=4\nPartitionName=small {first}\n\
             PartitionName=large {second}"
        );
        assert_eq!(default_partition(&conf).as_deref(), expected, "{conf}");
    }
    assert_eq!(default_partition("NodeName=a CPUTot=2 Partitions=batch").unwrap(), "batch");
}

#[test]
fn a_job_of_a_merged_partition_does_not_go_to_the_default_one() {
    let conf = CONF.replace(" Default=YES", "").replace("Nodes=g1", "Nodes=g1 Default=YES");
    let rows = ["1|debug", "2|gpu", "3|gone"].map(|start| format!("{start}|1700000000|00:10|1\n"));
    let log = format!("JobID|Partition|Submit|Elapsed|NCPUS\n{}", rows.concat());
    let trace = read_on_list(read_list(&conf).unwrap(), log).unwrap();
    let partitions = Vec::from_iter(trace.jobs.iter().map(|job| job.spec.partition.as_deref()));
    assert_eq!(partitions, [Some("default"), Some("gpu"), None]);
}

#[test]
fn jobs_get_nothing_of_what_is_set_aside_for_the_system() {
    let layout = "Sockets=2 CoresPerSocket=4 ThreadsPerCore=2";
    for (keys, expected) in [
        ("CPUEfctv=13 CPUTot=16 CoreSpecCount=1", "cpu=13"),
        ("CPUTot=16 CoreSpecCount=2 CPUSpecList=0-3", "cpu=12"),
        ("CoreSpecCount=3", "cpu=10"),
        ("CPUs=8 CoreSpecCount=3", "cpu=5"),
        ("CpuSpecList=0,1-2,15", "cpu=10"),
        ("CPUs=8 CpuSpecList=0,1-2", "cpu=5"),
        ("RealMemory=4096 MemSpecLimit=1024", "cpu=16,memory=3Gi"),
    ] {
        let found = described(&format!("NodeName=n {layout} {keys}"));
        assert_eq!(found, [format!("n default {expected}")], "{keys}");
    }
}

#[test]
fn scontrol_shows_the_same() {
    let shown = "\
NodeName=g1 Arch=x86_64 CoresPerSocket=4
   CPUAlloc=0 CPUEfctv=6 CPUTot=8 CPULoad=0.01
   Gres=gpu:a100:2(S:0,1),gpu:t4:1(S:1)
   OS=Linux 6.1.0 #1 SMP
   RealMemory=2048 AllocMem=0 Sockets=2 Boards=1
   Partitions=gpu

NodeName=c1 CPUTot=2 Gres=(null) Partitions=batch,debug";
    for text in [shown.to_owned(), shown.replace("\n   ", " ")] {
        assert_eq!(described(&text), ["g1 gpu cpu=6,gpu=3,memory=2Gi", "c1 default cpu=2"]);
    }
}

#[test]
fn a_broken_list_is_refused_with_place_and_cause() {
    refuses(read_nodes(&CONF.replace("CPUs=6", "CPUs=six")), "list:4: CPUs \"six\" is not");
    refuses(read_nodes("NodeName=n CPUs=4 CpuSpecList=0-x"), "list:1: CpuSpecList \"0-x\" is not");
    refuses(read_nodes("NodeName=n CPUs=4 CoreSpecCount=4"), "list:1: CoreSpecCount or");
    refuses(read_on(&[], CONF), "log: is a list of nodes; name a workload");
    refuses(read_nodes("NodeName=n[1-x]"), "list:1: \"n[1-x]\" is not a list of nodes");
    refuses(read_nodes("NodeName=r[1-999]n[1-999]"), "list:1: a cluster has at most 200000");
}

#[test]
fn a_value_may_go_on_over_a_backslash_and_stand_apart_from_its_key() {
    let conf = "NodeName=a,\\\nb CPUs = 2 Reason=\"was CPUs=9\" Gres= RealMemory=1024";
    assert_eq!(described(conf), ["a default cpu=2,memory=1Gi", "b default cpu=2,memory=1Gi"]);
}

#[test]
fn short_lines_cannot_list_nodes_without_bound() {
    let lists = "PartitionName=p Nodes=n[1-200000]\n".repeat(26);
    refuses(
        read_nodes(&format!("NodeName=n\n{lists}")),
        "list:27: partitions and sets list at most",
    );
}
