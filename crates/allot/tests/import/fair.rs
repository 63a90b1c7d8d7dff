//! YARN's Fair Scheduler.

mod routes;

use crate::harness::{HUNDRED, Imported, import};

fn fair(elements: &str) -> Imported {
    import(format!("<allocations>{elements}</allocations>"))
}

#[test]
fn a_share_is_the_weighted_part_within_the_minimum_and_maximum() {
    let imported = fair(
        r#"<queue name="floor"><minResources>40960 mb, 40 vcores</minResources></queue>
        <queue name="capped"><weight>9</weight><maxResources>10%</maxResources></queue>
        <pool name="lab"><weight>4</weight>
          <queue name="bio"><weight>1.5</weight></queue><queue name="geo"/>
        </pool>"#,
    );
    let jobs = ["queue: floor", "queue: capped", "queue: lab.bio", "queue: root.lab.geo"];
    assert_eq!(imported.divide(HUNDRED, jobs), [40, 10, 30, 20]);
    assert_eq!(imported.divide(HUNDRED, ["queue: floor", "queue: new"]), [50, 50]);
}

#[test]
fn a_minimum_counts_only_within_the_parents_share() {
    let child = r#"<queue name="a"><minResources>40960mb,80vcores</minResources></queue>"#;
    let imported = fair(&format!(
        r#"<queue name="p">{child}<queue name="b"/></queue><queue name="q"><weight>4</weight></queue>"#
    ));
    assert_eq!(imported.divide(HUNDRED, ["queue: p.a", "queue: q"]), [20, 80]);
}

#[test]
fn token_vcores_do_not_cut_a_minimum_short() {
    let divide = |policy: &str, minimum: &str| {
        let policy =
            format!("<defaultQueueSchedulingPolicy>{policy}</defaultQueueSchedulingPolicy>");
        let a = format!("<queue name='a'><minResources>{minimum}</minResources></queue>");
        fair(&format!("{policy}{a}<queue name='b'/>")).divide(HUNDRED, ["queue: a", "queue: b"])
    };
    assert_eq!(divide("fair", "71680 mb, 1 vcores"), [70, 30]);
    assert_eq!(divide("fair", "71680 mb, 55 vcores"), [70, 30]);
    assert_eq!(divide("fair", "0 mb, 70 vcores"), [50, 50]);
    assert_eq!(divide("drf", "71680 mb, 4 vcores"), [70, 30]);
    assert_eq!(divide("drf", "vcores=70"), [70, 30]);
}

#[test]
fn a_maximum_binds_by_its_vcores_unless_the_minimum_is_higher() {
    let divide = |minimum: &str| {
        let max = "<maxResources>71680 mb, 3 vcores</maxResources>";
        fair(&format!("<queue name='a'>{max}{minimum}</queue>")).divide(HUNDRED, ["queue: a"])
    };
    assert_eq!(divide(""), [3]);
    assert_eq!(divide("<minResources>1024 mb, 9 vcores</minResources>"), [9]);
}

