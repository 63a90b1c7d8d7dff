# promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: each alert fires for the ill cluster, and none for the well one
    interval: 1m
    input_series:
      - {series: 'up{job="allot-well"}', values: 1x90}
      - {series: 'up{job="allot-ill"}', values: 1x90}
      - {series: 'allot_leader{job="allot-well", instance="a"}', values: 1x90}
      - {series: 'allot_leader{job="allot-well", instance="b"}', values: 0x90}
      - {series: 'allot_leader{job="allot-ill"}', values: 0x90}
      - {series: 'allot_nodes{job="allot-well", state="up"}', values: 19x90}
      - {series: 'allot_nodes{job="allot-well", state="down"}', values: 1x90}
      - {series: 'allot_nodes{job="allot-ill", state="up"}', values: 3x90}
      - {series: 'allot_nodes{job="allot-ill", state="down"}', values: 1x90}
      - {series: 'allot_nodes_with_problems{job="allot-well"}', values: 0x90}
      - {series: 'allot_nodes_with_problems{job="allot-ill"}', values: 1x90}
      - {series: 'allot_queue_guaranteed{job="allot-well", resource="cpu"}', values: 8x90}
      - {series: 'allot_queue_guaranteed{job="allot-well", resource="gpu"}', values: 8x90}
      - {series: 'allot_queue_guaranteed{job="allot-ill", resource="cpu"}', values: 8x90}
      - {series: 'allot_queue_used{job="allot-well", resource="cpu"}', values: 1x90}
      - {series: 'allot_queue_used{job="allot-well", resource="gpu"}', values: 8x90}
      - {series: 'allot_queue_used{job="allot-ill", resource="cpu"}', values: 1x90}
      - {series: 'allot_queue_waiting_tasks{job="allot-well"}', values: 5x90}
      - {series: 'allot_queue_waiting_tasks{job="allot-ill"}', values: 5x90}
      - {series: 'allot_queue_guaranteed{job="allot-well", queue="spent", resource="cpu"}', values: 8x90}
      - {series: 'allot_queue_used{job="allot-well", queue="spent", resource="cpu"}', values: 0x90}
      - {series: 'allot_queue_waiting_tasks{job="allot-well", queue="spent"}', values: 5x90}
      - {series: 'allot_queue_budget_left_seconds{job="allot-well", queue="spent", resource="cpu"}', values: 0x90}
      - {series: 'allot_oldest_reservation_age_seconds{job="allot-well"}', values: 0+60x90}
      - {series: 'allot_oldest_reservation_age_seconds{job="allot-ill"}', values: 43200+60x90}
      - {series: 'allot_queue_longest_gpu_idle_seconds{job="allot-well", queue="a", depth="1"}', values: 0+60x90}
      - {series: 'allot_queue_longest_gpu_idle_seconds{job="allot-ill", queue="a", depth="1"}', values: 7200+60x90}
      - {series: 'allot_queue_longest_gpu_idle_seconds{job="allot-ill", queue="a.b", depth="2"}', values: 7200+60x90}
      - {series: 'allot_partition_capacity{job="allot-well"}', values: 100x90}
      - {series: 'allot_partition_capacity{job="allot-ill"}', values: 100x90}
      - {series: 'allot_evicted_work_seconds_total{job="allot-well"}', values: 0+60x90}
      - {series: 'allot_evicted_work_seconds_total{job="allot-ill"}', values: 0+1200x90}
      - {series: 'allot_scheduling_round_seconds_bucket{job="allot-well", le="0.1"}', values: 0+9x90}
      - {series: 'allot_scheduling_round_seconds_bucket{job="allot-well", le="+Inf"}', values: 0+9x90}
      - {series: 'allot_scheduling_round_seconds_bucket{job="allot-ill", le="5"}', values: 0+9x90}
      - {series: 'allot_scheduling_round_seconds_bucket{job="allot-ill", le="+Inf"}', values: 0+9x90}
      - {series: 'allot_store_commit_seconds_bucket{job="allot-well", le="0.1"}', values: 0+9x90}
      - {series: 'allot_store_commit_seconds_bucket{job="allot-well", le="+Inf"}', values: 0+9x90}
      - {series: 'allot_store_commit_seconds_bucket{job="allot-ill", le="5"}', values: 0+9x90}
      - {series: 'allot_store_commit_seconds_bucket{job="allot-ill", le="+Inf"}', values: 0+9x90}
      - {series: 'allot_records_set_aside_total{job="allot-well"}', values: 0x90}
      - {series: 'allot_disagreements_total{job="allot-well"}', values: 0x90}
      - {series: 'allot_records_set_aside_total{job="allot-ill"}', values: 1x90}
      - {series: 'allot_kube_config_invalid{job="allot-well", part="configuration"}', values: 0x40 1x2 0x46}
      - {series: 'allot_kube_config_invalid{job="allot-ill", part="configuration"}', values: 1x90}
      - {series: 'allot_kube_throttled_writes_total{job="allot-well"}', values: 0x40 60x49}
      - {series: 'allot_kube_throttled_writes_total{job="allot-ill"}', values: 0+60x90}
    promql_expr_test:
      - expr: count by (job, alertstate) (ALERTS)
        eval_time: 90m
        exp_samples:
          - {labels: '{job="allot-ill", alertstate="firing"}', value: 12}
