//! YTsaurus pool trees.

use serde_json::{Value, json};

use crate::harness::{HUNDRED, Imported, import, refusal};

fn node(attributes: Value, children: Value) -> Value {
    json!({"$attributes": attributes, "$value": children})
}

fn pool(attributes: Value) -> Value {
    node(attributes, json!({}))
}

fn tree(config: Value, pools: Value) -> Imported {
    import(format!("{:#}", node(json!({"config": config}), pools)))
}

#[test]
fn a_guarantee_is_a_floor_under_the_weighted_share() {
    for (weight, expected) in [(1, [60, 40]), (3, [75, 25])] {
        let a = pool(json!({"weight": weight, "strong_guarantee_resources": {"cpu": 60.0}}));
        let b = pool(json!({"min_share_resources": {"cpu": 20}}));
        let imported = tree(json!({}), json!({"a": a, "b": b}));
        assert_eq!(imported.divide(HUNDRED, ["queue: a", "queue: b"]), expected);
        assert_eq!(imported.divide(HUNDRED, ["queue: a", "queue: b, at: 1m"]), expected);
    }
}

#[test]
fn a_starving_pool_evicts_for_its_fair_share_after_the_timeout() {
    let jobs = ["queue: a", "queue: b, at: 1m"];
    let divide = |milliseconds: u64| {
        let config = json!({"fair_share_starvation_timeout": milliseconds});
        tree(config, json!({"a": {}, "b": {}})).divide(HUNDRED, jobs)
    };
    assert_eq!(divide(60_000), [50, 50]);
    assert_eq!(divide(3_600_000), [100, 0]);
}

#[test]
fn limits_are_in_bytes_and_ratios_are_of_the_parent() {
    let half = || pool(json!({"max_share_ratio": 0.5}));
    let imported = tree(
        json!({}),
        json!({
            "a": node(json!({"resource_limits": {"memory": 40u64 << 30}}), json!({"a1": half()})),
            "b": node(json!({"max_share_ratio": 0.6}), json!({"b1": half()})),
        }),
    );
    assert_eq!(imported.divide(HUNDRED, ["queue: a1", "queue: b1"]), [20, 30]);
}

#[test]
fn operations_share_a_pool_unless_it_is_fifo_or_full() {
    let pools = json!({
        "shared": pool(json!({"max_running_operation_count": 2})),
        "line": pool(json!({"mode": "fifo"})),
    });
    let (shared, line) = ("queue: shared", "queue: line");
    let divided = tree(json!({}), pools).divide(HUNDRED, [shared, shared, shared, line, line]);
    assert_eq!(divided, [25, 25, 0, 50, 0]);
}

#[test]
fn an_operation_names_a_pool_at_any_depth_or_gets_one() {
    let limits = json!({"resource_limits": {"cpu": 6}});
    let imported = tree(
        json!({"default_parent_pool": "guests"}),
        json!({
            "guests": {},
            "open": {"etl": {}},
            "shut": node(json!({"forbid_immediate_operations": true}), json!({"inner": {}})),
            "each": pool(json!({"create_ephemeral_subpools": true, "ephemeral_subpool_config": limits})),
        }),
    );
    imported.assert_routes(&[
        ("user: ann, queue: etl", Some("open.etl")),
        ("user: ann, queue: open", Some("open.ann")),
        ("user: ann, queue: shut", None),
        ("user: ann, queue: each", Some("each.ann")),
        ("user: ann, queue: novel", Some("guests.novel")),
        ("user: ann", Some("guests.ann")),
    ]);
    assert_eq!(imported.divide(HUNDRED, ["queue: each, user: a", "queue: each, user: b"]), [6, 6]);
}

#[test]
fn each_tree_is_a_partition() {
    let weighs = |weight: u32| pool(json!({"weight": weight}));
    let trees = json!({
        "fast": node(json!({"config": {"nodes_filter": "ssd"}}), json!({"a": weighs(3), "b": {}})),
        "physical": node(json!({"nodes_filter": "!ssd"}), json!({"a": {}, "b": weighs(4)})),
    });
    let imported = import(node(json!({"default_tree": "physical"}), trees).to_string());
    let nodes =
        format!("{HUNDRED}, {{name: f, partition: fast, resources: {{cpu: 20, memory: 20Gi}}}}");
    let jobs = ["queue: a", "queue: b", "queue: a, partition: fast", "queue: b, partition: fast"];
    assert_eq!(imported.divide(&nodes, jobs), [20, 80, 15, 5]);
    imported.assert_says(&["put the nodes that it matches in the partition `fast`"]);
}