#[test]
fn jobs_in_a_leaf_share_it_unless_it_is_fifo() {
    let imported =
        fair(r#"<queue name="a"/><queue name="b"><schedulingMode>FIFO</schedulingMode></queue>"#);
    let jobs = ["queue: a", "queue: a", "queue: b", "queue: b"];
    assert_eq!(imported.divide(HUNDRED, jobs), [25, 25, 50, 0]);
}

#[test]
fn reads_every_spelling_of_resources() {
    for (written, expected) in [
        ("2048 mb, 2 vcores", "{cpu: 2, memory: 2Gi}"),
        ("2.9VCORES,1000.5MB", "{cpu: 2, memory: 1000Mi}"),
        ("2048mb 2vcores", "{cpu: 2, memory: 2Gi}"),
        ("vcores=2, memory-mb=2048, yarn.io/gpu=1", "{cpu: 2, gpu: 1, memory: 2Gi}"),
        ("memory-mb=512", "{memory: 512Mi}"),
        ("\n 12.5% \n", "12.5%"),
        ("40% memory, 60.0 % cpu", "{cpu: 60%, memory: 40%}"),
        ("memory-mb=40%, vcores=60%", "{cpu: 60%, memory: 40%}"),
        ("0 mb, 0 vcores", "{cpu: 0, memory: 0}"),
    ] {
        let imported =
            fair(&format!(r#"<queue name="a"><maxResources>{written}</maxResources></queue>"#));
        imported.assert_says(&[&format!("{{name: a, max: {expected}, order: fair}}")]);
    }
}

#[test]
fn a_queue_evicts_only_for_the_timeouts_that_it_has() {
    let queues = |own: &str, other: &str| {
        let min = "<minResources>20480mb,20vcores</minResources>";
        fair(&format!(r#"<queue name="a">{other}</queue><queue name="b">{min}{own}</queue>"#))
            .divide(HUNDRED, ["queue: a", "queue: b, at: 1m"])
    };
    let min = |seconds| format!("<minSharePreemptionTimeout>{seconds}</minSharePreemptionTimeout>");
    let share = "<fairSharePreemptionTimeout>60</fairSharePreemptionTimeout>";
    assert_eq!(queues("", ""), [100, 0]);
    assert_eq!(queues(&min(60), ""), [80, 20]);
    assert_eq!(queues(&min(3600), ""), [100, 0]);
    assert_eq!(queues(share, ""), [50, 50]);
    assert_eq!(queues(share, "<allowPreemptionFrom>false</allowPreemptionFrom>"), [100, 0]);
}

#[test]
fn running_jobs_are_capped_for_queues_and_users() {
    let imported = fair(
        r#"<queueMaxAppsDefault>1</queueMaxAppsDefault><userMaxAppsDefault>1</userMaxAppsDefault>
        <user name="ann"><maxRunningApps>2</maxRunningApps></user>
        <queue name="wide"><maxRunningApps>9</maxRunningApps></queue>"#,
    );
    let (ann, bob) = ("queue: wide, user: ann", "queue: wide, user: bob");
    assert_eq!(imported.divide(HUNDRED, [ann, ann, ann]), [50, 50, 0]);
    assert_eq!(imported.divide(HUNDRED, [bob, bob]), [100, 0]);
    assert_eq!(imported.divide(HUNDRED, ["queue: x, user: a", "queue: x, user: b"]), [100, 0]);
}

#[test]
fn what_cannot_be_kept_is_listed_with_its_line() {
    let imported = fair(
        r#"<queue name="a b"><weight>0</weight>
        <minResources>4096mb,1vcores</minResources><maxResources>1024mb,2vcores</maxResources>
        <maxRunningApps>many</maxRunningApps>
        <aclSubmitApps>ann</aclSubmitApps>
        <shape>round</shape></queue>"#,
    );
    imported.assert_says(&[
        "guaranteed: {memory: 4Gi}, max: {cpu: 2, memory: 4Gi}",
        "F:1: name in a_b: the queue is renamed",
        "F:1: weight in a_b: becomes 0.001",
        "F:2: minResources in a_b: is above the queue's maximum",
        "F:3: maxRunningApps in a_b: \"many\" is not a whole number",
        "F:4: aclSubmitApps in a_b: kept nobody out",
        "F:5: shape in a_b: is not a known setting",
    ]);
}

#[test]
fn the_default_maximum_is_the_roots_too() {
    let imported = fair(
        "<queueMaxResourcesDefault>20480 mb, 20 vcores</queueMaxResourcesDefault>
        <queue name='a'><maxResources>61440 mb, 60 vcores</maxResources></queue>",
    );
    assert_eq!(imported.divide(HUNDRED, ["queue: a"]), [20]);
    imported.assert_says(&["F:1: queueMaxResourcesDefault in root: was the root's max"]);
}

#[test]
fn what_yarn_took_otherwise_is_noted() {
    let element = |key: &str, value: &str| format!("<{key}>{value}</{key}>");
    let queue =
        |key, value| format!("<queue name='a' type='parent'>{}</queue>", element(key, value));
    let policy = |rules| element("queuePlacementPolicy", rules);
    let usual = |value| element("defaultQueueSchedulingPolicy", value);
    let fair_parent =
        "<queue name='a'><schedulingPolicy>fair</schedulingPolicy><queue name='b'/></queue>";
    for (elements, note) in [
        (queue("minResources", "10%"), "YARN ignored a minimum in percent"),
        (queue("maxResources", "memory-mb=512"), "YARN allowed none and ran nothing"),
        (queue("maxChildResources", "512 mb"), "names no vcores, so YARN does not start"),
        (queue("schedulingPolicy", "drf"), "in a: YARN does not make a queue with `drf`"),
        (usual("drf") + fair_parent, "in a.b: YARN does not make a queue with `drf`"),
        (queue("schedulingPolicy", "fifo"), "YARN makes no parent with it"),
        (usual("fifo"), "YARN does not start with fifo"),
        (policy("<rule name='specified'/>"), "starts only if the last rule"),
        (policy("<rule name='user'/><rule name='default'/>"), "starts only if the last rule"),
    ] {
        fair(&elements).assert_says(&[note]);
    }
}
