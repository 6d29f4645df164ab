# The model repository, and TensorRT plans for each GPU type. Every Triton pod mounts it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: segserve-models}
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: batch/v1
kind: Job
metadata: {name: segserve-export}
spec:
  backoffLimit: 3
  ttlSecondsAfterFinished: 600 # a Job cannot be changed, so it makes way for the next apply
  template:
    metadata:
      labels: {app: segserve-export}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - name: export
          image: segserve-export
          args: [export]
          resources:
            requests: {cpu: "2", memory: 6Gi}
            limits: {memory: 12Gi}
          volumeMounts:
            - {name: models, mountPath: /models, subPath: repository}
            - {name: scratch, mountPath: /cache, subPath: cache}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: segserve-models}
        - name: scratch
          emptyDir: {}