fn integral_pool(kind: &str) -> Value {
    let integral = json!({
        "guarantee_type": kind,
        "resource_flow": {"cpu": 60},
        "burst_guarantee_resources": {"cpu": 80},
    });
    pool(json!({"integral_guarantees": integral, "strong_guarantee_resources": {"cpu": 10}}))
}

#[test]
fn a_burst_is_guaranteed_within_a_budget_of_the_flow() {
    let pools = json!({"a": integral_pool("burst"), "b": {}});
    let imported = tree(json!({}), pools.clone());
    assert_eq!(imported.divide(HUNDRED, ["queue: a", "queue: b"]), [90, 10]);
    imported.assert_says(&["budget: {cpu_hours: 1680, per: day}", "then the pool starts nothing"]);
    let weekly = json!({"integral_guarantees": {"pool_capacity_saturation_period": 604_800_000}});
    tree(weekly, pools).assert_says(&["budget: {cpu_hours: 11760, per: week}"]);
}

#[test]
fn a_pool_that_can_have_no_budget_gets_its_flow() {
    let with = |a: Value| node(json!({"config": {}}), json!({"a": a, "b": {}}));
    let two_trees = json!({"default": with(integral_pool("burst")), "other": with(json!({}))});
    for file in [with(integral_pool("relaxed")), two_trees] {
        let imported = import(file.to_string());
        assert_eq!(imported.divide(HUNDRED, ["queue: a", "queue: b"]), [70, 30]);
        imported.assert_says(&["burst_guarantee_resources in a: beyond its flow"]);
        assert!(!imported.yaml.contains("budget"), "{}", imported.yaml);
    }
}

#[test]
fn a_pool_that_took_the_fewest_jobs_first_takes_short_work_first() {
    let sorted = |keys: [&str; 2]| pool(json!({"mode": "fifo", "fifo_sort_parameters": keys}));
    let pools = json!({
        "a": sorted(["weight", "pending_job_count"]),
        "b": sorted(["start_time", "pending_job_count"]),
    });
    tree(json!({}), pools).assert_says(&["{name: a, order: short}", "{name: b}"]);
}

#[test]
fn typed_and_stringified_values_read_like_plain_ones() {
    let with = |weight: Value, cpu: Value| {
        tree(
            json!({}),
            json!({"a": pool(json!({"weight": weight, "resource_limits": {"cpu": cpu}}))}),
        )
    };
    let plain = with(json!(2.5), json!(8));
    plain.assert_says(&["{name: a, weight: 2.5, max: {cpu: 8}, order: fair}"]);
    assert_eq!(with(json!("2.5"), json!("8.")).yaml, plain.yaml);
    let typed = |value: Value| json!({"$type": "double", "$value": value});
    assert_eq!(with(typed(json!(2.5)), typed(json!("8"))).yaml, plain.yaml);
}

#[test]
fn what_is_left_out_is_listed_and_other_exports_are_refused() {
    let attributes = r#"{"max_operation_count": 9,
        "resource_limits": {"user_slots": 50},
        "novelty": true, "id": "1-2-3-4"}"#;
    let imported = import(format!(r#"{{"a": {{"$attributes": {attributes}, "$value": {{}}}}}}"#));
    imported.assert_says(&[
        "F:1: max_operation_count in a:",
        "F:2: user_slots in a:",
        "F:3: novelty in a:",
    ]);
    assert!(!imported.notes.contains(" id "));
    let yson = "<\n    \"weight\" = 2.;\n> {\n    \"a\" = {};\n}";
    assert!(refusal(yson, &[]).contains("--format json"));
    let flat = refusal("{\"a\":\n {\"weight\": 2}}", &["--from", "ytsaurus"]);
    assert!(flat.contains("F:2: expected the subpools of `weight`"), "{flat}");
}
