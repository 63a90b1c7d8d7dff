//! Who gets in, and where jobs go.

use super::fair;
use crate::harness::{HUNDRED, Imported};

/// Jobs that these rules pass over go to `rest`.
fn policy(queues: &str, rules: &str) -> Imported {
    let rules = format!("{rules}<rule name='default' queue='rest'/>");
    fair(&format!(
        "<queue name='rest'/>{queues}<queuePlacementPolicy>{rules}</queuePlacementPolicy>"
    ))
}

fn nested(inner: &str) -> String {
    format!("<rule name='nestedUserQueue'><rule {inner}/></rule>")
}

#[test]
fn the_placement_policy_decides_in_order() {
    let imported = fair(
        r#"<queue name="ann"/><queue name="ops"/><queue name="users" type="parent">
          <maxChildResources>8192 mb, 8 vcores</maxChildResources>
        </queue>
        <queuePlacementPolicy>
          <rule name="specified" create="false"/>
          <rule name="user" create="false"/>
          <rule name="secondaryGroupExistingQueue"/>
          <rule name="nestedUserQueue"><rule name="default" queue="root.users"/></rule>
        </queuePlacementPolicy>"#,
    );
    imported.assert_routes(&[
        ("user: bob, queue: ann", Some("ann")),
        ("user: ann, queue: missing", Some("ann")),
        ("user: sam", Some("ops")),
        ("user: olga", Some("ops")),
        ("user: j.doe", Some("users.j_dot_doe")),
    ]);
    assert_eq!(imported.divide(HUNDRED, ["user: bob", "user: kim"]), [8, 8]);
}

#[test]
fn a_rule_that_gives_a_parent_refuses_the_job() {
    let parent = "<queue name='ops'><queue name='night'/></queue>";
    for (rule, job) in [
        ("name='specified'", "queue: ops"),
        ("name='specified'", "queue: rest.below"),
        ("name='specified' create='false'", "queue: root.ops"),
        ("name='user' create='false'", "user: ops"),
        ("name='user' create='false'", "user: root"),
        ("name='primaryGroup' create='false'", "user: olga"),
        ("name='secondaryGroupExistingQueue'", "user: sam"),
    ] {
        policy(parent, &format!("<rule {rule}/>"))
            .assert_routes(&[(job, None), ("user: kim", Some("rest"))]);
    }
    policy(parent, "<rule name='default' queue='ops' create='false'/>")
        .assert_routes(&[("user: kim", None)]);
}

#[test]
fn a_job_that_an_acl_denies_tries_no_other_rule() {
    let imported = fair(
        "<queue name='root'><aclSubmitApps> </aclSubmitApps><aclAdministerApps> </aclAdministerApps>
          <queue name='lab'><aclSubmitApps>ann,*</aclSubmitApps></queue>
          <queue name='default'><aclSubmitApps>*</aclSubmitApps></queue>
        </queue>
        <queuePlacementPolicy>
          <rule name='specified' create='false'/><rule name='default'/>
        </queuePlacementPolicy>",
    );
    imported.assert_routes(&[
        ("user: ann, queue: lab", Some("lab")),
        ("user: eve, queue: lab", None),
        ("user: eve, queue: unknown", Some("default")),
    ]);
}

#[test]
fn naming_default_is_naming_no_queue() {
    fair("<queue name='default'/>").assert_routes(&[
        ("user: ann, queue: default", Some("ann")),
        ("user: ann, queue: root.default", Some("default")),
    ]);
}

#[test]
fn the_default_queue_must_be_listed_or_made() {
    for (queues, create, queue) in [
        ("", "false", "rest"),
        ("", "yes", "rest"),
        ("", "true", "default"),
        ("<queue name='default'/>", "false", "default"),
    ] {
        policy(queues, &format!("<rule name='default' create='{create}'/>"))
            .assert_routes(&[("user: ann", Some(queue))]);
    }
}

#[test]
fn an_inner_rule_that_does_not_create_needs_a_listed_parent() {
    let parent = "<queue name='ops' type='parent'/>";
    for (inner, job, queue) in [
        ("name='secondaryGroupExistingQueue'", "user: sam", "ops.sam"),
        ("name='primaryGroup' create='false'", "user: sam", "rest"),
        ("name='primaryGroup' create='false'", "user: olga", "ops.olga"),
        ("name='primaryGroup'", "user: sam", "staff.sam"),
        ("name='specified' create='false'", "user: sam, queue: ops", "ops.sam"),
        ("name='specified' create='false'", "user: sam, queue: ops.new", "rest"),
        ("name='default' queue='ops' create='false'", "user: sam", "ops.sam"),
        ("name='default' queue='gone' create='false'", "user: sam", "rest"),
    ] {
        policy(parent, &nested(inner)).assert_routes(&[(job, Some(queue))]);
    }
    policy("<queue name='qa' type='parent'/>", &nested("name='secondaryGroupExistingQueue'"))
        .assert_routes(&[("user: sam", Some("rest"))]);
}

#[test]
fn a_groups_rule_may_have_an_inner_one() {
    let rule =
        "<rule name='primaryGroup'><rule name='default' queue='teams' create='false'/></rule>";
    policy("<queue name='teams' type='parent'/>", rule)
        .assert_routes(&[("user: sam", Some("teams.staff"))]);
}

#[test]
fn queues_whose_names_would_clash_stay_apart() {
    let imported = policy(
        "<queue name='r d'><queue name='x'/></queue><queue name='r+d'/><queue name='r_d'/>",
        "<rule name='specified' create='false'/><rule name='default' queue='r+d' create='false'/>",
    );
    imported.assert_routes(&[
        ("queue: r_d", Some("r_d")),
        ("queue: r d.x", Some("r_d_2.x")),
        ("queue: r d", None),
        ("user: ann", Some("r_d_3")),
    ]);
}
