{{- if (.Values.admission).setSchedulerName }}
{{- if not .Values.admission.namespaceSelector }}
{{- fail "admission.setSchedulerName needs admission.namespaceSelector, to say for which namespaces" }}
{{- end }}
{{- $version := "" }}
{{- range list "admissionregistration.k8s.io/v1beta1" "admissionregistration.k8s.io/v1" }}
{{- if $.Capabilities.APIVersions.Has (print . "/MutatingAdmissionPolicy") }}
{{- $version = . }}
{{- end }}
{{- end }}
{{- if not $version }}
{{- fail "admission.setSchedulerName needs MutatingAdmissionPolicy, which this cluster does not serve. On Kubernetes 1.34, start kube-apiserver with --feature-gates=MutatingAdmissionPolicy=true and --runtime-config=admissionregistration.k8s.io/v1beta1=true. For `helm template`, add --api-versions admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" }}
{{- end }}
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicy
metadata: {{- include "allot.policyMetadata" (list . "scheduler-name") | nindent 2 }}
spec:
  matchConstraints:
    namespaceSelector: {{- include "allot.tenantNamespaces" . | nindent 6 }}
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
  matchConditions: {{- include "allot.notExempt" . | nindent 4 }}
    # A pod that names none has this name by now.
    - name: names-no-scheduler
      expression: object.spec.schedulerName == 'default-scheduler'
  reinvocationPolicy: Never
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: 'add', path: '/spec/schedulerName', value: {{ toJson .Values.schedulerName }}}]
---
apiVersion: {{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata: {{- include "allot.policyMetadata" (list . "scheduler-name") | nindent 2 }}
spec:
  policyName: {{ include "allot.dottedName" . }}.scheduler-name
{{- end }}
