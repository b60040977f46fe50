# Each replica holds a GPU. Reading and writing requests stays on the CPU, so its use still follows the load.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: flowgauge
spec:
  minReplicas: 2  # one serves while the other's node is drained
  maxReplicas: 4
