{{- with .Values.certs.issuerRef }}
{{- if eq $.Values.certs.provider "self-signed" }}
{{- fail "certs.issuerRef needs certs.provider=cert-manager or auto" }}
{{- end }}
{{- if or (not .name) (omit . "name" "kind" "group") }}
{{- fail "certs.issuerRef takes a name, and optionally a kind and a group" }}
{{- end }}
{{- end }}
# The manager makes cert-manager's objects itself, so the chart renders the same on any cluster.
# Under self-signed it only removes those that an earlier provider left.
{{- $selfSigned := eq .Values.certs.provider "self-signed" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "imagevault.metadata" (list . "imagevault-certs") | nindent 2 }}
rules:
  - apiGroups: [cert-manager.io]
    resources: [issuers, certificates]
    verbs: [list{{ if not $selfSigned }}, create{{ end }}]
  - apiGroups: [cert-manager.io]
    resources: [issuers, certificates]
    resourceNames: [imagevault-selfsigned, imagevault-ca, imagevault-tls]
    verbs: [get, delete{{ if not $selfSigned }}, update{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "imagevault.metadata" (list . "imagevault-certs") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: imagevault-certs}
subjects:
  - {kind: ServiceAccount, name: imagevault, namespace: {{ .Release.Namespace }}}
