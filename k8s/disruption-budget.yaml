apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: decision
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # or a database outage would block every node drain
  selector:
    matchLabels: {app.kubernetes.io/component: server}
