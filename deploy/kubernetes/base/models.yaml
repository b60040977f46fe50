# Every replica follows the model folders on this volume. User 10001 must be able to write to it:
# fsGroup, below, has no effect on most ReadWriteMany volumes.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: flowgauge-models
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 10Gi}
---
# The only pod that can write to it. Scale it to 1 to train, copy a model in or roll back.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: flowgauge-toolbox
spec:
  replicas: 0
  selector:
    matchLabels: {app.kubernetes.io/name: flowgauge-toolbox}
  template:
    metadata:
      labels: {app.kubernetes.io/name: flowgauge-toolbox}
    spec:
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 1
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: toolbox
          image: flowgauge
          args: [sleep, infinity]
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "4", memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: flowgauge-models}
        - name: tmp
          emptyDir: {sizeLimit: 10Gi}
