//! YARN's Capacity Scheduler.

mod routes;

use crate::harness::{HUNDRED, Imported, import};

/// From `name=value` pairs with `;` or a line end between them. The first is on line 2.
fn capacity(properties: &str) -> Imported {
    let property = |pair: &str| {
        let (name, value) = pair.trim_start().split_once('=').unwrap();
        let prefix = if name.starts_with("yarn.") { "" } else { "yarn.scheduler.capacity." };
        format!("<property><name>{prefix}{name}</name><value>{value}</value></property>\n")
    };
    let properties: String = properties.split([';', '\n']).map(property).collect();
    import(format!("<configuration>\n{properties}</configuration>"))
}

const DOMINANT: &str =
    "resource-calculator=org.apache.hadoop.yarn.util.resource.DominantResourceCalculator";

const NESTED: &str = "root.queues=web,lab; root.web.capacity=20; root.lab.capacity=80
    root.lab.queues=bio,geo; root.lab.bio.capacity=75; root.lab.geo.capacity=25";

#[test]
fn percentages_are_of_the_parent_and_idle_room_is_lent_in_proportion() {
    let imported = capacity(&format!("{NESTED}; user-limit-factor=-1"));
    let (web, bio, geo) = ("queue: web", "queue: lab.bio", "queue: geo");
    assert_eq!(imported.divide(HUNDRED, [web, bio, geo]), [20, 60, 20]);
    assert_eq!(imported.divide(HUNDRED, [web, geo]), [20, 80]);
    assert_eq!(imported.divide(HUNDRED, [bio, geo]), [75, 25]);
    assert_eq!(imported.divide(HUNDRED, [web, "queue: bio, at: 1m"]), [20, 80]);
}

#[test]
fn a_maximum_is_of_the_parents_maximum() {
    let maxima = "root.lab.maximum-capacity=90; root.lab.geo.maximum-capacity=50";
    let imported = capacity(&format!("{NESTED}; user-limit-factor=-1; {maxima}"));
    assert_eq!(imported.divide(HUNDRED, ["queue: bio"]), [90]);
    assert_eq!(imported.divide(HUNDRED, ["queue: geo"]), [45]);
}

#[test]
fn one_user_has_a_multiple_of_the_guarantee_and_by_default_cannot_borrow() {
    let users = "root.web.user-limit-factor=1.5; root.web.user-settings.j.doe.weight=2";
    let imported = capacity(&format!("{NESTED}; {users}"));
    assert_eq!(imported.divide(HUNDRED, ["queue: geo, user: a", "queue: geo, user: b"]), [20, 20]);
    let web = ["queue: web, user: a", "queue: web, user: j.doe"];
    assert_eq!(imported.divide(HUNDRED, web), [30, 60]);
}

#[test]
fn thirds_of_twelve_are_four() {
    let imported = capacity("root.queues=a,b; root.a.capacity=1w; root.b.capacity=2.0w");
    let twelve = "{name: n, resources: {cpu: 12, memory: 12Gi}}";
    assert_eq!(imported.divide(twelve, ["queue: a", "queue: b"]), [4, 8]);
}

#[test]
fn absolute_memory_counts_in_mebibytes_and_the_rest_is_lent_in_proportion() {
    let imported = capacity(&format!(
        "{DOMINANT}; root.queues=a,b; user-limit-factor=-1; root.a.capacity=[memory=10240,vcores=10]
        root.b.capacity=[memory=30Gi, vcores=30, yarn.io/gpu=2]
        root.a.maximum-capacity=[memory=40960,vcores=90]"
    ));
    imported.assert_says(&["{cpu: 10, memory: 10Gi}", "{cpu: 30, gpu: 2, memory: 30Gi}"]);
    assert_eq!(imported.divide(HUNDRED, ["queue: a", "queue: b"]), [25, 75]);
    assert_eq!(imported.divide(HUNDRED, ["queue: a"]), [40]);
}

#[test]
fn token_vcores_bind_neither_a_queue_nor_its_users() {
    let queues = "root.queues=a,b; root.a.capacity=[memory=30720,vcores=2]
        root.b.capacity=[memory=71680,vcores=2]; root.b.queues=x,y
        root.b.x.capacity=[memory=10240,vcores=1]; root.b.y.capacity=[memory=61440,vcores=1]";
    for properties in [queues.to_owned(), format!("{queues}; {DOMINANT}")] {
        let imported = capacity(&properties);
        assert_eq!(imported.divide(HUNDRED, ["queue: a", "queue: x", "queue: y"]), [30, 10, 60]);
        let borrowing = capacity(&format!("{properties}; user-limit-factor=-1"));
        assert_eq!(borrowing.divide(HUNDRED, ["queue: a", "queue: y, at: 1m"]), [30, 70]);
    }
}

