apiVersion: batch/v1
kind: Job
metadata:
  name: decision-migrate
spec:
  backoffLimit: 4
  ttlSecondsAfterFinished: 300  # a Job cannot be changed, so it must be gone before the next release
  template:
    metadata:
      labels: {app.kubernetes.io/component: migration}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: migrate
          image: decision
          args: [migrate]
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          env:
            - name: DECISION_STORE
              valueFrom:
                secretKeyRef: {name: decision-store, key: url}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: 256Mi}
