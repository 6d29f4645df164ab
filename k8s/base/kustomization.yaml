apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [models.yaml, triton.yaml, gateway.yaml, autoscaling.yaml]
components: [../restricted]
