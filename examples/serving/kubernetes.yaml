# Two model servers behind a service. They use the image of the Dockerfile beside this file, and the versions under
# digits/ in a volume named "models".
#
# This file has not been applied to a cluster. Its flags, probes and SIGTERM have been tried outside one.

apiVersion: apps/v1
kind: Deployment
metadata:
  name: digits
spec:
  replicas: 2
  selector:
    matchLabels: {app: digits}
  template:
    metadata:
      labels: {app: digits}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9090"}
    spec:
      # The pause before SIGTERM, and then --drain-timeout.
      terminationGracePeriodSeconds: 35
      containers:
        - name: server
          image: runnel-serving
          args: [--metrics=0.0.0.0:9090, --log-format=json]
          env:
            - {name: MODEL_NAME, value: digits}
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: rest, containerPort: 8501}
          # The server takes its threads and its memory limit from these.
          resources:
            limits: {cpu: "2", memory: 2Gi}
          # The ports open when the first load has ended.
          startupProbe:
            httpGet: {path: /v2/health/live, port: rest}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: rest}
          livenessProbe:
            httpGet: {path: /v2/health/live, port: rest}
          lifecycle:
            # Requests still come until the service has dropped the pod.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: models}
---
apiVersion: v1
kind: Service
metadata:
  name: digits
spec:
  selector: {app: digits}
  ports:
    - {name: grpc, port: 8500}
    - {name: rest, port: 8501}
