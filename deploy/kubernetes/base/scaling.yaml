apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: flowgauge
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: flowgauge}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: flowgauge
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # or pods that keep crashing would block a drain
  selector:
    matchLabels: {app.kubernetes.io/name: flowgauge}
