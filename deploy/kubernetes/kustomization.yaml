# Kubernetes 1.30 or later. See docs/deployment.md for the two Secrets and what to edit.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: openclaw
resources:
  - namespace.yaml
  - network-policy.yaml
  - services.yaml
  - stateful-set.yaml
images:
  - name: context-proxy
    newName: registry.example.com/context-proxy
    newTag: 0.1.0
configMapGenerator:
  - name: context-proxy
    files: [proxy.toml]
  - name: gateway
    files: [openclaw.json]
