# The cluster's queues. The server reads this file at its very first start, and at each
# `systemctl reload allot-server`. A restart keeps whatever configuration is in force.
#
# To see what a change would do: allot config apply --dry-run /etc/allot/cluster.yaml

queues:
  - name: default
  # - {name: research, guaranteed: 60%}
  # - {name: analytics, guaranteed: 20%, max: 50%}
