apiVersion: batch/v1
kind: CronJob
metadata:
  name: decision-backtest
spec:
  schedule: "17 2 * * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      activeDeadlineSeconds: 7200
      podFailurePolicy:
        rules:
          - action: FailJob  # a red light, which another try would not change
            onExitCodes: {operator: In, values: [3]}
      template:
        metadata:
          labels: {app.kubernetes.io/component: backtest}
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
            - name: backtest
              image: decision
              args:
                - backtest
                - german-credit
                - --output=/reports/$(POD_NAME).html
                - --fail-on=red
              securityContext:
                readOnlyRootFilesystem: true
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              env:
                - name: DECISION_STORE
                  valueFrom:
                    secretKeyRef: {name: decision-store, key: url}
                - name: POD_NAME
                  valueFrom:
                    fieldRef: {fieldPath: metadata.name}
              resources:
                requests: {cpu: 500m, memory: 1Gi}
                limits: {memory: 4Gi}
              volumeMounts:
                - {name: reports, mountPath: /reports}
                - {name: tmp, mountPath: /tmp}
          volumes:
            - name: reports
              persistentVolumeClaim: {claimName: decision-reports}
            - name: tmp
              emptyDir: {sizeLimit: 256Mi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: decision-reports
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
