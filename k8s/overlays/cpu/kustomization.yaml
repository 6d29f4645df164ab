apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../../base]
images:
  - {name: segserve-triton, newName: segserve-triton-cpu}
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: segserve-triton}
      spec:
        template:
          spec:
            containers:
              - name: triton
                resources: # the engines take as many threads as the limit allows
                  requests: {cpu: "4", memory: 3Gi}
                  limits: {cpu: "4", memory: 4Gi}
