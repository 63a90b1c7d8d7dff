{{- /* After `helm upgrade --reuse-values`, a value that the earlier chart lacked is absent. */}}
{{- $level := hasKey .Values "priorityLevel" | ternary .Values.priorityLevel "workload-high" }}
{{- if $level }}
# The Lease has seats apart from bindings, as kube-scheduler's has.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "allot.dottedName" . }}.lease
  labels: {{- include "allot.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: leader-election
  matchingPrecedence: 200
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects: {{- include "allot.flowSubjects" . | nindent 8 }}
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, update]
          namespaces: [{{ .Release.Namespace | quote }}]
---
# Without this, bindings would share a level with every tenant's service accounts.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "allot.dottedName" . }}
  labels: {{- include "allot.labels" . | nindent 4 }}
spec:
  priorityLevelConfiguration:
    name: {{ $level | quote }}
  matchingPrecedence: 800
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects: {{- include "allot.flowSubjects" . | nindent 8 }}
      resourceRules:
        - apiGroups: ["*"]
          resources: ["*"]
          verbs: ["*"]
          namespaces: ["*"]
          clusterScope: true
{{- end }}
