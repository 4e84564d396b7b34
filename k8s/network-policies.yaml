# For the server and the jobs: nothing comes in, and only DNS and PostgreSQL go out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: decision
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: decision}
  policyTypes: [Ingress, Egress]
  egress:
    - ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    - ports:  # add a `to` with your database's address
        - {port: 5432, protocol: TCP}
---
# The kubelet's probes need no rule: a pod's own node can always reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: decision-callers
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: server}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:  # Kustomize would add this application's own label to matchLabels
              - {key: decision-client, operator: In, values: ["true"]}
        - namespaceSelector:
            matchLabels: {decision-client: "true"}
      ports:
        - port: grpc
        - port: https
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - port: metrics
