image:
  # Built from this repository's Dockerfile.
  repository: allot
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The schedulerName of the pods to schedule. Also the name of the Lease.
schedulerName: allot

# More names to answer to, such as [volcano, yunikorn]. Stop the schedulers that had them.
otherSchedulerNames: []

# Queues in allot's format or YuniKorn's. Empty: a queue for each namespace.
config: {}

# Nodes that are kept for a span of time, such as
# {name: repair, nodes: [gpu-1], from: 2027-01-31T14:00Z, until: 2027-01-31T18:00Z}.
windows: []

# A ConfigMap of your own to read in place of `config` and `windows`, such as yunikorn-configs.
configMap: ""

# A Secret of your own, whose key `token` is the admin's. Empty: the chart makes one.
tokenSecret: ""

autoscaler:
  # Show it the pods that a waiting gang has yet to make. allot may then make pods in its namespace.
  placeholderPods: false
  # Tell it to leave the nodes on which room is kept. allot may then patch nodes.
  annotateNodes: false

# How long a borrower's disruption budget may delay a guarantee, such as 15m. Empty: for ever.
disruptionBudgetTimeout: ""

# Policies that keep tenants to their queues. docs/kubernetes-tenants.md advises them.
admission:
  # Tenants' namespaces, such as {matchLabels: {allot/tenant: "true"}}. Empty: no policies.
  namespaceSelector: {}
  # Gives `schedulerName` to their pods that name no scheduler. Needs MutatingAdmissionPolicy.
  setSchedulerName: false
  # [Warn, Audit] only reports what would be refused.
  actions: [Deny]
  # Whose requests are let through, such as system:serviceaccount:kube-system:vpa-updater.
  exemptUsers: []
  # The longest that a pod may take to stop.
  maxGracePeriodSeconds: 600

# More flags of `allot kube`, such as --bind-timeout=2m.
extraArgs: []

# One leads. The others stand by, and pass readers on to it.
replicas: 2

resources:
  requests:
    cpu: 200m
    memory: 256Mi

# The level of API Priority and Fairness for allot's requests; this one is kube-scheduler's.
# Empty: no FlowSchemas.
priorityLevel: workload-high

# A system class comes with a ResourceQuota for it, which GKE asks for.
priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []
