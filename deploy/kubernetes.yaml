# Set the image and the brokers, then: kubectl apply -f deploy/kubernetes.yaml
# Passwords go in a Secret named dialwatch, under keys such as DIALWATCH_KAFKA__SASL_PASSWORD.
apiVersion: v1
kind: ConfigMap
metadata:
  name: dialwatch
data:
  dialwatch.toml: |
    brokers = "kafka:9092"
    http = "0.0.0.0:9464"
    partitions = 12
    processes = 2  # as many as the CPUs requested; with no CPU limit, the default counts the node's cores
    budget = 50
    # With a further key policy.toml here, workers take up a change of it by themselves. A ConfigMap holds 1 MB.
    # policy = "/etc/dialwatch/policy.toml"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: dialwatch
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: dialwatch
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dialwatch
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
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
          args: [run]
          env:
            - name: DIALWATCH_CONFIG
              value: /etc/dialwatch/dialwatch.toml
          envFrom:
            - secretRef:
                name: dialwatch
                optional: true
          ports:
            - name: http
              containerPort: 9464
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
          resources:  # docs/performance.md has a sizing table
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 7Gi}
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
  name: dialwatch
  labels:
    app.kubernetes.io/name: dialwatch
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # a worker that is restoring has metrics too
  selector:
    app.kubernetes.io/name: dialwatch
  ports:
    - name: http
      port: 9464
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: dialwatch
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: dialwatch
