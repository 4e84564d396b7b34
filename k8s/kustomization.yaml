apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - deployment.yaml
  - services.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
  - network-policies.yaml
  - migration-job.yaml
  - backtest-job.yaml

labels:
  - pairs:
      app.kubernetes.io/name: decision
    includeSelectors: true

images:
  - name: decision
    newTag: 0.1.0

configMapGenerator:
  - name: decision-policies
    files:
      - policy/policy.yaml
      - policy/models/pd.json
    options:
      disableNameSuffixHash: true  # running servers reload it, so a change needs no rollout
