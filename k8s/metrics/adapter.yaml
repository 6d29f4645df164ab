apiVersion: apps/v1
kind: Deployment
metadata: {name: segserve-adapter}
spec:
  selector:
    matchLabels: {app: segserve-adapter}
  template:
    metadata:
      labels: {app: segserve-adapter}
    spec:
      serviceAccountName: segserve-adapter
      containers:
        - name: adapter
          image: registry.k8s.io/prometheus-adapter/prometheus-adapter:v0.12.0
          args:
            - --config=/config/adapter-config.yaml
            - --prometheus-url=http://segserve-prometheus:9090
            - --metrics-relist-interval=1m
            - --cert-dir=/tmp
            - --secure-port=6443
          ports:
            - {name: https, containerPort: 6443}
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 256Mi}
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: certificates, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: segserve-adapter}
        - name: certificates
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata: {name: segserve-adapter}
spec:
  selector: {app: segserve-adapter}
  ports:
    - {name: https, port: 443, targetPort: https}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.external.metrics.k8s.io}
spec:
  group: external.metrics.k8s.io
  version: v1beta1
  groupPriorityMinimum: 100
  versionPriority: 100
  insecureSkipTLSVerify: true # the adapter signs its own certificate
  service: {name: segserve-adapter, namespace: segserve}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: segserve-adapter}
---
# What an extension API server needs in order to check its callers.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: segserve-adapter}
rules:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [extension-apiserver-authentication]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: segserve-adapter}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: segserve-adapter}
subjects:
  - {kind: ServiceAccount, name: segserve-adapter, namespace: segserve}
