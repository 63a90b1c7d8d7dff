image:
  # Built from this repository's Dockerfile.
  repository: allot
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The schedulerName of the pods to schedule. Also the name of the Lease.
schedulerName: allot

# Queues in allot's format or YuniKorn's. Empty: a queue for each namespace.
config: {}

# Nodes that are kept for a span of time, such as
# {name: repair, nodes: [gpu-1], from: 2027-01-31T14:00Z, until: 2027-01-31T18:00Z}.
windows: []

# A ConfigMap of your own to read in place of `config` and `windows`, such as yunikorn-configs.
configMap: ""

# A Secret of your own, whose key `token` lets a reader in. Empty: the chart makes one.
tokenSecret: ""

# More flags of `allot kube`, such as --bind-timeout=2m.
extraArgs: []

# One leads, and only that one is ready.
replicas: 2

resources:
  requests:
    cpu: 200m
    memory: 256Mi

priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