#[test]
fn the_calculator_decides_which_amounts_count() {
    let alone = |properties: &str| {
        let queue = format!("root.queues=a; {properties}");
        [queue.clone(), format!("{queue}; {DOMINANT}")]
            .map(|properties| capacity(&properties).divide(HUNDRED, ["queue: a"])[0])
    };
    assert_eq!(alone("root.a.capacity=[memory=61440,vcores=15]"), [60, 60]);
    assert_eq!(alone("root.a.capacity=[memory=10240,vcores=45]"), [10, 45]);
    let max = "user-limit-factor=-1; root.a.maximum-capacity=[memory=40960,vcores=2]";
    assert_eq!(alone(&format!("root.a.capacity=[memory=10240,vcores=1]; {max}")), [40, 2]);
}

#[test]
fn mixed_capacities_serve_amounts_then_percentages_of_the_remainder_then_weights() {
    let siblings = |parent: &str| {
        format!(
            "legacy-queue-mode.enabled=false; user-limit-factor=-1; {parent}.queues=a,b,c
            {parent}.a.capacity=[memory=16384,vcores=16]; {parent}.b.capacity=75
            {parent}.c.capacity=[memory=1w,vcores=1w]"
        )
    };
    let nodes = "{name: n, count: 4, resources: {cpu: 8, memory: 8Gi}}";
    let imported = capacity(&siblings("root"));
    assert_eq!(imported.divide(nodes, ["queue: a", "queue: b", "queue: c"]), [16, 12, 4]);
    let late = ["queue: a", "queue: b, at: 1m", "queue: c, at: 1m"];
    assert_eq!(imported.divide(nodes, late), [16, 12, 4]);

    let parent = "root.queues=p; root.p.capacity=[memory=32768,vcores=32]";
    let exact = capacity(&format!("{DOMINANT}; {parent}; {}", siblings("root.p")));
    exact.assert_says(&["b, weight: 3, guaranteed: {cpu: 12, memory: 12Gi}"]);
}

#[test]
fn a_label_is_a_partition_with_capacities_of_its_own() {
    let imported = capacity(
        "root.queues=a,b,c; user-limit-factor=-1; root.a.capacity=50; root.b.capacity=30
        root.c.capacity=20; root.c.accessible-node-labels= ; root.b.accessible-node-labels=ssd
        root.a.accessible-node-labels.ssd.capacity=10; root.b.default-node-label-expression=ssd
        root.a.accessible-node-labels.ssd.maximum-capacity=40
        root.b.accessible-node-labels.ssd.capacity=90",
    );
    let nodes =
        format!("{HUNDRED}, {{name: s, partition: ssd, resources: {{cpu: 20, memory: 20Gi}}}}");
    let on_ssd = "queue: a, partition: ssd";
    assert_eq!(imported.divide(&nodes, [on_ssd, "queue: b"]), [2, 18]);
    let plain = ["queue: a", "queue: b, partition: default", "queue: c", on_ssd];
    assert_eq!(imported.divide(&nodes, plain), [50, 30, 20, 8]);
    assert_eq!(imported.queue_of("queue: c, partition: ssd"), None);
}

#[test]
fn a_higher_priority_takes_what_is_not_guaranteed() {
    let imported = capacity(
        "root.queues=a,b,idle; root.a.capacity=30; root.b.capacity=10; root.idle.capacity=60
        user-limit-factor=-1; root.ordering-policy=priority-utilization; root.b.priority=1",
    );
    assert_eq!(imported.divide(HUNDRED, ["queue: a", "queue: b"]), [30, 70]);
}

#[test]
fn queues_made_by_weight_share_with_those_that_are_listed() {
    let imported = capacity(
        "root.queues=fixed; root.fixed.capacity=2w; root.auto-queue-creation-v2.enabled=true
        root.auto-queue-creation-v2.leaf-template.maximum-capacity=60",
    );
    let jobs = ["queue: fixed", "queue: x, at: 1m", "queue: y, at: 1m"];
    assert_eq!(imported.divide(HUNDRED, jobs), [50, 25, 25]);
    assert_eq!(imported.divide(HUNDRED, ["queue: x"]), [60]);
}

#[test]
fn any_ancestors_acl_admits_and_a_stopped_queue_admits_nobody() {
    let imported = capacity(&format!(
        "{NESTED}; root.acl_submit_applications= ; root.acl_administer_queue=ops
        root.lab.acl_submit_applications=boss; root.lab.bio.acl_submit_applications=ann,bob staff
        root.web.acl_submit_applications=*; root.web.state=STOPPED"
    ));
    imported.assert_says(&["submitters: [boss, ann, bob, group:staff]"]);
    imported.assert_routes(&[
        ("user: boss, queue: bio", Some("lab.bio")),
        ("user: ops, queue: geo", Some("lab.geo")),
        ("user: ann, queue: geo", None),
        ("user: ann, queue: web", None),
    ]);
}

