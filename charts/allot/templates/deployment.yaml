apiVersion: apps/v1
kind: Deployment
metadata: {{- include "allot.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # An update must not need room for one more replica.
  strategy:
    rollingUpdate:
      maxUnavailable: 1
  selector:
    matchLabels: {{- include "allot.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "allot.labels" . | nindent 8 }}
        {{- if has "yunikorn" (append (.Values.otherSchedulerNames | default list) .Values.schedulerName) }}
        # YuniKorn's admission controller gives any other pod that name, and allot would wait for itself.
        app: yunikorn
        {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      # The Service would otherwise set variables that begin with ALLOT_.
      enableServiceLinks: false
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "allot.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: allot
          image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - kube
            - --listen=0.0.0.0:7420
            - {{ printf "--scheduler-name=%s" .Values.schedulerName | quote }}
            {{- range .Values.otherSchedulerNames }}
            - {{ printf "--scheduler-name=%s" . | quote }}
            {{- end }}
            - {{ printf "--config-map=%s" (include "allot.configMap" .) | quote }}
            {{- if (.Values.autoscaler).placeholderPods }}
            - --placeholder-pods
            {{- end }}
            {{- if (.Values.autoscaler).annotateNodes }}
            - --annotate-nodes
            {{- end }}
            {{- with .Values.disruptionBudgetTimeout }}
            - {{ printf "--disruption-budget-timeout=%v" . | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: ALLOT_HOME
              value: /var/lib/allot
            - name: ALLOT_ADVERTISE
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            # The owner of its placeholder pods.
            - name: ALLOT_POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: ALLOT_POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - name: ALLOT_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ .Values.tokenSecret | default .Release.Name | quote }}
                  key: token
          ports:
            - name: http
              containerPort: 7420
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
          livenessProbe:
            tcpSocket:
              port: http
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: home
              mountPath: /var/lib/allot
      volumes:
        - name: home
          emptyDir: {}
