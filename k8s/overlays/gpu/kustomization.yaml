apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: segserve-triton}
      spec:
        template:
          spec:
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: triton
                resources: # one GPU a pod, since a pod has one embedding cache
                  requests: {cpu: "4", memory: 8Gi}
                  limits: {memory: 16Gi, nvidia.com/gpu: 1}
                env:
                  - {name: SEGSERVE_CACHE_MB, value: "2048"}
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: segserve-gateway}
      spec:
        template:
          spec:
            containers:
              - name: gateway
                env:
                  - {name: SEGSERVE_CONCURRENCY, value: "8"}
  - target: {kind: Job, name: segserve-export}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --target=tensorrt}
  - target: {kind: HorizontalPodAutoscaler, name: segserve-triton}
    patch: |-
      - {op: replace, path: /spec/metrics/0/external/target/averageValue, value: "6"}
