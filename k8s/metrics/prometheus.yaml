apiVersion: apps/v1
kind: Deployment
metadata: {name: segserve-prometheus}
spec:
  selector:
    matchLabels: {app: segserve-prometheus}
  template:
    metadata:
      labels: {app: segserve-prometheus}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: prometheus
          image: quay.io/prometheus/prometheus:v3.5.0
          args: [--config.file=/config/prometheus-config.yaml, --storage.tsdb.path=/tmp, --storage.tsdb.retention.time=2d]
          ports:
            - {name: http, containerPort: 9090}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          readinessProbe:
            httpGet: {path: /-/ready, port: http}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: data, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: segserve-prometheus}
        - name: data
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata: {name: segserve-prometheus}
spec:
  selector: {app: segserve-prometheus}
  ports:
    - {name: http, port: 9090}
