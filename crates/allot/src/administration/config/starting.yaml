# A starting configuration, with the settings that suit most labs. Every key is optional.
# A line with no space after its `#` is an example: remove the `#` to use it.
#
#   allot config apply --dry-run FILE   says what a change would do
#   allot config apply FILE             puts it in force
#
# The package's server reads /etc/allot/cluster.yaml at its very first start, and at each
# `systemctl reload allot-server`. A restart keeps whatever configuration is in force.

scheduling:
  # Room that is kept for a large job need not stand idle: other jobs start there on trial, even
  # with no time limit. A job on trial may be evicted, and then restarts from its beginning.
  # A job opts out with `restart: false`, and `backfill: safe` turns trials off for all.
  backfill: evictable
  # Queues and users that have had much lately wait behind those that have had little.
  fairness: past
  #usage_half_life: 7d

# What all queues inherit.
root:
  # Users take turns, so that one user's thousand jobs do not hold up a colleague's one.
  share_among_users: true
  # Work is not evicted in its first minutes, unless it is on trial or on lent room.
  min_run_time: 10m
  # For jobs that name no memory, which is otherwise neither limited nor counted.
  #default_memory_per_cpu: 4Gi

queues:
  # For jobs that name no queue.
  - name: default
    # Short jobs go first, but cannot hold up a long one for ever. Each queue has its own order.
    order: short

  # A team gets its guarantee back within minutes, and lends it out while it has no use for it.
  #- name: vision
    #guaranteed: 40%
    #order: short
    #submitters: [group:vision]
    # Its jobs may say `preemptible: false`, as long as those stay within the guarantee.
    #allow_non_preemptible: within_guarantee
  #- name: speech
    #guaranteed: {gpu: 8}
    #order: short

  # Once a budget is spent, nothing more starts until the next period. Running work goes on.
  #- name: course
    #max: 25%
    #budget: {gpu_hours: 2000, cpu_hours: 50000, per: month}
    #user_budget: {gpu_hours: 40, per: week}
