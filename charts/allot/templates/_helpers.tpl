{{- define "allot.selector" -}}
app.kubernetes.io/name: allot
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "allot.labels" -}}
{{ include "allot.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "allot.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "allot.labels" . | nindent 2 }}
{{- end }}

{{/* Two namespaces may each have a release of the same name. */}}
{{- define "allot.clusterName" -}}
{{ printf "allot:%s:%s" .Release.Namespace .Release.Name | quote }}
{{- end }}

{{- define "allot.configMap" -}}
{{ .Values.configMap | default .Release.Name }}
{{- end }}

{{- define "allot.subjects" -}}
- kind: ServiceAccount
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "allot.flowSubjects" -}}
- kind: ServiceAccount
  serviceAccount:
    name: {{ .Release.Name | quote }}
    namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{/* As allot.clusterName, for the kinds whose names take no colon. */}}
{{- define "allot.dottedName" -}}
allot.{{ .Release.Namespace }}.{{ .Release.Name }}
{{- end }}
