{{/* The metadata of a policy or its binding. Takes the root and the end of its name. */}}
{{- define "allot.policyMetadata" -}}
{{- $root := index . 0 -}}
name: {{ include "allot.dottedName" $root }}.{{ index . 1 }}
labels: {{- include "allot.labels" $root | nindent 2 }}
{{- end }}

{{/* Whatever is chosen, the cluster's own pods and allot's are left alone. */}}
{{- define "allot.tenantNamespaces" -}}
{{- $selector := .Values.admission.namespaceSelector }}
{{- if omit $selector "matchLabels" "matchExpressions" }}
{{- fail "admission.namespaceSelector takes `matchLabels` and `matchExpressions`" }}
{{- else if not (or $selector.matchLabels $selector.matchExpressions) }}
{{- fail "admission.namespaceSelector names no label, and so would choose every namespace" }}
{{- end }}
{{- $spared := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" (list "kube-system" .Release.Namespace) -}}
matchLabels: {{ toJson ($selector.matchLabels | default dict) }}
matchExpressions: {{ toJson (append ($selector.matchExpressions | default list) $spared) }}
{{- end }}

{{/* Controllers are not exempt, since a tenant writes their templates. Kubelets make mirror pods. */}}
{{- define "allot.notExempt" -}}
{{- $own := printf "system:serviceaccount:%s:%s" .Release.Namespace .Release.Name -}}
- name: not-exempt
  expression: >-
    !(request.userInfo.username in {{ toJson (append (.Values.admission.exemptUsers | default list) $own) }})
    && !('system:nodes' in request.userInfo.?groups.orValue([]))
{{- end }}

{{/*
A binding, and its validating policy up to the `spec`'s own keys. Takes the root, the end of its
name, an API group, the operations and the resources.
*/}}
{{- define "allot.policy" -}}
{{- $root := index . 0 -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "allot.policyMetadata" . | nindent 2 }}
spec:
  policyName: {{ include "allot.dottedName" $root }}.{{ index . 1 }}
  validationActions: {{ toJson ($root.Values.admission.actions | default (list "Deny")) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "allot.policyMetadata" . | nindent 2 }}
spec:
  matchConstraints:
    namespaceSelector: {{- include "allot.tenantNamespaces" $root | nindent 6 }}
    resourceRules:
      - apiGroups: [{{ index . 2 | quote }}]
        apiVersions: ["*"]
        operations: [{{ index . 3 }}]
        resources: [{{ index . 4 }}]
  matchConditions: {{- include "allot.notExempt" $root | nindent 4 }}
{{- end }}

{{/* A CEL string with a pattern for the labels and annotations by which allot counts a pod. */}}
{{- define "allot.fixedKeys" -}}
{{- $prefixes := list "allot/" "yunikorn.apache.org/" }}
{{- $keys := list
  "queue" "applicationId" "spark-app-selector"
  "scheduling.x-k8s.io/pod-group" "pod-group.scheduling.sigs.k8s.io"
  "scheduling.k8s.io/group-name" "scheduling.volcano.sh/group-name" "scheduling.volcano.sh/queue-name"
  "volcano.sh/queue-name" "volcano.sh/task-spec" "volcano.sh/preemptable" "kai.scheduler/queue"
  "kueue.x-k8s.io/queue-name" "kueue.x-k8s.io/pod-group-name" "kueue.x-k8s.io/pod-group-total-count"
  "jobset.sigs.k8s.io/jobset-name" "leaderworkerset.sigs.k8s.io/name" "leaderworkerset.sigs.k8s.io/size"
  "leaderworkerset.sigs.k8s.io/group-index" "leaderworkerset.sigs.k8s.io/group-key"
  "batch.kubernetes.io/job-index-failure-count"
}}
{{- printf "'^(%s|(%s)$)'" (join "|" $prefixes) (join "|" $keys) | replace "." "[.]" }}
{{- end }}
