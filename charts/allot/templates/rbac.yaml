apiVersion: v1
kind: ServiceAccount
metadata: {{- include "allot.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "allot.clusterName" . }}
  labels: {{- include "allot.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, nodes, namespaces, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  - apiGroups: [scheduling.x-k8s.io, scheduling.sigs.k8s.io, scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, deviceclasses, resourceclaims]
    verbs: [list, watch]
  # A claim's finalizer, allocation and reservations. Kubernetes 1.36 asks for the last of these.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaims/status, resourceclaims/binding]
    verbs: [patch]
  {{- if has "volcano" (prepend (.Values.otherSchedulerNames | default list) .Values.schedulerName) }}
  # The phase that operators wait for.
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [patch]
  {{- end }}
  - apiGroups: [leaderworkerset.x-k8s.io]
    resources: [leaderworkersets]
    verbs: [list, watch]
  # Whether a Job would outlive the eviction of its pods.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/binding, pods/eviction, events]
    verbs: [create]
  # Conditions, nominated nodes and trial marks, and claims that wait for their first consumer.
  - apiGroups: [""]
    resources: [pods/status, persistentvolumeclaims, persistentvolumes]
    verbs: [patch]
  # Whom a reader's token stands for, and in which namespaces they may list pods.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # Gangs that are rolled back, and pods past their queue's time limit.
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  {{- if (.Values.autoscaler).annotateNodes }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "allot.clusterName" . }}
  labels: {{- include "allot.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "allot.clusterName" . }}
subjects: {{- include "allot.subjects" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "allot.metadata" . | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "allot.configMap" . | quote }}]
    verbs: [list, watch]
  # Recent use and budgets. Server-side apply makes it, so `create` is limited to this name.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ printf "%s-past" .Values.schedulerName | quote }}]
    verbs: [create, patch]
  {{- if (.Values.autoscaler).placeholderPods }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  {{- end }}
  # The last valid configuration, made in the same way.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ printf "%s-last-config" .Values.schedulerName | quote }}]
    verbs: [get, create, patch]
  # RBAC cannot limit a POST to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ .Values.schedulerName | quote }}]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "allot.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .Release.Name | quote }}
subjects: {{- include "allot.subjects" . | nindent 2 }}
