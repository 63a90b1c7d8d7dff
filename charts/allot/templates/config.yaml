{{- if not .Values.configMap }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "allot.metadata" . | nindent 2 }}
data:
  allot.yaml: | {{- toYaml .Values.config | nindent 4 }}
  {{- with .Values.windows }}
  windows: | {{- toYaml . | nindent 4 }}
  {{- end }}
{{- else if .Values.windows }}
{{- fail "with configMap, put the windows under its key `windows`" }}
{{- else if .Values.config }}
{{- fail "give either config or configMap" }}
{{- end }}