#[test]
fn counts_lifetimes_and_preemption_carry_over() {
    let imported = capacity(&format!(
        "{NESTED}; user-limit-factor=-1; root.lab.maximum-application-lifetime=600
        root.web.max-parallel-apps=1; user.max-parallel-apps=7; user.ann.max-parallel-apps=9
        yarn.resourcemanager.scheduler.monitor.enable=false"
    ));
    imported.assert_says(&["user_max_running_jobs: 7", "ann: {max_running_jobs: 9}"]);
    imported.assert_says(&["max_running_jobs: 1", "max_time_limit: 10m"]);
    assert_eq!(imported.divide(HUNDRED, ["queue: web", "queue: bio, at: 1m"]), [100, 0]);
    assert_eq!(imported.queue_of("queue: bio, time_limit: 11m"), None);
}

#[test]
fn extreme_values_still_give_a_valid_configuration() {
    let imported = capacity(
        "root.queues=a; root.a.capacity=[memory=1e30]; user.*.max-parallel-apps=1
        root.a.maximum-application-lifetime=9223372036854775807; root.a.user-limit-factor=1e300
        root.a.max-parallel-apps=99999999999; root.a.user-settings.group:x.weight=2",
    );
    assert!(!imported.yaml.contains("limit"), "{}", imported.yaml);
    imported.assert_says(&["\"*\" is not a user's name", "\"group:x\" is not a user's name"]);
}

#[test]
fn what_is_left_out_is_listed_with_its_line() {
    let imported = capacity(
        "root.queues=a; root.a.capacity=100; root.a.maximum-applications=5; root.a.colour=red
        root.b.capacity=5; root.a.maximum-capacity=lots; root.a.state=STOPPED; root.a.state=RUNNING",
    );
    assert_eq!(imported.yaml, "queues:\n  - {name: a, guaranteed: 100%}\n");
    imported.assert_says(&[
        "F:4: maximum-applications in a: allot does not cap",
        "F:5: colour in a: is not a known setting",
        "F:6: root.b.capacity: belongs to no queue",
        "F:7: maximum-capacity in a: \"lots\" is not a capacity",
        "F:8: root.a.state: another value takes its place",
    ]);
}

#[test]
fn what_yarn_took_otherwise_is_noted() {
    let absolute = "root.queues=a; root.a.capacity=[memory=4096]";
    let ignored = "maximum-capacity in a: YARN ignored it";
    for (properties, note) in [
        (absolute.to_owned(), "F:3: capacity in a: where such amounts total more than the cluster"),
        (format!("{absolute}; root.a.maximum-capacity=50"), ignored),
        (
            "root.queues=a; root.a.capacity=100; root.a.maximum-capacity=[memory=1]".to_owned(),
            ignored,
        ),
        (
            format!("{NESTED}; root.lab.ordering-policy=fair"),
            "in lab: orders jobs, and YARN does not",
        ),
        (
            format!("{NESTED}; root.web.ordering-policy=utilization"),
            "in web: orders queues, and YARN",
        ),
        (
            format!("{NESTED}; minimum-user-limit-percent=50"),
            "YARN shared the queue among its users",
        ),
        (NESTED.to_owned(), "a job may leave `root.` out of its queue's path; YARN refused that"),
    ] {
        capacity(&properties).assert_says(&[note]);
    }
    let mixed = format!("{absolute}; root.a.maximum-capacity=50; legacy-queue-mode.enabled=false");
    assert!(!capacity(&mixed).notes.contains(ignored));
}

#[test]
fn users_share_a_leaf_that_has_a_minimum_user_limit_below_the_whole() {
    let users = ["a", "b", "c", "d"].map(|user| format!("queue: bio, user: {user}"));
    for (setting, expected) in [
        ("minimum-user-limit-percent=25", [25; 4]),
        ("root.lab.bio.minimum-user-limit-percent=25", [25; 4]),
        ("root.lab.minimum-user-limit-percent=25", [100, 0, 0, 0]),
        (
            "minimum-user-limit-percent=25; root.lab.bio.minimum-user-limit-percent=100",
            [100, 0, 0, 0],
        ),
    ] {
        let imported = capacity(&format!("{NESTED}; user-limit-factor=-1; {setting}"));
        assert_eq!(
            imported.divide(HUNDRED, users.each_ref().map(String::as_str)),
            expected,
            "{setting}"
        );
    }
}

#[test]
fn the_highest_priority_that_anyone_had_is_the_cap() {
    let list = "[user=ann max_priority=5 default_priority=2] [group=dev max_priority=3]";
    capacity(&format!("{NESTED}; root.web.acl_application_max_priority={list}")).assert_routes(&[
        ("queue: web, priority: 5", Some("web")),
        ("queue: web, priority: 6", None),
    ]);
}
