//! Slurm's files as people keep them, and broken or large ones.

use super::{CONF, DUMP, dump, lab};
use crate::harness::{import, import_all, refusal};

#[test]
fn spelling_line_ends_and_order_change_nothing() {
    let clean = lab().yaml;
    let continued = CONF.replace("c[1-4] Default", "c[1-2],\\\nc[3-4] \\ # more\n  Default");
    for (conf, accounts) in [
        (format!("\u{feff}{}", CONF.replace('\n', "\r\n")), DUMP.replace('\n', "\r")),
        (CONF.to_lowercase(), DUMP.to_lowercase()),
        (CONF.replace('=', " = "), DUMP.replace('\'', "\"").replace('\n', " # why\n\n")),
        (CONF.replace("=vision", "=\"vision\""), DUMP.replace("teaching: ", "").replace('\'', "")),
        (continued, DUMP.replace("teaching", "Ann's #1").replace("2147483647", "Parent")),
    ] {
        assert_eq!(import_all(&[("a", &accounts), ("b", &conf)]).yaml, clean, "{conf}{accounts}");
    }
    assert_eq!(import([b"# r\xe9seau\n", CONF.as_bytes(), DUMP.as_bytes()].concat()).yaml, clean);
}

#[test]
fn an_included_file_is_read_in_its_place_if_it_is_named() {
    let (start, partitions) = CONF.split_at(CONF.find("PartitionName=batch").unwrap());
    let main = format!("{start}include /etc/slurm/parts.conf\n");
    let whole = import_all(&[("parts.conf", partitions), ("hpc.cfg", DUMP), ("slurm.conf", &main)]);
    assert_eq!(whole.yaml, lab().yaml);
    whole.assert_says(&["parts.conf:2: MaxTime in debug"]);
    assert!(!whole.notes.contains("Include"), "{}", whole.notes);
    import(&main).assert_says(&["F:26: Include: \"/etc/slurm/parts.conf\" is not read"]);
    import_all(&[("a", "Include b\nKillWait=5"), ("b", "Include a")])
        .assert_says(&["grace_period: 5s"]);
}

#[test]
fn partitions_overlap_also_where_their_nodes_are_in_another_file() {
    let conf = "Include nodes\nPartitionName=a Nodes=n[1-2]\nPartitionName=b Nodes=n2\n\
        PartitionName=c Nodes=n3 Default=YES";
    import(conf).assert_says(&["partitions:\n  - {name: c}\n", "default_partition: c"]);
}

#[test]
fn a_broken_file_is_refused_with_its_line() {
    let level = |n| format!("Account - a{n}; Parent - a{n}; ");
    for (file, expected) in [
        ("My cluster\nKillWait=5".to_owned(), "F:1: expected Key=Value"),
        ("KillWait=5\nNodeName=n CPUs=six".to_owned(), "F:2: CPUs \"six\" is not"),
        ("PartitionName=p\nPartitionName=p".to_owned(), "F:2: the partition \"p\" is listed twice"),
        (
            "PartitionName=\"p MaxTime=5\"".to_owned(),
            "F:1: \"p MaxTime=5\" is not a partition's name",
        ),
        ("Cluster - c\nUser - u".to_owned(), "F:2: a line such as Parent - 'root' must come first"),
        ("Cluster - c".to_owned(), "F: has no account and no user"),
        (dump("Parent - x"), "F:3: no line above makes the account \"x\""),
        (dump("Account - a; Account - A"), "F:4: the account \"a\" is listed twice"),
        (dump("Account - 'a':Description='cut sh"), "F:3: the quote ' is not closed"),
        (dump("Account - 'a':Fairsh"), "F:3: expected Key=Value after a colon"),
        (dump("Account - ''"), "F:3: this Account has no name"),
        (dump("Cluster - d"), "F:3: a second cluster"),
        (dump(&(0..17).map(level).collect::<String>()), "F:35: queues nest at most 16 deep"),
    ] {
        let error = refusal(&file, &[]);
        assert!(error.contains(expected), "{file}\n{error}");
    }
    assert!(refusal(b"Parent - root\nUser - r\xe9my", &[]).contains("F:2: this is not UTF-8"));
    assert!(refusal(CONF, &["--from", "yunikorn"]).contains("is in the format slurm"));
    assert!(refusal("# nothing", &["--from", "slurm"]).contains("has no setting and no account"));
    let other = crate::harness::saved("<allocations/>");
    let two = refusal("<allocations/>", &[other.path().to_str().unwrap()]);
    assert!(two.contains("only Slurm's files can be imported together"), "{two}");
}

#[test]
fn an_unknown_key_or_an_unreadable_value_is_listed() {
    let file =
        format!("KilWait=5\nKillWait=soon\n{}", dump("Account - a:Colour=red:GrpTRES=cpu=x"));
    import(file).assert_says(&[
        "F:1: KilWait: is not a known setting",
        "F:2: KillWait: \"soon\" is not a number of seconds",
        "F:5: Colour in a: is not a known setting",
        "F:5: GrpTRES in a: \"cpu=x\" is not an amount",
    ]);
}

#[test]
fn ten_thousand_associations_take_a_rule_for_each_account() {
    let user = |n: u32| format!("User - u{n}:DefaultAccount=a{}:MaxSubmitJobs=9; ", n / 50);
    let account = |n: u32| {
        let users: String = (n * 50..n * 50 + 50).map(user).collect();
        format!("Parent - root; Account - a{n}; Parent - a{n}; {users}")
    };
    let imported = import(dump(&(0..200).map(account).collect::<String>()));
    assert_eq!(imported.yaml.matches("only:").count(), 200);
    assert_eq!(imported.notes.lines().count(), 2, "{}", imported.notes);
    imported.assert_routes(&[("user: u9999", Some("a199"))]);
}
