apiVersion: apps/v1
kind: Deployment
metadata: {name: segserve-triton}
spec:
  selector:
    matchLabels: {app: segserve-triton}
  minReadySeconds: 10 # gateways find a new pod before an old one goes
  progressDeadlineSeconds: 3600
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app: segserve-triton}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      containers:
        - name: triton
          image: segserve-triton
          args: [triton, --host=0.0.0.0, --allow-anonymous, --metrics-port=8002, --plans=/plans]
          env:
            # Change this to roll a release out or back. Until the export job has made it, the pod restarts.
            - {name: SEGSERVE_RELEASE, value: "1"}
          ports:
            - {name: grpc, containerPort: 8001}
            - {name: metrics, containerPort: 8002}
          # These ask the model itself: Triton's own health check stays green when its Python process has died.
          startupProbe:
            exec: {command: [segserve, triton, --probe]}
            timeoutSeconds: 15
            periodSeconds: 10
            failureThreshold: 240 # the first pod on a new GPU type builds the plans
          readinessProbe:
            exec: {command: [segserve, triton, --probe]}
            timeoutSeconds: 15
            periodSeconds: 30
            failureThreshold: 2
          livenessProbe:
            exec: {command: [segserve, triton, --probe]}
            timeoutSeconds: 15
            periodSeconds: 30
            failureThreshold: 3
          lifecycle:
            preStop:
              sleep: {seconds: 35} # longer than cluster DNS keeps an answer
          volumeMounts:
            - {name: models, mountPath: /models, subPath: repository, readOnly: true}
            - {name: models, mountPath: /plans, subPath: plans}
            - {name: shm, mountPath: /dev/shm}
            - {name: scratch, mountPath: /cache, subPath: cache}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: segserve-models}
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
        - name: scratch
          emptyDir: {}
---
# Headless, so that the gateway sees every pod and can send an image back to the one that has it cached.
apiVersion: v1
kind: Service
metadata: {name: segserve-triton}
spec:
  clusterIP: None
  selector: {app: segserve-triton}
  ports:
    - {name: grpc, port: 8001}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: segserve-triton}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: segserve-triton}
---
# Triton checks no keys, so only the gateway may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: segserve-triton}
spec:
  podSelector:
    matchLabels: {app: segserve-triton}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: segserve-gateway}
      ports:
        - {port: 8001}
