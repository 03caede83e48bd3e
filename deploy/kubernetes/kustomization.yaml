apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
images:
  - name: foundation
    newName: registry.example.com/foundation
    newTag: 0.4.0
# Generated, so that changing a setting rolls the pods.
configMapGenerator:
  - name: foundation
    literals:
      - ALLOWED_HOSTS=localhost,127.0.0.1,foundation,foundation.default.svc,foundation.default.svc.cluster.local
      - LOG_FORMAT=json
      - METRICS_ENABLED=true
      - INDEX_MEMORY_MB=1024
