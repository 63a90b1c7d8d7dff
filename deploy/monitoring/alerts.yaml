# Prometheus alert rules for allot. They expect one scrape job for each cluster, with all of its
# servers, whose name begins with "allot".
groups:
  - name: allot
    rules:
      - alert: AllotHasNoLeader
        expr: group by (job) (up{job=~"allot.*"}) unless on (job) allot_leader == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No server of {{ $labels.job }} schedules. Tasks run on, but none starts.

      - alert: AllotNodesAreDown
        expr: |
          sum by (job, partition) (allot_nodes{state="down"})
            / sum by (job, partition) (allot_nodes) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the nodes of partition {{ $labels.partition }} are down."

      - alert: AllotNodesHaveProblems
        expr: max by (job, partition) (allot_nodes_with_problems) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Nodes of partition {{ $labels.partition }} have problems. `allot nodes` names them.

      # It has under half of each resource that it is guaranteed. A fuller queue may rightly wait.
      # Keep `for` above the longest min_run_time plus preemption_delay and grace_period.
      - alert: AllotQueueWaitsUnderItsGuarantee
        expr: |
          max by (job, queue, partition) (allot_queue_used / (allot_queue_guaranteed > 0)) < 0.5
            and on (job, queue, partition) allot_queue_waiting_tasks > 0
            unless on (job, queue) allot_queue_budget_left_seconds == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Queue {{ $labels.queue }} waits with under half of its guarantee. Ask `allot why`.

      - alert: AllotReservationIsOld
        expr: max by (job) (allot_oldest_reservation_age_seconds) > 12 * 3600
        labels: {severity: warning}
        annotations:
          summary: A job has kept room reserved for {{ $value | humanizeDuration }}.

      # Only at the top of the tree, or each queue above the task would raise it again.
      - alert: AllotGpusAreIdle
        expr: max by (job, queue) (allot_queue_longest_gpu_idle_seconds{depth="1"}) > 2 * 3600
        labels: {severity: warning}
        annotations:
          summary: A task in {{ $labels.queue }} has left its GPUs idle for {{ $value | humanizeDuration }}. `allot top` names it.

      - alert: AllotEvictionsWasteWork
        expr: |
          sum by (job, resource) (rate(allot_evicted_work_seconds_total[1h]))
            / (sum by (job, resource) (allot_partition_capacity) > 0) > 0.1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Evictions waste {{ $value | humanizePercentage }} of all {{ $labels.resource }} time.

      - alert: AllotSchedulingIsSlow
        expr: |
          histogram_quantile(0.99, sum by (job, le) (rate(allot_scheduling_round_seconds_bucket[10m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of scheduling rounds take longer than a second.

      - alert: AllotStoreIsSlow
        expr: |
          histogram_quantile(0.99, sum by (job, le) (rate(allot_store_commit_seconds_bucket[10m]))) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of commits take longer than half a second, and each start waits for one.

      - alert: AllotHasAFaultOfItsOwn
        expr: allot_records_set_aside_total > 0 or allot_disagreements_total > 0
        labels: {severity: warning}
        annotations:
          summary: The server has set a stored record aside, or disagreed with its engine. See its log.

      - alert: AllotConfigIsInvalid
        expr: max by (job, part) (allot_kube_config_invalid) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The latest {{ $labels.part }} of {{ $labels.job }} cannot be used. `allot config check` says why.

      - alert: AllotIsThrottled
        expr: sum by (job) (rate(allot_kube_throttled_writes_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Kubernetes throttles {{ $labels.job }}, so pods are bound slowly. See its priority level.
