apiVersion: apps/v1
kind: Deployment
metadata: {name: segserve-gateway}
spec:
  selector:
    matchLabels: {app: segserve-gateway}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app: segserve-gateway}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 135 # the sleep below, and SEGSERVE_TIMEOUT_S
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: segserve-gateway}
      containers:
        - name: gateway
          image: segserve-gateway
          args: [serve, --host=0.0.0.0]
          env:
            - {name: SEGSERVE_TRITON, value: "segserve-triton:8001"}
            - name: SEGSERVE_API_KEYS
              valueFrom:
                secretKeyRef: {name: segserve-keys, key: keys}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 4Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 10} # until the Service has stopped sending here
          volumeMounts:
            - {name: uploads, mountPath: /tmp}
      volumes:
        - name: uploads
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata: {name: segserve}
spec:
  selector: {app: segserve-gateway}
  ports:
    - {name: http, port: 80, targetPort: http}
---
# Lets Prometheus find every gateway, ready or not, without access to the Kubernetes API.
apiVersion: v1
kind: Service
metadata: {name: segserve-gateways}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: segserve-gateway}
  ports:
    - {name: http, port: 8000}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: segserve-gateway}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: segserve-gateway}
