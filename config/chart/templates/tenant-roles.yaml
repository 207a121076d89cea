# What `imagevault ensure` needs. Give it to a pipeline with a RoleBinding in each namespace that it deploys to.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: imagevault-ensure
  labels:
    {{- include "imagevault.labels" . | nindent 4 }}
    # Whoever may create a pod can already have its images exported.
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [imagevault.dev]
    resources: [imagerequests]
    verbs: [create, get, delete]
---
# What `imagevault status` needs in one namespace. The built-in roles view, edit and admin include it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: imagevault-view
  labels:
    {{- include "imagevault.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [imagevault.dev]
    resources: [imagereports, imagerequests]
    verbs: [get, list, watch]
