apiVersion: v1
kind: ServiceAccount
metadata: {{- include "imagevault.metadata" (list . "imagevault") | nindent 2 }}
---
# Jobs have no rights and no token. The account is there for a cloud identity.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "imagevault.metadata" (list . "imagevault-job") | nindent 2 }}
  {{- with .Values.jobServiceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: imagevault
  labels: {{- include "imagevault.labels" . | nindent 4 }}
rules:
  - apiGroups: [imagevault.dev]
    resources: [imagestores, imagepolicies, clusterimages]
    verbs: [list, watch]
  - apiGroups: [imagevault.dev]
    resources: [imagestores, clusterimages]
    verbs: [get]
  - apiGroups: [imagevault.dev]
    resources: [clusterimages]
    verbs: [create, delete]
  # Schedules create and delete them. Patch is for the finalizer.
  - apiGroups: [imagevault.dev]
    resources: [clusterimageexports]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [imagevault.dev]
    resources: [exportschedules]
    verbs: [get, list, watch]
  # Delete is for the time to live.
  - apiGroups: [imagevault.dev]
    resources: [imagerequests]
    verbs: [get, list, watch, delete]
  - apiGroups: [imagevault.dev]
    resources: [imagerequests/status]
    verbs: [patch]
  - apiGroups: [imagevault.dev]
    resources: [imagereports]
    verbs: [list, create, patch]
  # A template gets its service account's pull secrets only once it is a pod.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch]
  # For the finalizer.
  - apiGroups: [imagevault.dev]
    resources: [imagestores]
    verbs: [patch]
  # To tell the deletion of an object from that of its kind.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [imagestores.imagevault.dev, clusterimageexports.imagevault.dev]
    verbs: [get]
  - apiGroups: [imagevault.dev]
    resources: [imagestores/status, imagepolicies/status, clusterimages/status, clusterimageexports/status, exportschedules/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods, namespaces]
    verbs: [list, watch]
  # They list the pause image, and their labels say whether a platform that an image lacks is in use.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # Its UID names the cluster.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # The pull secrets that pods name. Without list, no other Secret can be discovered.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    resourceNames: [imagevault]
    verbs: [list, watch, update, delete]
  # The images of templates are captured.
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [list, watch]
  {{- with include "imagevault.customWorkloads" . | splitList "," | compact }}
  # So are those of custom kinds, once their CRDs arrive.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: {{ toJson . }}
    verbs: [get]
  {{- range . }}
  {{- $name := splitn "." 2 . }}
  - apiGroups: [{{ quote $name._1 }}]
    resources: [{{ quote $name._0 }}]
    verbs: [list, watch]
  {{- end }}
  {{- end }}
  # Snapshots and retention also read what a rollback would return to.
  - apiGroups: [apps]
    resources: [replicasets, controllerrevisions]
    verbs: [list]
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [list]
  # To put an event on the workload that a pod belongs to.
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  {{- if .Values.rbac.patchPods }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "imagevault.metadata" (list . "imagevault") | nindent 2 }}
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, create, delete]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch, create, delete]
  # The webhook's certificates.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [imagevault-ca, imagevault-tls]
    verbs: [update]
  - apiGroups: [""]
    resources: [persistentvolumeclaims, services]
    verbs: [list, watch]
  {{- if include "imagevault.serving" . }}
  # `serve` for each store, with its Service and its settings.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, create, update, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
  # The key that signs rescues, and the pods that prove them.
  - apiGroups: [""]
    resources: [secrets, pods]
    resourceNames: [imagevault-rescue, imagevault-canary, imagevault-canary-2, imagevault-canary-3]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [create]
  {{- end }}
  # A Job's log says what it waits for, and the end of a failed one's is copied before the Job is deleted.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  # Only an event says why a Job gets no pod.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Leader election.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [imagevault]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: imagevault
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels: {{- include "imagevault.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: imagevault}
subjects:
  - {kind: ServiceAccount, name: imagevault, namespace: {{ $.Release.Namespace }}}
{{- end }}
