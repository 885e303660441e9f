# `dialwatch serve`, beside kubernetes.yaml, whose ConfigMap and Secret it uses.
# Add DIALWATCH_SERVE__SWITCH_TOKEN to that Secret.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dialwatch-serve
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: dialwatch-serve
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dialwatch-serve
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9465"
    spec:
      # The Service would add DIALWATCH_SERVICE_HOST and the like, which are refused as unknown settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: dialwatch
          image: dialwatch:0.3.0
          args: [serve]
          env:
            - name: DIALWATCH_CONFIG
              value: /etc/dialwatch/dialwatch.toml
            - name: DIALWATCH_SERVE__ADDRESS
              value: 0.0.0.0:9465
          envFrom:
            - secretRef:
                name: dialwatch
                optional: true
          ports:
            - name: http
              containerPort: 9465
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 36
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:  # the root stays writable, since numba reads its cache only where it could write
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: settings
              mountPath: /etc/dialwatch
              readOnly: true
      volumes:
        - name: settings
          configMap:
            name: dialwatch
---
apiVersion: v1
kind: Service
metadata:
  name: dialwatch-serve
spec:
  selector:
    app.kubernetes.io/name: dialwatch-serve
  ports:
    - name: http
      port: 9465
