apiVersion: apps/v1
kind: Deployment
metadata:
  name: decision
spec:  # the autoscaler sets the replicas
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/component: server}
  template:
    metadata:
      labels: {app.kubernetes.io/component: server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      terminationGracePeriodSeconds: 30  # the pause before SIGTERM, then up to 10 s to drain
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/component: server}
      containers:
        - name: server
          image: decision
          args:
            - serve
            - /etc/decision/policies
            - --listen=0.0.0.0:50051
            - --http=0.0.0.0:8443
            - --probes=0.0.0.0:50052
            - --metrics=0.0.0.0:9464
            - --tls-cert=/etc/decision/tls/tls.crt
            - --tls-key=/etc/decision/tls/tls.key
            - --callers=/etc/decision/callers/callers.yaml
            - --max-connection-age=60  # so that a new replica has its share within a minute
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          env:
            - name: DECISION_STORE
              valueFrom:
                secretKeyRef: {name: decision-store, key: url}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: https, containerPort: 8443}
            - {name: probes, containerPort: 50052}
            - {name: metrics, containerPort: 9464}
          startupProbe:
            grpc: {port: 50052, service: liveness}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:  # fails while the journal cannot commit
            grpc: {port: 50052}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:  # does not, as a restart would not mend a database
            grpc: {port: 50052, service: liveness}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5}  # new calls arrive until the Services have dropped this pod
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 2Gi}  # room for large batches and long histories. A CPU limit would add pauses to calls
          volumeMounts:  # no subPath: such a mount is never updated
            - {name: policies, mountPath: /etc/decision/policies, readOnly: true}
            - {name: tls, mountPath: /etc/decision/tls, readOnly: true}
            - {name: callers, mountPath: /etc/decision/callers, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: policies
          configMap:
            name: decision-policies
            items:  # a key cannot hold a slash
              - {key: policy.yaml, path: policy.yaml}
              - {key: pd.json, path: models/pd.json}
        - name: tls
          secret: {secretName: decision-tls, defaultMode: 0440}
        - name: callers
          secret: {secretName: decision-callers, defaultMode: 0440}
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
