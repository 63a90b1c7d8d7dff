{{- if (.Values.admission).namespaceSelector }}
{{- $names := prepend (.Values.otherSchedulerNames | default list) .Values.schedulerName }}
{{- $grace := .Values.admission.maxGracePeriodSeconds | default 600 | int }}

{{ include "allot.policy" (list . "new-pods" "" "CREATE" "pods") }}
  validations:
    - expression: {{ printf "object.spec.schedulerName in %s" (toJson $names) | quote }}
      message: {{ printf "pods of this namespace count toward a queue, so write `schedulerName: %s`" .Values.schedulerName | quote }}
    # A mirror pod needs one too.
    - expression: object.spec.?nodeName.orValue('') == ''
      message: nodeName would pass the queue by; use a nodeSelector on kubernetes.io/hostname
    - expression: "!object.spec.?priorityClassName.orValue('').startsWith('system-')"
      message: a pod of a system priority class could not be evicted; use another class
    - expression: "!object.metadata.?ownerReferences.orValue([]).exists(it, it.kind == 'DaemonSet')"
      message: a DaemonSet's pod could not be evicted, so this namespace may have none
    - expression: >-
        !object.metadata.?annotations.orValue({}).exists(key, key in ['allot/next-in-gang', 'allot/on-trial'])
      message: only allot writes the annotations allot/next-in-gang and allot/on-trial; leave them out
    - expression: object.spec.?terminationGracePeriodSeconds.orValue(0) <= {{ $grace }}
      message: terminationGracePeriodSeconds may be {{ $grace }} at most, since a pod keeps its room while it stops

{{ include "allot.policy" (list . "changed-pods" "" "UPDATE" "pods") }}
  variables:
    # What decides a pod's queue, user, partition, application and gang, and whether it is evicted.
    - name: pattern
      expression: {{ include "allot.fixedKeys" . | quote }}
    - name: changed
      expression: >-
        [[object.metadata.?labels.orValue({}), oldObject.metadata.?labels.orValue({})],
         [object.metadata.?annotations.orValue({}), oldObject.metadata.?annotations.orValue({})]]
        .map(pair, pair[0].filter(key, !(key in pair[1]) || pair[0][key] != pair[1][key])
          + pair[1].filter(key, !(key in pair[0])))
    - name: refused
      expression: (variables.changed[0] + variables.changed[1]).filter(key, key.matches(variables.pattern))
    # No scheduler has looked at it yet. Kueue labels a pod as it lifts the gate.
    - name: isGated
      expression: size(oldObject.spec.?schedulingGates.orValue([])) > 0
  validations:
    - expression: >-
        variables.refused.all(key, variables.isGated && !(key in ['allot/next-in-gang', 'allot/on-trial']))
      messageExpression: "variables.refused.join(', ') + ' cannot change once a pod exists; make a new pod'"
    - expression: >-
        object.metadata.?ownerReferences.orValue([]).all(it,
          it.kind != 'DaemonSet' || it in oldObject.metadata.?ownerReferences.orValue([]))
      message: a DaemonSet's pod could not be evicted, so this namespace may have none

# The kubelet grows a pod without asking any scheduler.
{{ include "allot.policy" (list . "resized-pods" "" "UPDATE" "pods/resize") }}
  variables:
    {{- range $name, $pod := dict "after" "object" "before" "oldObject" }}
    - name: {{ $name }}
      expression: >-
        ({{ $pod }}.spec.containers + {{ $pod }}.spec.?initContainers.orValue([]) + [{{ $pod }}.spec])
        .map(it, it.?resources.?requests.orValue({}))
    {{- end }}
  validations:
    - expression: >-
        variables.after.all(index, requests, requests.all(name, amount, name in variables.before[index]
          && !quantity(string(amount)).isGreaterThan(quantity(string(variables.before[index][name])))))
      message: a pod that grows could pass its queue's max; make a new pod

# A pod that is being deleted is no victim, so a long goodbye would keep borrowed room.
{{ include "allot.policy" (list . "deleted-pods" "" "DELETE" "pods") }}
  variables:
    - name: seconds
      expression: request.options.?gracePeriodSeconds.orValue(0)
  validations:
    - expression: >-
        variables.seconds <= {{ $grace }}
        || variables.seconds <= oldObject.spec.?terminationGracePeriodSeconds.orValue(0)
      message: the grace period may be {{ $grace }} seconds at most, since a pod keeps its room while it stops

{{ include "allot.policy" (list . "evicted-pods" "" "CREATE" "pods/eviction") }}
  validations:
    - expression: object.?deleteOptions.?gracePeriodSeconds.orValue(0) <= {{ $grace }}
      message: the grace period may be {{ $grace }} seconds at most, since a pod keeps its room while it stops

# Without its finalizer a claim is never deallocated, or can be deleted while a pod has its devices.
{{ include "allot.policy" (list . "changed-claims" "resource.k8s.io" "UPDATE" "resourceclaims") }}
  variables:
    - name: finalizer
      expression: "'resource.kubernetes.io/delete-protection'"
  validations:
    - expression: >-
        !oldObject.?status.?allocation.hasValue()
        || !(variables.finalizer in oldObject.metadata.?finalizers.orValue([]))
        || variables.finalizer in object.metadata.?finalizers.orValue([])
      message: a claim keeps its finalizer while it has devices; delete its pods, and it is deallocated

# Its pods would be refused, but only an Event would say so.
{{ include "allot.policy" (list . "daemonsets" "apps" "CREATE" "daemonsets") }}
  validations:
    - expression: "false"
      message: a DaemonSet's pod could not be evicted, so this namespace may have none
{{- end }}
