# Picks a pod for each connection. That suits HTTP, and gRPC clients that cannot balance.
apiVersion: v1
kind: Service
metadata:
  name: decision
spec:
  selector: {app.kubernetes.io/component: server}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: https, port: 8443, targetPort: https, appProtocol: https}
---
# Resolves to every ready pod, so a round-robin gRPC client spreads its calls over all of them.
apiVersion: v1
kind: Service
metadata:
  name: decision-headless
spec:
  clusterIP: None
  selector: {app.kubernetes.io/component: server}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
