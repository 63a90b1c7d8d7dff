//! Who gets in, and where jobs go.

use super::capacity;
use crate::harness::HUNDRED;

const MAPPED: &str = "root.queues=default,lab,users; root.default.capacity=20
    root.lab.capacity=40; root.lab.queues=bio,ann; root.lab.bio.capacity=60
    root.lab.ann.capacity=40; root.users.capacity=40
    root.users.auto-create-child-queue.enabled=true; root.users.leaf-queue-template.capacity=25";

const FLEXIBLE: &str = "root.queues=default,lab; root.default.capacity=1w; root.lab.capacity=1w
    root.lab.auto-queue-creation-v2.enabled=true; root.lab.queues=bio; root.lab.bio.capacity=1w
    root.lab.bio.queues=wet; root.lab.bio.wet.capacity=1w";

const CLOSED: &str = "root.acl_submit_applications= ; root.acl_administer_queue=boss";

/// The properties for these rules, each of which matches every user unless it says otherwise.
fn json(rules: &[&str]) -> String {
    let rule = |keys: &&str| {
        let anyone = if keys.contains("matches") { "" } else { "'type': 'user', 'matches': '*'," };
        format!("{{{anyone} {keys}}}").replace('\'', "\"")
    };
    let rules: Vec<_> = rules.iter().map(rule).collect();
    format!(r#"mapping-rule-format=json; mapping-rule-json={{"rules": [{}]}}"#, rules.join(","))
}

#[test]
fn a_star_opens_a_queue_only_as_a_whole_list() {
    for key in ["acl_submit_applications", "acl_administer_queue"] {
        for (acl, is_open) in
            [("ann,*", false), ("ann ops,*", false), ("ann *", true), ("* ops", true)]
        {
            capacity(&format!("{MAPPED}; {CLOSED}; root.default.{key}={acl}")).assert_routes(&[
                ("user: ann", Some("default")),
                ("user: eve", is_open.then_some("default")),
            ]);
        }
    }
}

#[test]
fn a_named_queue_beats_the_mappings_unless_they_override() {
    let mappings = "queue-mappings=u:bob:bio, u:ann:%user,u:eve:gone,u:%user:users.%user";
    let imported = capacity(&format!("{MAPPED}; {mappings}"));
    imported.assert_routes(&[
        ("user: bob", Some("lab.bio")),
        ("user: ann", Some("lab.ann")),
        ("user: eve", Some("default")),
        ("user: kim", Some("users.kim")),
        ("user: kim, queue: root.lab.bio", Some("lab.bio")),
        ("user: kim, queue: default", Some("users.kim")),
        ("user: kim, queue: root.default", Some("default")),
        ("user: kim, queue: typo", None),
        ("user: kim, queue: lab.new", None),
    ]);
    assert_eq!(imported.divide(HUNDRED, ["user: kim"]), [10]);
    let overriding =
        capacity(&format!("{MAPPED}; {mappings}; queue-mappings-override.enable=true"));
    overriding.assert_routes(&[("user: bob, queue: ann", Some("lab.bio"))]);
}

#[test]
fn only_a_mapping_makes_a_queue_under_a_managed_parent() {
    let imported = capacity(&format!("{MAPPED}; queue-mappings=u:kim:users.%user,u:bob:users.a.b"));
    imported.assert_routes(&[
        ("user: kim", Some("users.kim")),
        ("user: kim, queue: root.users.kim", None),
        ("user: bob", Some("default")),
    ]);
    let specified = json(&["'policy': 'specified', 'fallbackResult': 'reject'"]);
    capacity(&format!("{MAPPED}; queue-mappings-override.enable=true; {specified}")).assert_routes(
        &[("queue: root.users.new", Some("users.new")), ("queue: root.users.a.b", None)],
    );
}

#[test]
fn a_job_makes_a_queue_only_under_a_flexible_parent_and_so_far_down() {
    capacity(&format!("{FLEXIBLE}; {CLOSED}")).assert_routes(&[
        ("user: boss, queue: root.lab.a", Some("lab.a")),
        ("user: boss, queue: root.lab.a.b", Some("lab.a.b")),
        ("user: boss, queue: root.lab.a.b.c", None),
        ("user: boss, queue: root.lab.bio.a", None),
        ("user: boss, queue: root.a", None),
    ]);
    capacity(&format!("{FLEXIBLE}; root.lab.auto-queue-creation-v2.maximum-queue-depth=3"))
        .assert_routes(&[("queue: root.lab.a.b.c", Some("lab.a.b.c"))]);
    for change in ["root.lab.bio.capacity=100", "root.lab.auto-queue-creation-v2.enabled=yes"] {
        capacity(&format!("{FLEXIBLE}; {change}")).assert_routes(&[("queue: root.lab.a", None)]);
    }
}

#[test]
fn a_mapping_never_makes_its_first_part_or_a_secondary_group() {
    for (target, queue) in [
        ("%user", "default"),
        ("root.%user", "sam"),
        ("%primary_group.%user", "default"),
        ("root.%primary_group.%user", "staff.sam"),
        ("root.%secondary_group.%user", "default"),
        ("root.lab.%secondary_group", "default"),
    ] {
        let root = "root.auto-queue-creation-v2.enabled=true";
        capacity(&format!("{FLEXIBLE}; {root}; queue-mappings=u:%user:{target}"))
            .assert_routes(&[("user: sam", Some(queue))]);
    }
}

#[test]
fn a_mapping_passes_over_a_parent_but_not_over_an_acl() {
    let open = "root.default.acl_submit_applications=*; root.lab.bio.acl_submit_applications=bio";
    capacity(&format!("{MAPPED}; {CLOSED}; {open}; queue-mappings=u:%user:%user")).assert_routes(
        &[("user: bio", Some("lab.bio")), ("user: lab", Some("default")), ("user: ann", None)],
    );
}

#[test]
fn a_templates_admins_may_submit() {
    let template = "root.users.leaf-queue-template.acl_administer_queue=kim";
    capacity(&format!("{MAPPED}; {CLOSED}; {template}; queue-mappings=u:%user:users.%user"))
        .assert_routes(&[("user: kim", Some("users.kim")), ("user: eve", None)]);
}

#[test]
fn json_rules_match_users_groups_and_names() {
    let rules = json(&[
        "'type': 'user', 'matches': 'eve', 'policy': 'reject'",
        "'type': 'application', 'matches': '*', 'policy': 'reject'",
        "'type': 'application', 'matches': 'etl', 'policy': 'custom', \
            'customPlacement': 'root.lab.bio'",
        "'type': 'group', 'matches': 'staff', 'policy': 'primaryGroup', 'parentQueue': 'users'",
        "'policy': 'user', 'parentQueue': 'root.lab', 'create': false",
    ]);
    capacity(&format!("{MAPPED}; {rules}")).assert_routes(&[
        ("user: eve", None),
        ("name: etl", Some("lab.bio")),
        ("user: sam", Some("users.staff")),
        ("user: ann", Some("lab.ann")),
        ("user: kim", Some("default")),
    ]);
}

#[test]
fn a_default_queue_is_set_only_for_those_who_match() {
    let rules = json(&[
        "'type': 'group', 'matches': 'ops', 'policy': 'setDefaultQueue', 'value': 'root.lab.bio'",
        "'policy': 'defaultQueue', 'value': 'root.lab.ann'",
    ]);
    capacity(&format!("{MAPPED}; {rules}"))
        .assert_routes(&[("user: sam", Some("lab.bio")), ("user: kim", Some("default"))]);
}

#[test]
fn a_list_maps_jobs_by_their_names() {
    let list =
        "yarn.scheduler.queue-placement-rules.app-name=etl:bio,%application:users.%application";
    capacity(&format!("{MAPPED}; {list}"))
        .assert_routes(&[("name: etl", Some("lab.bio")), ("name: web", Some("users.web"))]);
}

#[test]
fn queues_whose_names_would_clash_stay_apart() {
    let imported = capacity(
        "root.queues=r+d,r_d; root.r+d.capacity=30; root.r_d.capacity=70; queue-mappings=u:ann:r+d",
    );
    imported.assert_routes(&[("user: ann", Some("r_d_2"))]);
    assert_eq!(imported.divide(HUNDRED, ["queue: r+d", "queue: r_d"]), [30, 70]);
}

#[test]
fn a_leaf_with_room_for_no_application_takes_no_job() {
    let to_idle = |properties: &str| {
        capacity(&format!("root.queues=idle,busy; root.busy.capacity=100; {properties}"))
            .queue_of("queue: idle")
    };
    for refusing in [
        "root.idle.capacity=0",
        "root.idle.maximum-applications=-1",
        "root.idle.capacity=0.005",
        "root.idle.capacity=0w; root.busy.capacity=1w",
        "root.idle.capacity=[memory=0,vcores=4]; root.busy.capacity=[memory=4096,vcores=4]",
        "root.idle.capacity=5; root.busy.capacity=95; maximum-applications=10",
        "root.idle.capacity=5; root.busy.capacity=95; root.idle.maximum-applications=0",
        "root.idle.maximum-applications=3; minimum-user-limit-percent=25",
    ] {
        assert_eq!(to_idle(refusing), None, "{refusing}");
    }
    for accepting in [
        "root.idle.capacity=0.01",
        "root.idle.capacity=0; root.idle.maximum-applications=5",
        "root.idle.capacity=0; global-queue-max-application=5",
        "root.idle.capacity=0; root.idle.accessible-node-labels.ssd.capacity=100",
        "root.idle.capacity=${unread}",
    ] {
        assert_eq!(to_idle(accepting).as_deref(), Some("idle"), "{accepting}");
    }
}

#[test]
fn a_template_of_no_capacity_takes_jobs_only_under_a_managed_parent() {
    let template = "root.users.leaf-queue-template.capacity=0; queue-mappings=u:%user:users.%user";
    assert_eq!(capacity(&format!("{MAPPED}; {template}")).divide(HUNDRED, ["user: kim"]), [100]);
    capacity(&format!("{FLEXIBLE}; root.lab.auto-queue-creation-v2.template.capacity=0w"))
        .assert_routes(&[("queue: root.lab.new", None)]);
}
