# segserve_work is the queued plus in-flight requests of all gateways. k8s/metrics feeds it to the HPA.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: segserve-triton}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: segserve-triton}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: External
      external:
        metric: {name: segserve_work}
        target: {type: AverageValue, averageValue: "2"}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: segserve-gateway}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: segserve-gateway}
  minReplicas: 2
  maxReplicas: 16
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 60}
