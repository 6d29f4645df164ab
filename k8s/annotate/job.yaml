# Eight shards of `segserve annotate`, on the photos of your volume segserve-data. A restarted pod resumes.
apiVersion: batch/v1
kind: Job
metadata: {name: segserve-annotate}
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  backoffLimitPerIndex: 3
  template:
    metadata:
      labels: {app: segserve-annotate}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: annotate
          image: segserve-gateway
          command: [sh, -c]
          args:
            - >-
              shard=`expr $JOB_COMPLETION_INDEX + 1`;
              exec segserve annotate /data/known.json --shard $shard/8 --out /data/pseudo/$shard.json
              --triton segserve-triton:8001
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 8Gi}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: segserve-data}
        - name: scratch
          emptyDir: {}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: segserve-annotate}
spec:
  podSelector:
    matchLabels: {app: segserve-triton}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: segserve-annotate}
      ports:
        - {port: 8001}
