{{- if and (hasPrefix "system-" (.Values.priorityClassName | default "")) (ne .Release.Namespace "kube-system") }}
# Some clusters, GKE among them, admit a pod of a system class only under a quota for that class.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "allot.metadata" . | nindent 2 }}
spec:
  # It is not meant as a limit, and binds the namespace's other pods of that class too.
  hard:
    pods: 1M
  scopeSelector:
    matchExpressions:
      - scopeName: PriorityClass
        operator: In
        values: [{{ .Values.priorityClassName | quote }}]
{{- end }}
