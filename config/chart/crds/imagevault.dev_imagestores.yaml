---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: imagestores.imagevault.dev
spec:
  group: imagevault.dev
  names:
    categories:
    - imagevault
    kind: ImageStore
    listKind: ImageStoreList
    plural: imagestores
    shortNames:
    - ivstore
    singular: imagestore
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.s3.bucket
      name: Bucket
      type: string
    - jsonPath: .spec.azure.container
      name: Container
      priority: 1
      type: string
    - jsonPath: .spec.volume.claimName
      name: Claim
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.verify.last.finishedAt
      name: Verified
      priority: 1
      type: date
    - jsonPath: .status.conditions[?(@.type=="CaughtUp")].reason
      name: Replication
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ImageStore is a place where imagevault keeps copies of container images: a prefix in an S3 bucket or an Azure
          container, or a persistent volume. It also configures the Jobs that export images (copy them from their
          registries into the store), verify them and remove them. ImagePolicies and ClusterImageExports say which images
          go there.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: |-
              Where the store is, how its Jobs run, and how long images are kept. Set exactly one of s3, azure and
              volume.
            properties:
              azure:
                description: |-
                  Keeps the images in a container of Azure Blob Storage. Set exactly one of s3, azure and volume, and in azure
                  exactly one of secretName and identity.
                properties:
                  account:
                    description: The name of the storage account.
                    pattern: ^[a-z0-9]{3,24}$
                    type: string
                  container:
                    description: The name of the container, which must already exist.
                    maxLength: 63
                    minLength: 3
                    pattern: ^[a-z0-9]+(-[a-z0-9]+)*$
                    type: string
                  endpoint:
                    description: |-
                      The URL of the account's blob service, with no container and no SAS. Empty means
                      https://ACCOUNT.blob.core.windows.net. Set it for a national cloud or an emulator.
                    maxLength: 300
                    type: string
                    x-kubernetes-validations:
                    - message: endpoint is http(s)://host[:port][/account], with no
                        container and no credentials
                      rule: self.matches('^(https?://[^/@?#]+(/[a-z0-9]+)?/?)?$')
                  identity:
                    description: |-
                      Where Jobs get tokens. WorkloadIdentity: Microsoft Entra Workload ID, for the Jobs' service account. If that
                      fails, the node's identity is not tried. Set exactly one of secretName and identity.
                    enum:
                    - WorkloadIdentity
                    type: string
                  prefix:
                    description: |-
                      The path in the container under which everything is stored, as in prod or backups/images. Empty means the
                      root of the container.
                    maxLength: 200
                    type: string
                  secretName:
                    description: |-
                      The name of a Secret in imagevault's namespace that has either the key AZURE_STORAGE_KEY, with an account
                      key, or AZURE_STORAGE_SAS_TOKEN, with a shared access signature. Set exactly one of secretName and identity.
                    minLength: 1
                    type: string
                required:
                - account
                - container
                type: object
                x-kubernetes-validations:
                - message: set exactly one of secretName and identity
                  rule: has(self.secretName) != has(self.identity)
              cloudIdentity:
                description: |-
                  If true, Jobs also try the cloud identity of their service account, or else of their node, to pull from
                  Amazon ECR, Google Artifact Registry and gcr.io. For Azure Container Registry they try the workload identity
                  of their service account, and never the node's.
                type: boolean
              deletionPolicy:
                default: Retain
                description: |-
                  What happens in the store when this object is deleted. Retain: nothing. Delete: this cluster's images are
                  removed and their ClusterImages are deleted; data that a snapshot, another cluster or the command line also
                  keeps there stays. Uninstalling imagevault deletes no data under either policy.
                enum:
                - Retain
                - Delete
                type: string
              imagePullSecrets:
                description: |-
                  Pull secrets to try for every image, after those of the pods that use it. They are also the only credentials
                  that are sent to mirrors.
                items:
                  description: SecretReference names a Secret.
                  properties:
                    name:
                      description: The name of the Secret, which must be of type kubernetes.io/dockerconfigjson
                        or kubernetes.io/dockercfg.
                      minLength: 1
                      type: string
                    namespace:
                      description: The namespace of the Secret. Empty means the namespace
                        that imagevault is installed in.
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 16
                type: array
              job:
                description: Customises the Jobs that imagevault runs for this store
                  in its own namespace.
                properties:
                  activeDeadlineSeconds:
                    description: |-
                      How many seconds one Job may take before it is stopped. An export Job is stopped only when it has made no
                      progress for that long, or has run for a day longer. If absent, 3600.
                    format: int64
                    minimum: 1
                    type: integer
                  affinity:
                    description: |-
                      The affinity of each Job's pod. If the store is on a claim that is not ReadWriteMany, imagevault adds a pod
                      affinity that keeps the pods that mount it on one node.
                    properties:
                      nodeAffinity:
                        description: Describes node affinity scheduling rules for
                          the pod.
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: |-
                              The scheduler will prefer to schedule pods to nodes that satisfy
                              the affinity expressions specified by this field, but it may choose
                              a node that violates one or more of the expressions. The node that is
                              most preferred is the one with the greatest sum of weights, i.e.
                              for each node that meets all of the scheduling requirements (resource
                              request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding
                              "weight" to the sum if the node matches the corresponding matchExpressions; the
                              node(s) with the highest sum are the most preferred.
                            items:
                              description: |-
                                An empty preferred scheduling term matches all objects with implicit weight 0
                                (i.e. it's a no-op). A null preferred scheduling term matches no objects (i.e. is also a no-op).
                              properties:
                                preference:
                                  description: A node selector term, associated with
                                    the corresponding weight.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements
                                        by node's labels.
                                      items:
                                        description: |-
                                          A node selector requirement is a selector that contains values, a key, and an operator
                                          that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector
                                              applies to.
                                            type: string
                                          operator:
                                            description: |-
                                              Represents a key's relationship to a set of values.
                                              Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: |-
                                              An array of string values. If the operator is In or NotIn,
                                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                              the values array must be empty. If the operator is Gt or Lt, the values
                                              array must have a single element, which will be interpreted as an integer.
                                              This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    matchFields:
                                      description: A list of node selector requirements
                                        by node's fields.
                                      items:
                                        description: |-
                                          A node selector requirement is a selector that contains values, a key, and an operator
                                          that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector
                                              applies to.
                                            type: string
                                          operator:
                                            description: |-
                                              Represents a key's relationship to a set of values.
                                              Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: |-
                                              An array of string values. If the operator is In or NotIn,
                                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                              the values array must be empty. If the operator is Gt or Lt, the values
                                              array must have a single element, which will be interpreted as an integer.
                                              This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                  type: object
                                  x-kubernetes-map-type: atomic
                                weight:
                                  description: Weight associated with matching the
                                    corresponding nodeSelectorTerm, in the range 1-100.
                                  format: int32
                                  type: integer
                              required:
                              - preference
                              - weight
                              type: object
                            type: array
                            x-kubernetes-list-type: atomic
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: |-
                              If the affinity requirements specified by this field are not met at
                              scheduling time, the pod will not be scheduled onto the node.
                              If the affinity requirements specified by this field cease to be met
                              at some point during pod execution (e.g. due to an update), the system
                              may or may not try to eventually evict the pod from its node.
                            properties:
                              nodeSelectorTerms:
                                description: Required. A list of node selector terms.
                                  The terms are ORed.
                                items:
                                  description: |-
                                    A null or empty node selector term matches no objects. The requirements of
                                    them are ANDed.
                                    The TopologySelectorTerm type implements a subset of the NodeSelectorTerm.
                                  properties:
                                    matchExpressions:
                                      description: A list of node selector requirements
                                        by node's labels.
                                      items:
                                        description: |-
                                          A node selector requirement is a selector that contains values, a key, and an operator
                                          that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector
                                              applies to.
                                            type: string
                                          operator:
                                            description: |-
                                              Represents a key's relationship to a set of values.
                                              Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: |-
                                              An array of string values. If the operator is In or NotIn,
                                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                              the values array must be empty. If the operator is Gt or Lt, the values
                                              array must have a single element, which will be interpreted as an integer.
                                              This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    matchFields:
                                      description: A list of node selector requirements
                                        by node's fields.
                                      items:
                                        description: |-
                                          A node selector requirement is a selector that contains values, a key, and an operator
                                          that relates the key and values.
                                        properties:
                                          key:
                                            description: The label key that the selector
                                              applies to.
                                            type: string
                                          operator:
                                            description: |-
                                              Represents a key's relationship to a set of values.
                                              Valid operators are In, NotIn, Exists, DoesNotExist. Gt, and Lt.
                                            type: string
                                          values:
                                            description: |-
                                              An array of string values. If the operator is In or NotIn,
                                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                              the values array must be empty. If the operator is Gt or Lt, the values
                                              array must have a single element, which will be interpreted as an integer.
                                              This array is replaced during a strategic merge patch.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                  type: object
                                  x-kubernetes-map-type: atomic
                                type: array
                                x-kubernetes-list-type: atomic
                            required:
                            - nodeSelectorTerms
                            type: object
                            x-kubernetes-map-type: atomic
                        type: object
                      podAffinity:
                        description: Describes pod affinity scheduling rules (e.g.
                          co-locate this pod in the same node, zone, etc. as some
                          other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: |-
                              The scheduler will prefer to schedule pods to nodes that satisfy
                              the affinity expressions specified by this field, but it may choose
                              a node that violates one or more of the expressions. The node that is
                              most preferred is the one with the greatest sum of weights, i.e.
                              for each node that meets all of the scheduling requirements (resource
                              request, requiredDuringScheduling affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and adding
                              "weight" to the sum if the node has pods which matches the corresponding podAffinityTerm; the
                              node(s) with the highest sum are the most preferred.
                            items:
                              description: The weights of all of the matched WeightedPodAffinityTerm
                                fields are added per-node to find the most preferred
                                node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated
                                    with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: |-
                                        A label query over a set of resources, in this case pods.
                                        If it's null, this PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: matchExpressions is a list
                                            of label selector requirements. The requirements
                                            are ANDed.
                                          items:
                                            description: |-
                                              A label selector requirement is a selector that contains values, a key, and an operator that
                                              relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key
                                                  that the selector applies to.
                                                type: string
                                              operator:
                                                description: |-
                                                  operator represents a key's relationship to a set of values.
                                                  Valid operators are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: |-
                                                  values is an array of string values. If the operator is In or NotIn,
                                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                                  the values array must be empty. This array is replaced during a strategic
                                                  merge patch.
                                                items:
                                                  type: string
                                                type: array
                                                x-kubernetes-list-type: atomic
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                          x-kubernetes-list-type: atomic
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: |-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                            map is equivalent to an element of matchExpressions, whose key field is "key", the
                                            operator is "In", and the values array contains only "value". The requirements are ANDed.
                                          type: object
                                      type: object
                                      x-kubernetes-map-type: atomic
                                    matchLabelKeys:
                                      description: |-
                                        MatchLabelKeys is a set of pod label keys to select which pods will
                                        be taken into consideration. The keys are used to lookup values from the
                                        incoming pod labels, those key-value labels are merged with `labelSelector` as `key in (value)`
                                        to select the group of existing pods which pods will be taken into consideration
                                        for the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming
                                        pod labels will be ignored. The default value is empty.
                                        The same key is forbidden to exist in both matchLabelKeys and labelSelector.
                                        Also, matchLabelKeys cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    mismatchLabelKeys:
                                      description: |-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will
                                        be taken into consideration. The keys are used to lookup values from the
                                        incoming pod labels, those key-value labels are merged with `labelSelector` as `key notin (value)`
                                        to select the group of existing pods which pods will be taken into consideration
                                        for the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming
                                        pod labels will be ignored. The default value is empty.
                                        The same key is forbidden to exist in both mismatchLabelKeys and labelSelector.
                                        Also, mismatchLabelKeys cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    namespaceSelector:
                                      description: |-
                                        A label query over the set of namespaces that the term applies to.
                                        The term is applied to the union of the namespaces selected by this field
                                        and the ones listed in the namespaces field.
                                        null selector and null or empty namespaces list means "this pod's namespace".
                                        An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: matchExpressions is a list
                                            of label selector requirements. The requirements
                                            are ANDed.
                                          items:
                                            description: |-
                                              A label selector requirement is a selector that contains values, a key, and an operator that
                                              relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key
                                                  that the selector applies to.
                                                type: string
                                              operator:
                                                description: |-
                                                  operator represents a key's relationship to a set of values.
                                                  Valid operators are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: |-
                                                  values is an array of string values. If the operator is In or NotIn,
                                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                                  the values array must be empty. This array is replaced during a strategic
                                                  merge patch.
                                                items:
                                                  type: string
                                                type: array
                                                x-kubernetes-list-type: atomic
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                          x-kubernetes-list-type: atomic
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: |-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                            map is equivalent to an element of matchExpressions, whose key field is "key", the
                                            operator is "In", and the values array contains only "value". The requirements are ANDed.
                                          type: object
                                      type: object
                                      x-kubernetes-map-type: atomic
                                    namespaces:
                                      description: |-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field
                                        and the ones selected by namespaceSelector.
                                        null or empty namespaces list and null namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    topologyKey:
                                      description: |-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching
                                        the labelSelector in the specified namespaces, where co-located is defined as running on a node
                                        whose value of the label with key topologyKey matches that of any node on which any of the
                                        selected pods is running.
                                        Empty topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: |-
                                    weight associated with matching the corresponding podAffinityTerm,
                                    in the range 1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                            x-kubernetes-list-type: atomic
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: |-
                              If the affinity requirements specified by this field are not met at
                              scheduling time, the pod will not be scheduled onto the node.
                              If the affinity requirements specified by this field cease to be met
                              at some point during pod execution (e.g. due to a pod label update), the
                              system may or may not try to eventually evict the pod from its node.
                              When there are multiple elements, the lists of nodes corresponding to each
                              podAffinityTerm are intersected, i.e. all terms must be satisfied.
                            items:
                              description: |-
                                Defines a set of pods (namely those matching the labelSelector
                                relative to the given namespace(s)) that this pod should be
                                co-located (affinity) or not co-located (anti-affinity) with,
                                where co-located is defined as running on a node whose value of
                                the label with key <topologyKey> matches that of any node on which
                                a pod of the set of pods is running
                              properties:
                                labelSelector:
                                  description: |-
                                    A label query over a set of resources, in this case pods.
                                    If it's null, this PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label
                                        selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: |-
                                          A label selector requirement is a selector that contains values, a key, and an operator that
                                          relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that
                                              the selector applies to.
                                            type: string
                                          operator:
                                            description: |-
                                              operator represents a key's relationship to a set of values.
                                              Valid operators are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: |-
                                              values is an array of string values. If the operator is In or NotIn,
                                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                              the values array must be empty. This array is replaced during a strategic
                                              merge patch.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: |-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                        map is equivalent to an element of matchExpressions, whose key field is "key", the
                                        operator is "In", and the values array contains only "value". The requirements are ANDed.
                                      type: object
                                  type: object
                                  x-kubernetes-map-type: atomic
                                matchLabelKeys:
                                  description: |-
                                    MatchLabelKeys is a set of pod label keys to select which pods will
                                    be taken into consideration. The keys are used to lookup values from the
                                    incoming pod labels, those key-value labels are merged with `labelSelector` as `key in (value)`
                                    to select the group of existing pods which pods will be taken into consideration
                                    for the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming
                                    pod labels will be ignored. The default value is empty.
                                    The same key is forbidden to exist in both matchLabelKeys and labelSelector.
                                    Also, matchLabelKeys cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                mismatchLabelKeys:
                                  description: |-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will
                                    be taken into consideration. The keys are used to lookup values from the
                                    incoming pod labels, those key-value labels are merged with `labelSelector` as `key notin (value)`
                                    to select the group of existing pods which pods will be taken into consideration
                                    for the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming
                                    pod labels will be ignored. The default value is empty.
                                    The same key is forbidden to exist in both mismatchLabelKeys and labelSelector.
                                    Also, mismatchLabelKeys cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                namespaceSelector:
                                  description: |-
                                    A label query over the set of namespaces that the term applies to.
                                    The term is applied to the union of the namespaces selected by this field
                                    and the ones listed in the namespaces field.
                                    null selector and null or empty namespaces list means "this pod's namespace".
                                    An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label
                                        selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: |-
                                          A label selector requirement is a selector that contains values, a key, and an operator that
                                          relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that
                                              the selector applies to.
                                            type: string
                                          operator:
                                            description: |-
                                              operator represents a key's relationship to a set of values.
                                              Valid operators are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: |-
                                              values is an array of string values. If the operator is In or NotIn,
                                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                              the values array must be empty. This array is replaced during a strategic
                                              merge patch.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: |-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                        map is equivalent to an element of matchExpressions, whose key field is "key", the
                                        operator is "In", and the values array contains only "value". The requirements are ANDed.
                                      type: object
                                  type: object
                                  x-kubernetes-map-type: atomic
                                namespaces:
                                  description: |-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field
                                    and the ones selected by namespaceSelector.
                                    null or empty namespaces list and null namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                topologyKey:
                                  description: |-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching
                                    the labelSelector in the specified namespaces, where co-located is defined as running on a node
                                    whose value of the label with key topologyKey matches that of any node on which any of the
                                    selected pods is running.
                                    Empty topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                            x-kubernetes-list-type: atomic
                        type: object
                      podAntiAffinity:
                        description: Describes pod anti-affinity scheduling rules
                          (e.g. avoid putting this pod in the same node, zone, etc.
                          as some other pod(s)).
                        properties:
                          preferredDuringSchedulingIgnoredDuringExecution:
                            description: |-
                              The scheduler will prefer to schedule pods to nodes that satisfy
                              the anti-affinity expressions specified by this field, but it may choose
                              a node that violates one or more of the expressions. The node that is
                              most preferred is the one with the greatest sum of weights, i.e.
                              for each node that meets all of the scheduling requirements (resource
                              request, requiredDuringScheduling anti-affinity expressions, etc.),
                              compute a sum by iterating through the elements of this field and subtracting
                              "weight" from the sum if the node has pods which matches the corresponding podAffinityTerm; the
                              node(s) with the highest sum are the most preferred.
                            items:
                              description: The weights of all of the matched WeightedPodAffinityTerm
                                fields are added per-node to find the most preferred
                                node(s)
                              properties:
                                podAffinityTerm:
                                  description: Required. A pod affinity term, associated
                                    with the corresponding weight.
                                  properties:
                                    labelSelector:
                                      description: |-
                                        A label query over a set of resources, in this case pods.
                                        If it's null, this PodAffinityTerm matches with no Pods.
                                      properties:
                                        matchExpressions:
                                          description: matchExpressions is a list
                                            of label selector requirements. The requirements
                                            are ANDed.
                                          items:
                                            description: |-
                                              A label selector requirement is a selector that contains values, a key, and an operator that
                                              relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key
                                                  that the selector applies to.
                                                type: string
                                              operator:
                                                description: |-
                                                  operator represents a key's relationship to a set of values.
                                                  Valid operators are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: |-
                                                  values is an array of string values. If the operator is In or NotIn,
                                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                                  the values array must be empty. This array is replaced during a strategic
                                                  merge patch.
                                                items:
                                                  type: string
                                                type: array
                                                x-kubernetes-list-type: atomic
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                          x-kubernetes-list-type: atomic
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: |-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                            map is equivalent to an element of matchExpressions, whose key field is "key", the
                                            operator is "In", and the values array contains only "value". The requirements are ANDed.
                                          type: object
                                      type: object
                                      x-kubernetes-map-type: atomic
                                    matchLabelKeys:
                                      description: |-
                                        MatchLabelKeys is a set of pod label keys to select which pods will
                                        be taken into consideration. The keys are used to lookup values from the
                                        incoming pod labels, those key-value labels are merged with `labelSelector` as `key in (value)`
                                        to select the group of existing pods which pods will be taken into consideration
                                        for the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming
                                        pod labels will be ignored. The default value is empty.
                                        The same key is forbidden to exist in both matchLabelKeys and labelSelector.
                                        Also, matchLabelKeys cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    mismatchLabelKeys:
                                      description: |-
                                        MismatchLabelKeys is a set of pod label keys to select which pods will
                                        be taken into consideration. The keys are used to lookup values from the
                                        incoming pod labels, those key-value labels are merged with `labelSelector` as `key notin (value)`
                                        to select the group of existing pods which pods will be taken into consideration
                                        for the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming
                                        pod labels will be ignored. The default value is empty.
                                        The same key is forbidden to exist in both mismatchLabelKeys and labelSelector.
                                        Also, mismatchLabelKeys cannot be set when labelSelector isn't set.
                                      items:
                                        type: string
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    namespaceSelector:
                                      description: |-
                                        A label query over the set of namespaces that the term applies to.
                                        The term is applied to the union of the namespaces selected by this field
                                        and the ones listed in the namespaces field.
                                        null selector and null or empty namespaces list means "this pod's namespace".
                                        An empty selector ({}) matches all namespaces.
                                      properties:
                                        matchExpressions:
                                          description: matchExpressions is a list
                                            of label selector requirements. The requirements
                                            are ANDed.
                                          items:
                                            description: |-
                                              A label selector requirement is a selector that contains values, a key, and an operator that
                                              relates the key and values.
                                            properties:
                                              key:
                                                description: key is the label key
                                                  that the selector applies to.
                                                type: string
                                              operator:
                                                description: |-
                                                  operator represents a key's relationship to a set of values.
                                                  Valid operators are In, NotIn, Exists and DoesNotExist.
                                                type: string
                                              values:
                                                description: |-
                                                  values is an array of string values. If the operator is In or NotIn,
                                                  the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                                  the values array must be empty. This array is replaced during a strategic
                                                  merge patch.
                                                items:
                                                  type: string
                                                type: array
                                                x-kubernetes-list-type: atomic
                                            required:
                                            - key
                                            - operator
                                            type: object
                                          type: array
                                          x-kubernetes-list-type: atomic
                                        matchLabels:
                                          additionalProperties:
                                            type: string
                                          description: |-
                                            matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                            map is equivalent to an element of matchExpressions, whose key field is "key", the
                                            operator is "In", and the values array contains only "value". The requirements are ANDed.
                                          type: object
                                      type: object
                                      x-kubernetes-map-type: atomic
                                    namespaces:
                                      description: |-
                                        namespaces specifies a static list of namespace names that the term applies to.
                                        The term is applied to the union of the namespaces listed in this field
                                        and the ones selected by namespaceSelector.
                                        null or empty namespaces list and null namespaceSelector means "this pod's namespace".
                                      items:
                                        type: string
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    topologyKey:
                                      description: |-
                                        This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching
                                        the labelSelector in the specified namespaces, where co-located is defined as running on a node
                                        whose value of the label with key topologyKey matches that of any node on which any of the
                                        selected pods is running.
                                        Empty topologyKey is not allowed.
                                      type: string
                                  required:
                                  - topologyKey
                                  type: object
                                weight:
                                  description: |-
                                    weight associated with matching the corresponding podAffinityTerm,
                                    in the range 1-100.
                                  format: int32
                                  type: integer
                              required:
                              - podAffinityTerm
                              - weight
                              type: object
                            type: array
                            x-kubernetes-list-type: atomic
                          requiredDuringSchedulingIgnoredDuringExecution:
                            description: |-
                              If the anti-affinity requirements specified by this field are not met at
                              scheduling time, the pod will not be scheduled onto the node.
                              If the anti-affinity requirements specified by this field cease to be met
                              at some point during pod execution (e.g. due to a pod label update), the
                              system may or may not try to eventually evict the pod from its node.
                              When there are multiple elements, the lists of nodes corresponding to each
                              podAffinityTerm are intersected, i.e. all terms must be satisfied.
                            items:
                              description: |-
                                Defines a set of pods (namely those matching the labelSelector
                                relative to the given namespace(s)) that this pod should be
                                co-located (affinity) or not co-located (anti-affinity) with,
                                where co-located is defined as running on a node whose value of
                                the label with key <topologyKey> matches that of any node on which
                                a pod of the set of pods is running
                              properties:
                                labelSelector:
                                  description: |-
                                    A label query over a set of resources, in this case pods.
                                    If it's null, this PodAffinityTerm matches with no Pods.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label
                                        selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: |-
                                          A label selector requirement is a selector that contains values, a key, and an operator that
                                          relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that
                                              the selector applies to.
                                            type: string
                                          operator:
                                            description: |-
                                              operator represents a key's relationship to a set of values.
                                              Valid operators are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: |-
                                              values is an array of string values. If the operator is In or NotIn,
                                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                              the values array must be empty. This array is replaced during a strategic
                                              merge patch.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: |-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                        map is equivalent to an element of matchExpressions, whose key field is "key", the
                                        operator is "In", and the values array contains only "value". The requirements are ANDed.
                                      type: object
                                  type: object
                                  x-kubernetes-map-type: atomic
                                matchLabelKeys:
                                  description: |-
                                    MatchLabelKeys is a set of pod label keys to select which pods will
                                    be taken into consideration. The keys are used to lookup values from the
                                    incoming pod labels, those key-value labels are merged with `labelSelector` as `key in (value)`
                                    to select the group of existing pods which pods will be taken into consideration
                                    for the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming
                                    pod labels will be ignored. The default value is empty.
                                    The same key is forbidden to exist in both matchLabelKeys and labelSelector.
                                    Also, matchLabelKeys cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                mismatchLabelKeys:
                                  description: |-
                                    MismatchLabelKeys is a set of pod label keys to select which pods will
                                    be taken into consideration. The keys are used to lookup values from the
                                    incoming pod labels, those key-value labels are merged with `labelSelector` as `key notin (value)`
                                    to select the group of existing pods which pods will be taken into consideration
                                    for the incoming pod's pod (anti) affinity. Keys that don't exist in the incoming
                                    pod labels will be ignored. The default value is empty.
                                    The same key is forbidden to exist in both mismatchLabelKeys and labelSelector.
                                    Also, mismatchLabelKeys cannot be set when labelSelector isn't set.
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                namespaceSelector:
                                  description: |-
                                    A label query over the set of namespaces that the term applies to.
                                    The term is applied to the union of the namespaces selected by this field
                                    and the ones listed in the namespaces field.
                                    null selector and null or empty namespaces list means "this pod's namespace".
                                    An empty selector ({}) matches all namespaces.
                                  properties:
                                    matchExpressions:
                                      description: matchExpressions is a list of label
                                        selector requirements. The requirements are
                                        ANDed.
                                      items:
                                        description: |-
                                          A label selector requirement is a selector that contains values, a key, and an operator that
                                          relates the key and values.
                                        properties:
                                          key:
                                            description: key is the label key that
                                              the selector applies to.
                                            type: string
                                          operator:
                                            description: |-
                                              operator represents a key's relationship to a set of values.
                                              Valid operators are In, NotIn, Exists and DoesNotExist.
                                            type: string
                                          values:
                                            description: |-
                                              values is an array of string values. If the operator is In or NotIn,
                                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                              the values array must be empty. This array is replaced during a strategic
                                              merge patch.
                                            items:
                                              type: string
                                            type: array
                                            x-kubernetes-list-type: atomic
                                        required:
                                        - key
                                        - operator
                                        type: object
                                      type: array
                                      x-kubernetes-list-type: atomic
                                    matchLabels:
                                      additionalProperties:
                                        type: string
                                      description: |-
                                        matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                        map is equivalent to an element of matchExpressions, whose key field is "key", the
                                        operator is "In", and the values array contains only "value". The requirements are ANDed.
                                      type: object
                                  type: object
                                  x-kubernetes-map-type: atomic
                                namespaces:
                                  description: |-
                                    namespaces specifies a static list of namespace names that the term applies to.
                                    The term is applied to the union of the namespaces listed in this field
                                    and the ones selected by namespaceSelector.
                                    null or empty namespaces list and null namespaceSelector means "this pod's namespace".
                                  items:
                                    type: string
                                  type: array
                                  x-kubernetes-list-type: atomic
                                topologyKey:
                                  description: |-
                                    This pod should be co-located (affinity) or not co-located (anti-affinity) with the pods matching
                                    the labelSelector in the specified namespaces, where co-located is defined as running on a node
                                    whose value of the label with key topologyKey matches that of any node on which any of the
                                    selected pods is running.
                                    Empty topologyKey is not allowed.
                                  type: string
                              required:
                              - topologyKey
                              type: object
                            type: array
                            x-kubernetes-list-type: atomic
                        type: object
                    type: object
                  annotations:
                    additionalProperties:
                      type: string
                    description: |-
                      Annotations to add to each Job and its pod. Linkerd's sidecar is turned off unless linkerd.io/inject is set
                      here.
                    type: object
                  env:
                    description: |-
                      Environment variables for each Job's container, such as HTTPS_PROXY and NO_PROXY. Take credentials from a
                      Secret in imagevault's namespace, with valueFrom.
                    items:
                      description: EnvVar represents an environment variable present
                        in a Container.
                      properties:
                        name:
                          description: |-
                            Name of the environment variable.
                            May consist of any printable ASCII characters except '='.
                          type: string
                        value:
                          description: |-
                            Variable references $(VAR_NAME) are expanded
                            using the previously defined environment variables in the container and
                            any service environment variables. If a variable cannot be resolved,
                            the reference in the input string will be unchanged. Double $$ are reduced
                            to a single $, which allows for escaping the $(VAR_NAME) syntax: i.e.
                            "$$(VAR_NAME)" will produce the string literal "$(VAR_NAME)".
                            Escaped references will never be expanded, regardless of whether the variable
                            exists or not.
                            Defaults to "".
                          type: string
                        valueFrom:
                          description: Source for the environment variable's value.
                            Cannot be used if value is not empty.
                          properties:
                            configMapKeyRef:
                              description: Selects a key of a ConfigMap.
                              properties:
                                key:
                                  description: |-
                                    The key to select from the ConfigMap's Data field.
                                    Keys in the BinaryData field are not currently propagated to container env vars.
                                  type: string
                                name:
                                  default: ""
                                  description: |-
                                    Name of the referent.
                                    This field is effectively required, but due to backwards compatibility is
                                    allowed to be empty. Instances of this type with an empty value here are
                                    almost certainly wrong.
                                    More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names
                                  type: string
                                optional:
                                  description: Specify whether the ConfigMap or its
                                    key must be defined
                                  type: boolean
                              required:
                              - key
                              type: object
                              x-kubernetes-map-type: atomic
                            fieldRef:
                              description: |-
                                Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels['<KEY>']`, `metadata.annotations['<KEY>']`,
                                spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs.
                              properties:
                                apiVersion:
                                  description: Version of the schema the FieldPath
                                    is written in terms of, defaults to "v1".
                                  type: string
                                fieldPath:
                                  description: Path of the field to select in the
                                    specified API version.
                                  type: string
                              required:
                              - fieldPath
                              type: object
                              x-kubernetes-map-type: atomic
                            fileKeyRef:
                              description: |-
                                FileKeyRef selects a key of the env file.
                                Requires the EnvFiles feature gate to be enabled.
                              properties:
                                key:
                                  description: |-
                                    The key within the env file. An invalid key will prevent the pod from starting.
                                    The keys defined within a source may consist of any printable ASCII characters except '='.
                                    During Alpha stage of the EnvFiles feature gate, the key size is limited to 128 characters.
                                  type: string
                                optional:
                                  default: false
                                  description: |-
                                    Specify whether the file or its key must be defined. If the file or key
                                    does not exist, then the env var is not published.
                                    If optional is set to true and the specified key does not exist,
                                    the environment variable will not be set in the Pod's containers.

                                    If optional is set to false and the specified key does not exist,
                                    an error will be returned during Pod creation.
                                  type: boolean
                                path:
                                  description: |-
                                    The path within the volume from which to select the file.
                                    Must be relative and may not contain the '..' path or start with '..'.
                                  type: string
                                volumeName:
                                  description: The name of the volume mount containing
                                    the env file.
                                  type: string
                              required:
                              - key
                              - path
                              - volumeName
                              type: object
                              x-kubernetes-map-type: atomic
                            resourceFieldRef:
                              description: |-
                                Selects a resource of the container: only resources limits and requests
                                (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported.
                              properties:
                                containerName:
                                  description: 'Container name: required for volumes,
                                    optional for env vars'
                                  type: string
                                divisor:
                                  anyOf:
                                  - type: integer
                                  - type: string
                                  description: Specifies the output format of the
                                    exposed resources, defaults to "1"
                                  pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                  x-kubernetes-int-or-string: true
                                resource:
                                  description: 'Required: resource to select'
                                  type: string
                              required:
                              - resource
                              type: object
                              x-kubernetes-map-type: atomic
                            secretKeyRef:
                              description: Selects a key of a secret in the pod's
                                namespace
                              properties:
                                key:
                                  description: The key of the secret to select from.  Must
                                    be a valid secret key.
                                  type: string
                                name:
                                  default: ""
                                  description: |-
                                    Name of the referent.
                                    This field is effectively required, but due to backwards compatibility is
                                    allowed to be empty. Instances of this type with an empty value here are
                                    almost certainly wrong.
                                    More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names
                                  type: string
                                optional:
                                  description: Specify whether the Secret or its key
                                    must be defined
                                  type: boolean
                              required:
                              - key
                              type: object
                              x-kubernetes-map-type: atomic
                          type: object
                      required:
                      - name
                      type: object
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    description: |-
                      Labels to add to each Job and its pod. They cannot replace the labels by which imagevault finds its Jobs.
                      Istio's sidecar is turned off unless sidecar.istio.io/inject is set here.
                    type: object
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: 'The node selector of each Job''s pod, in addition
                      to kubernetes.io/os: linux.'
                    type: object
                  priorityClassName:
                    description: The name of the PriorityClass of each Job's pod.
                    type: string
                  resources:
                    description: |-
                      The resources of each Job's container. They replace the whole default, which requests 100m CPU and 128Mi of
                      memory, with limits of 2 CPUs and 512Mi.
                    properties:
                      claims:
                        description: |-
                          Claims lists the names of resources, defined in spec.resourceClaims,
                          that are used by this container.

                          This field depends on the
                          DynamicResourceAllocation feature gate.

                          This field is immutable. It can only be set for containers.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: |-
                                Name must match the name of one entry in pod.spec.resourceClaims of
                                the Pod where this field is used. It makes that resource available
                                inside a container.
                              type: string
                            request:
                              description: |-
                                Request is the name chosen for a request in the referenced claim.
                                If empty, everything from the claim is made available, otherwise
                                only the result of this request.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      limits:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: |-
                          Limits describes the maximum amount of compute resources allowed.
                          More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                        type: object
                      requests:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: |-
                          Requests describes the minimum amount of compute resources required.
                          If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                          otherwise to an implementation-defined value. Requests cannot exceed Limits.
                          More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                        type: object
                    type: object
                  securityContext:
                    description: |-
                      The security context of each Job's pod. It replaces the default, which sets the user, group and fsGroup to
                      65532. Use {} on a cluster that assigns user IDs itself, such as OpenShift.
                    properties:
                      appArmorProfile:
                        description: |-
                          appArmorProfile is the AppArmor options to use by the containers in this pod.
                          Note that this field cannot be set when spec.os.name is windows.
                        properties:
                          localhostProfile:
                            description: |-
                              localhostProfile indicates a profile loaded on the node that should be used.
                              The profile must be preconfigured on the node to work.
                              Must match the loaded name of the profile.
                              Must be set if and only if type is "Localhost".
                            type: string
                          type:
                            description: |-
                              type indicates which kind of AppArmor profile will be applied.
                              Valid options are:
                                Localhost - a profile pre-loaded on the node.
                                RuntimeDefault - the container runtime's default profile.
                                Unconfined - no AppArmor enforcement.
                            type: string
                        required:
                        - type
                        type: object
                      fsGroup:
                        description: |-
                          A special supplemental group that applies to all containers in a pod.
                          Some volume types allow the Kubelet to change the ownership of that volume
                          to be owned by the pod:

                          1. The owning GID will be the FSGroup
                          2. The setgid bit is set (new files created in the volume will be owned by FSGroup)
                          3. The permission bits are OR'd with rw-rw----

                          If unset, the Kubelet will not modify the ownership and permissions of any volume.
                          Note that this field cannot be set when spec.os.name is windows.
                        format: int64
                        type: integer
                      fsGroupChangePolicy:
                        description: |-
                          fsGroupChangePolicy defines behavior of changing ownership and permission of the volume
                          before being exposed inside Pod. This field will only apply to
                          volume types which support fsGroup based ownership(and permissions).
                          It will have no effect on ephemeral volume types such as: secret, configmaps
                          and emptydir.
                          Valid values are "OnRootMismatch" and "Always". If not specified, "Always" is used.
                          Note that this field cannot be set when spec.os.name is windows.
                        type: string
                      runAsGroup:
                        description: |-
                          The GID to run the entrypoint of the container process.
                          Uses runtime default if unset.
                          May also be set in SecurityContext.  If set in both SecurityContext and
                          PodSecurityContext, the value specified in SecurityContext takes precedence
                          for that container.
                          Note that this field cannot be set when spec.os.name is windows.
                        format: int64
                        type: integer
                      runAsNonRoot:
                        description: |-
                          Indicates that the container must run as a non-root user.
                          If true, the Kubelet will validate the image at runtime to ensure that it
                          does not run as UID 0 (root) and fail to start the container if it does.
                          If unset or false, no such validation will be performed.
                          May also be set in SecurityContext.  If set in both SecurityContext and
                          PodSecurityContext, the value specified in SecurityContext takes precedence.
                        type: boolean
                      runAsUser:
                        description: |-
                          The UID to run the entrypoint of the container process.
                          Defaults to user specified in image metadata if unspecified.
                          May also be set in SecurityContext.  If set in both SecurityContext and
                          PodSecurityContext, the value specified in SecurityContext takes precedence
                          for that container.
                          Note that this field cannot be set when spec.os.name is windows.
                        format: int64
                        type: integer
                      seLinuxChangePolicy:
                        description: |-
                          seLinuxChangePolicy defines how the container's SELinux label is applied to all volumes used by the Pod.
                          It has no effect on nodes that do not support SELinux or to volumes does not support SELinux.
                          Valid values are "MountOption" and "Recursive".

                          "Recursive" means relabeling of all files on all Pod volumes by the container runtime.
                          This may be slow for large volumes, but allows mixing privileged and unprivileged Pods sharing the same volume on the same node.

                          "MountOption" mounts all eligible Pod volumes with `-o context` mount option.
                          This requires all Pods that share the same volume to use the same SELinux label.
                          It is not possible to share the same volume among privileged and unprivileged Pods.
                          Eligible volumes are in-tree FibreChannel and iSCSI volumes, and all CSI volumes
                          whose CSI driver announces SELinux support by setting spec.seLinuxMount: true in their
                          CSIDriver instance. Other volumes are always re-labelled recursively.

                          If not specified, "MountOption" is used.

                          This field affects only Pods that have SELinux label set, either in PodSecurityContext or in SecurityContext of all containers.

                          All Pods that use the same volume should use the same seLinuxChangePolicy, otherwise some pods can get stuck in ContainerCreating state.
                          Note that this field cannot be set when spec.os.name is windows.
                        type: string
                      seLinuxOptions:
                        description: |-
                          The SELinux context to be applied to all containers.
                          If unspecified, the container runtime will allocate a random SELinux context for each
                          container.  May also be set in SecurityContext.  If set in
                          both SecurityContext and PodSecurityContext, the value specified in SecurityContext
                          takes precedence for that container.
                          Note that this field cannot be set when spec.os.name is windows.
                        properties:
                          level:
                            description: Level is SELinux level label that applies
                              to the container.
                            type: string
                          role:
                            description: Role is a SELinux role label that applies
                              to the container.
                            type: string
                          type:
                            description: Type is a SELinux type label that applies
                              to the container.
                            type: string
                          user:
                            description: User is a SELinux user label that applies
                              to the container.
                            type: string
                        type: object
                      seccompProfile:
                        description: |-
                          The seccomp options to use by the containers in this pod.
                          Note that this field cannot be set when spec.os.name is windows.
                        properties:
                          localhostProfile:
                            description: |-
                              localhostProfile indicates a profile defined in a file on the node should be used.
                              The profile must be preconfigured on the node to work.
                              Must be a descending path, relative to the kubelet's configured seccomp profile location.
                              Must be set if type is "Localhost". Must NOT be set for any other type.
                            type: string
                          type:
                            description: |-
                              type indicates which kind of seccomp profile will be applied.
                              Valid options are:

                              Localhost - a profile defined in a file on the node should be used.
                              RuntimeDefault - the container runtime default profile should be used.
                              Unconfined - no profile should be applied.
                            type: string
                        required:
                        - type
                        type: object
                      supplementalGroups:
                        description: |-
                          A list of groups applied to the first process run in each container, in
                          addition to the container's primary GID and fsGroup (if specified).  If
                          the SupplementalGroupsPolicy feature is enabled, the
                          supplementalGroupsPolicy field determines whether these are in addition
                          to or instead of any group memberships defined in the container image.
                          If unspecified, no additional groups are added, though group memberships
                          defined in the container image may still be used, depending on the
                          supplementalGroupsPolicy field.
                          Note that this field cannot be set when spec.os.name is windows.
                        items:
                          format: int64
                          type: integer
                        type: array
                        x-kubernetes-list-type: atomic
                      supplementalGroupsPolicy:
                        description: |-
                          Defines how supplemental groups of the first container processes are calculated.
                          Valid values are "Merge" and "Strict". If not specified, "Merge" is used.
                          (Alpha) Using the field requires the SupplementalGroupsPolicy feature gate to be enabled
                          and the container runtime must implement support for this feature.
                          Note that this field cannot be set when spec.os.name is windows.
                        type: string
                      sysctls:
                        description: |-
                          Sysctls hold a list of namespaced sysctls used for the pod. Pods with unsupported
                          sysctls (by the container runtime) might fail to launch.
                          Note that this field cannot be set when spec.os.name is windows.
                        items:
                          description: Sysctl defines a kernel parameter to be set
                          properties:
                            name:
                              description: Name of a property to set
                              type: string
                            value:
                              description: Value of a property to set
                              type: string
                          required:
                          - name
                          - value
                          type: object
                        type: array
                        x-kubernetes-list-type: atomic
                      windowsOptions:
                        description: |-
                          The Windows specific settings applied to all containers.
                          If unspecified, the options within a container's SecurityContext will be used.
                          If set in both SecurityContext and PodSecurityContext, the value specified in SecurityContext takes precedence.
                          Note that this field cannot be set when spec.os.name is linux.
                        properties:
                          gmsaCredentialSpec:
                            description: |-
                              GMSACredentialSpec is where the GMSA admission webhook
                              (https://github.com/kubernetes-sigs/windows-gmsa) inlines the contents of the
                              GMSA credential spec named by the GMSACredentialSpecName field.
                            type: string
                          gmsaCredentialSpecName:
                            description: GMSACredentialSpecName is the name of the
                              GMSA credential spec to use.
                            type: string
                          hostProcess:
                            description: |-
                              HostProcess determines if a container should be run as a 'Host Process' container.
                              All of a Pod's containers must have the same effective HostProcess value
                              (it is not allowed to have a mix of HostProcess containers and non-HostProcess containers).
                              In addition, if HostProcess is true then HostNetwork must also be set to true.
                            type: boolean
                          runAsUserName:
                            description: |-
                              The UserName in Windows to run the entrypoint of the container process.
                              Defaults to the user specified in image metadata if unspecified.
                              May also be set in PodSecurityContext. If set in both SecurityContext and
                              PodSecurityContext, the value specified in SecurityContext takes precedence.
                            type: string
                        type: object
                    type: object
                  serviceAccountName:
                    description: |-
                      The service account, in imagevault's namespace, that Jobs run as. Empty means imagevault-job. No Kubernetes
                      API token is mounted in either case.
                    type: string
                  tolerations:
                    description: The tolerations of each Job's pod.
                    items:
                      description: |-
                        The pod this Toleration is attached to tolerates any taint that matches
                        the triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: |-
                            Effect indicates the taint effect to match. Empty means match all taint effects.
                            When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: |-
                            Key is the taint key that the toleration applies to. Empty means match all taint keys.
                            If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                          type: string
                        operator:
                          description: |-
                            Operator represents a key's relationship to the value.
                            Valid operators are Exists, Equal, Lt, and Gt. Defaults to Equal.
                            Exists is equivalent to wildcard for value, so that a pod can
                            tolerate all taints of a particular category.
                            Lt and Gt perform numeric comparisons (requires feature gate TaintTolerationComparisonOperators).
                          type: string
                        tolerationSeconds:
                          description: |-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default,
                            it is not set, which means tolerate the taint forever (do not evict). Zero and
                            negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: |-
                            Value is the taint value the toleration matches to.
                            If the operator is Exists, the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                type: object
              maxConcurrentJobs:
                default: 5
                description: |-
                  The maximum number of Jobs that exist for this store at one time, counting exports, checks and clean-up
                  alike.
                format: int32
                maximum: 100
                minimum: 1
                type: integer
              platforms:
                description: |-
                  The platforms to copy from a multi-platform image. Empty means all. An image that has none of them is copied
                  whole. Adding a platform exports every image again; removing one frees no space. A registry may refuse to
                  take back an image that lacks some of its platforms.
                items:
                  description: |-
                    Platform is os/architecture[/variant], as in linux/amd64 or linux/arm/v7. Without a variant it selects all
                    variants; with one, that variant and older ones. Aliases such as x86_64 for amd64 are not recognised.
                  pattern: ^[a-z0-9]{1,20}(/[a-z0-9_.]{1,20}){1,2}$
                  type: string
                maxItems: 32
                type: array
              registries:
                description: |-
                  Settings for individual registries that images are copied from: mirrors, and plain HTTP. A registry that
                  needs neither does not have to be listed.
                items:
                  description: Registry says how Jobs reach one registry.
                  properties:
                    host:
                      description: |-
                        The registry's host, with its port if it has one, as written in full image names: docker.io, or
                        registry.internal:5000.
                      maxLength: 300
                      pattern: ^([A-Za-z0-9._-]+|\[[0-9a-fA-F:]+\])(:[0-9]+)?$
                      type: string
                    mirrors:
                      description: |-
                        Registries to try, in order, before this host, each written as http(s)://host[:port][/prefix]. Their
                        credentials come only from the store's spec.imagePullSecrets. Images are stored under their original names.
                      items:
                        maxLength: 500
                        pattern: ^https?://([A-Za-z0-9._-]+|\[[0-9a-fA-F:]+\])(:[0-9]+)?(/[a-z0-9][a-z0-9._-]*)*/?$
                        type: string
                      maxItems: 4
                      type: array
                    plainHTTP:
                      description: If true, Jobs may connect to this host over HTTP,
                        without TLS.
                      type: boolean
                  required:
                  - host
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-list-map-keys:
                - host
                x-kubernetes-list-type: map
              replicaOf:
                description: |-
                  The name of another ImageStore, the source. Jobs keep this store up to date with all of the source's images,
                  signatures and snapshots. What the source deletes stays here, unless this store has a retention of its own.
                maxLength: 253
                minLength: 1
                type: string
              retention:
                description: |-
                  If set, images that are no longer used are removed from the store, and their ClusterImages are deleted. Data
                  that a snapshot, another cluster or the command line also keeps there stays. If absent, images are kept for
                  ever. In a replica, an image or a snapshot is unused once the source no longer holds it.
                properties:
                  unusedFor:
                    description: |-
                      How long an image must be unused before it is removed, in hours, minutes or seconds, as in 2160h for 90
                      days. An image is in use while a pod or a workload's template refers to it, or while its ClusterImage has
                      spec.keep. Of custom resources, only the kinds in the chart's customWorkloads are read. Time during which
                      imagevault is down does not count.
                    maxLength: 20
                    type: string
                    x-kubernetes-validations:
                    - message: unusedFor is hours, minutes or seconds, as in 2160h,
                        and at least 5s
                      rule: self.matches('^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,6}s)?$')
                        && self != '' && duration(self) >= duration('5s')
                required:
                - unusedFor
                type: object
              s3:
                description: |-
                  Keeps the images in a bucket of Amazon S3 or a compatible service. Set exactly one of s3, azure and volume,
                  and in s3 exactly one of secretName and identity.
                properties:
                  addressing:
                    description: |-
                      Where the bucket's name goes in request URLs. Path: HOST/BUCKET. Host: BUCKET.HOST. If absent, it is Host
                      for Amazon, Google and Alibaba, and Path for other services.
                    enum:
                    - Path
                    - Host
                    type: string
                  bucket:
                    description: The name of the bucket, which must already exist.
                    maxLength: 63
                    minLength: 3
                    type: string
                  encryption:
                    description: |-
                      The server-side encryption to request for new objects: AES256 (SSE-S3) or aws:kms (SSE-KMS). If absent, the
                      bucket's default applies.
                    enum:
                    - AES256
                    - aws:kms
                    type: string
                  endpoint:
                    description: |-
                      The URL of an S3-compatible service, as http(s)://host[:port], with no path or credentials. Empty means
                      Amazon S3, or Google Cloud Storage with identity: Google.
                    maxLength: 300
                    type: string
                    x-kubernetes-validations:
                    - message: endpoint is http(s)://host[:port], with no path and
                        no credentials
                      rule: self.matches('^(https?://[^/@?#]+/?)?$')
                  identity:
                    description: |-
                      Where Jobs get temporary credentials. WebIdentity: IAM roles for service accounts. PodIdentity: EKS Pod
                      Identity. InstanceRole: the node's IAM role. Google: for Google Cloud Storage, the Jobs' Google identity,
                      as Workload Identity Federation for GKE gives it. If the chosen source fails, no other is tried. Set exactly
                      one of secretName and identity.
                    enum:
                    - WebIdentity
                    - PodIdentity
                    - InstanceRole
                    - Google
                    type: string
                  kmsKeyID:
                    description: |-
                      The KMS key that encrypts new objects. It needs encryption: aws:kms. If absent, the service's default key is
                      used.
                    maxLength: 2048
                    type: string
                  prefix:
                    description: |-
                      The path in the bucket under which everything is stored, as in prod or backups/images. Empty means the root
                      of the bucket.
                    maxLength: 200
                    type: string
                  region:
                    description: |-
                      The bucket's region, as in eu-west-1. If empty, it is looked up, which needs the permission
                      s3:GetBucketLocation.
                    type: string
                  secretName:
                    description: |-
                      The name of a Secret in imagevault's namespace that has the keys AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY
                      and, if needed, AWS_SESSION_TOKEN. Set exactly one of secretName and identity.
                    minLength: 1
                    type: string
                  storageClass:
                    description: |-
                      The storage class of new objects of 128 KiB or more, as in STANDARD_IA. Smaller objects stay in the default
                      class, because colder classes would bill them as 128 KiB. GLACIER, DEEP_ARCHIVE and ARCHIVE are refused,
                      because their objects cannot be read immediately.
                    maxLength: 64
                    pattern: ^[A-Z0-9_]*$
                    type: string
                    x-kubernetes-validations:
                    - message: 'objects of this class cannot be read at once: use
                        GLACIER_IR or a warmer class'
                      rule: '!(self in [''GLACIER'', ''DEEP_ARCHIVE'', ''ARCHIVE''])'
                required:
                - bucket
                type: object
                x-kubernetes-validations:
                - message: set exactly one of secretName and identity
                  rule: has(self.secretName) != has(self.identity)
                - message: 'kmsKeyID needs encryption: aws:kms'
                  rule: '!has(self.kmsKeyID) || has(self.encryption) && self.encryption
                    == ''aws:kms'''
              saveFromNodes:
                description: |-
                  Configures the export of images that their registries have lost, or never had, from the nodes that run them.
                  If absent, it is off.
                properties:
                  contentPath:
                    description: |-
                      The path of containerd's content directory on the nodes. If absent, it is
                      /var/lib/containerd/io.containerd.content.v1.content. On k3s and RKE2 it is below
                      /var/lib/rancher/k3s/agent/containerd and /var/lib/rancher/rke2/agent/containerd.
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - message: contentPath must be absolute, and have no ..
                      rule: self.startsWith('/') && !self.contains('..')
                  enabled:
                    description: |-
                      If true, an image that its registry does not give is exported by a Job on a node that runs it. That Job mounts
                      contentPath read-only, so imagevault's namespace must allow the Pod Security level privileged.
                    type: boolean
                type: object
              sourceCheck:
                default: {}
                description: |-
                  Configures the periodic check that the registries still have the exported images that are in use. The
                  ClusterImage of an image that can no longer be pulled gets the LastCopy condition.
                properties:
                  interval:
                    default: 24h
                    description: |-
                      How often to check that each exported image in use is still in its registry, from 1m to 87600h. The checks
                      are spread over the interval. 0s turns them off.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: interval is 0s, or from 1m to 87600h in whole h, m
                        and s
                      rule: self.matches('^([0-9]{1,5}[hms]){1,3}$') && (duration(self)
                        == duration('0s') || duration(self) >= duration('1m') && duration(self)
                        <= duration('87600h'))
                type: object
              suspend:
                description: |-
                  If true, no new Job is started for this store. Running Jobs finish, and new images still get ClusterImages,
                  which wait.
                type: boolean
              verify:
                default: {}
                description: |-
                  Configures the periodic verification of the store. Each round checks that all parts of every exported image
                  are present, and reads some images back to compare them with their digests. Damaged images are exported
                  again.
                properties:
                  interval:
                    default: 168h
                    description: |-
                      The time from the end of one round of verification to the start of the next, from 1m to 87600h. With 0s, a
                      round runs only when the store's annotation imagevault.dev/verify-requested-at gets a new value.
                    maxLength: 18
                    type: string
                    x-kubernetes-validations:
                    - message: interval is 0s, or from 1m to 87600h in whole h, m
                        and s
                      rule: self.matches('^([0-9]{1,5}[hms]){1,3}$') && (duration(self)
                        == duration('0s') || duration(self) >= duration('1m') && duration(self)
                        <= duration('87600h'))
                  maxBytes:
                    anyOf:
                    - type: integer
                    - type: string
                    default: 50Gi
                    description: |-
                      How many bytes of images one round reads back and compares with their digests, starting with the images that
                      were verified longest ago. The first image of a round is read even if it is larger. With 0, a round checks
                      only that the parts of each image are present.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: maxBytes is a whole number of bytes, as in 50Gi
                      rule: 'type(self) == int ? self >= 0 : self.matches(''^[0-9]{1,19}([KMGTPE]i|[kMGTPE])?$'')'
                type: object
              volume:
                description: Keeps the images on a persistent volume. Set exactly
                  one of s3, azure and volume.
                properties:
                  claimName:
                    description: |-
                      The name of a PersistentVolumeClaim in imagevault's namespace. The Jobs' user, 65532 by default, must be
                      able to write to it. Unless it is ReadWriteMany, Jobs that run at the same time are placed on one node.
                    minLength: 1
                    type: string
                required:
                - claimName
                type: object
            type: object
            x-kubernetes-validations:
            - message: set exactly one of s3, azure and volume
              rule: '[has(self.s3), has(self.azure), has(self.volume)].exists_one(isSet,
                isSet)'
          status:
            default:
              conditions:
              - lastTransitionTime: "1970-01-01T00:00:00Z"
                message: Waiting for the imagevault manager.
                reason: Pending
                status: Unknown
                type: Ready
            description: Whether the store works, and what its periodic checks have
              found.
            properties:
              conditions:
                description: |-
                  Ready is true once a Job has written to the store and read it back. JobsHealthy is false while Jobs cannot
                  start, are evicted or run out of memory. Refilling is true while images are exported again to a store that
                  was emptied or replaced. Verified gives the result of the last verification, and Pruned that of the last
                  removal of unused images. Deleting shows the progress of a deletion under deletionPolicy: Delete. CaughtUp
                  says whether a replica has all that its source holds.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              id:
                description: |-
                  The unique ID that is written in the bucket or volume when it is first used. A new ID means that the store
                  was emptied or replaced, and every image is exported again, unless the new store was a replica of the old.
                type: string
              location:
                description: Where the store with that ID is, for people to read.
                type: string
              nextProbeAt:
                description: Working state of the imagevault manager; do not rely
                  on it. When a Job next tests a store that has failed.
                format: date-time
                type: string
              nextPruneAt:
                description: |-
                  Working state of the imagevault manager; do not rely on it. When to try again after a Job has failed to
                  remove images or to delete unused data.
                format: date-time
                type: string
              pausedRegistries:
                description: |-
                  Registries that are not asked with some credentials for now, because they limit the rate of its requests or because
                  the rest of its pull quota is left for the nodes. Other credentials and other registries are not affected.
                items:
                  description: PausedRegistry is a registry that is not asked with
                    some credentials for now, because of its rate limit or pull quota.
                  properties:
                    host:
                      description: The registry's host, as written in full image names,
                        such as docker.io.
                      type: string
                    login:
                      description: |-
                        Which of the registry's images are paused. "anonymous": those that no pull secret matches. Any other value
                        stands for the credentials that match an image, and is made from the names and versions of their Secrets, not from
                        their content. Absent: all of them.
                      type: string
                    until:
                      description: When their exports resume.
                      format: date-time
                      type: string
                  required:
                  - host
                  - until
                  type: object
                type: array
              previous:
                description: What this object pointed at before the ID last changed.
                properties:
                  copiedUntil:
                    description: |-
                      Set if the present store was a replica of it, to that replica's lastSyncTime. Images and snapshots from before
                      this time are in the present store too, and keep their status.
                    format: date-time
                    type: string
                  id:
                    description: The status.id that it had.
                    type: string
                  location:
                    description: The status.location that it had.
                    type: string
                required:
                - id
                type: object
              probedSettings:
                description: |-
                  Working state of the imagevault manager; do not rely on it. A hash of the settings that the Ready condition
                  applies to. When they change, a Job tests again that it can write and read the store.
                type: string
              pruneOwed:
                description: |-
                  Working state of the imagevault manager; do not rely on it. True if images or snapshots may have been
                  removed, and no Job has yet deleted the data that they leave unused.
                type: boolean
              repair:
                description: |-
                  Working state of the imagevault manager; do not rely on it. The last attempt to repair this store from a
                  replica.
                properties:
                  damage:
                    description: A hash of the damage that was known then.
                    type: string
                  finishedAt:
                    description: When the attempt ended.
                    format: date-time
                    type: string
                  replica:
                    description: The name of the replica.
                    type: string
                  succeeded:
                    description: True if the replica had all that was needed.
                    type: boolean
                required:
                - damage
                - finishedAt
                - replica
                type: object
              replication:
                description: How far this store has followed the one that spec.replicaOf
                  names.
                properties:
                  lastCopyTime:
                    description: When the last pass that copied something ended.
                    format: date-time
                    type: string
                  lastPass:
                    description: The last pass that has ended, complete or not.
                    properties:
                      finishedAt:
                        description: When the pass ended.
                        format: date-time
                        type: string
                      message:
                        description: What kept the pass from being complete.
                        type: string
                      reason:
                        description: Why the pass was not complete, in one word. Empty
                          if it was.
                        type: string
                      settings:
                        description: |-
                          Working state of the imagevault manager; do not rely on it. A hash of both stores' settings. When they change,
                          another pass begins.
                        type: string
                      startedAt:
                        description: When the pass began.
                        format: date-time
                        type: string
                    required:
                    - finishedAt
                    - settings
                    - startedAt
                    type: object
                  lastRecheckTime:
                    description: When the last pass began that looked at everything
                      again, because verification had found damage here.
                    format: date-time
                    type: string
                  lastSyncTime:
                    description: |-
                      The replica has all that the source held at this time, which is when the last complete pass began. Absent
                      until a pass has been complete.
                    format: date-time
                    type: string
                  source:
                    description: The name of the ImageStore that this status is about.
                    type: string
                  sourceID:
                    description: The status.id that the source had at lastSyncTime.
                    type: string
                type: object
              sourceCheck:
                description: |-
                  Working state of the imagevault manager; do not rely on it. The progress of the periodic check that
                  spec.sourceCheck configures. Its results are the LastCopy conditions of ClusterImages.
                properties:
                  current:
                    description: |-
                      Working state of the imagevault manager; do not rely on it. The batch of images whose registry a Job is
                      checking now.
                    properties:
                      end:
                        description: |-
                          Working state of the imagevault manager; do not rely on it. The sort key of the last image in this batch.
                          The next batch starts after it.
                        type: string
                      images:
                        description: |-
                          Working state of the imagevault manager; do not rely on it. The number of images in this batch. The next
                          batch starts images/total of spec.sourceCheck.interval after this one.
                        format: int32
                        type: integer
                      job:
                        description: Working state of the imagevault manager; do not
                          rely on it. The name of the Job that checks this batch.
                        type: string
                      startedAt:
                        description: |-
                          Working state of the imagevault manager; do not rely on it. When the check of this batch began. The wait for
                          the next batch counts from this time.
                        format: date-time
                        type: string
                      total:
                        description: |-
                          Working state of the imagevault manager; do not rely on it. The number of images to check, in all batches
                          together, when this batch began.
                        format: int32
                        type: integer
                    required:
                    - startedAt
                    type: object
                  last:
                    description: |-
                      Working state of the imagevault manager; do not rely on it. The last batch of images whose registry was
                      checked. Before the first batch, or if there was no image to check, it has only startedAt.
                    properties:
                      end:
                        description: |-
                          Working state of the imagevault manager; do not rely on it. The sort key of the last image in this batch.
                          The next batch starts after it.
                        type: string
                      images:
                        description: |-
                          Working state of the imagevault manager; do not rely on it. The number of images in this batch. The next
                          batch starts images/total of spec.sourceCheck.interval after this one.
                        format: int32
                        type: integer
                      job:
                        description: Working state of the imagevault manager; do not
                          rely on it. The name of the Job that checks this batch.
                        type: string
                      startedAt:
                        description: |-
                          Working state of the imagevault manager; do not rely on it. When the check of this batch began. The wait for
                          the next batch counts from this time.
                        format: date-time
                        type: string
                      total:
                        description: |-
                          Working state of the imagevault manager; do not rely on it. The number of images to check, in all batches
                          together, when this batch began.
                        format: int32
                        type: integer
                    required:
                    - startedAt
                    type: object
                type: object
              verify:
                description: The progress and last result of the periodic verification
                  that spec.verify configures.
                properties:
                  ageFrom:
                    description: |-
                      Working state of the imagevault manager; do not rely on it. The time from which the age of the verification counts,
                      if that is not idleSince: the last round left images unchecked, or the store has moved.
                    format: date-time
                    type: string
                  current:
                    description: The round of verification that is in progress, with
                      its counts so far. Absent between rounds.
                    properties:
                      damaged:
                        description: |-
                          The number of images that this round found to have missing or corrupt parts. Those with a ClusterImage are
                          exported again.
                        format: int32
                        type: integer
                      done:
                        description: |-
                          Working state of the imagevault manager; do not rely on it. The sort key of the last image that the current
                          stage of the round has finished with.
                        type: string
                      findings:
                        description: The first 20 images that this round found damaged
                          or could not check, each with the cause.
                        items:
                          description: Finding is an image that a round of verification
                            found damaged or could not check.
                          properties:
                            message:
                              description: A description of the problem, for people
                                to read.
                              type: string
                            name:
                              description: |-
                                The name of the image's ClusterImage or, if only snapshots keep the image, of the newest one's ClusterImageExport.
                                In a replica, it is the name of a holder of the image.
                              type: string
                            reason:
                              description: The problem as one CamelCase word, such
                                as StoreDamaged or NotReached.
                              type: string
                          required:
                          - message
                          - name
                          - reason
                          type: object
                        type: array
                      finishedAt:
                        description: When this round of verification ended. Absent
                          while it is in progress.
                        format: date-time
                        type: string
                      hashed:
                        description: The number of images that this round read back
                          in full and found to match their digests.
                        format: int32
                        type: integer
                      hashedBytes:
                        description: The number of bytes that this round read back
                          to compare with their digests.
                        format: int64
                        type: integer
                      hashing:
                        description: |-
                          Working state of the imagevault manager; do not rely on it. True in the first stage of the round, which
                          reads images back and hashes them. False in the second, which checks that the parts of every image are
                          present.
                        type: boolean
                      job:
                        description: |-
                          Working state of the imagevault manager; do not rely on it. The name of the Job that is checking the images
                          after done, up to and including jobEnd.
                        type: string
                      jobEnd:
                        description: |-
                          Working state of the imagevault manager; do not rely on it. The sort key of the last image that the current
                          Job checks.
                        type: string
                      present:
                        description: The number of images that this round found to
                          have all their parts in the store.
                        format: int32
                        type: integer
                      startedAt:
                        description: When this round of verification began.
                        format: date-time
                        type: string
                      unchecked:
                        description: |-
                          The number of images that this round could not check, because they could not be read or their Job ended
                          early. They do not count as damaged.
                        format: int32
                        type: integer
                    required:
                    - damaged
                    - hashed
                    - hashedBytes
                    - present
                    - startedAt
                    - unchecked
                    type: object
                  handledRequest:
                    description: |-
                      Working state of the imagevault manager; do not rely on it. The last value of the annotation
                      imagevault.dev/verify-requested-at that was acted on. Any other value asks for a new round.
                    type: string
                  idleSince:
                    description: |-
                      Working state of the imagevault manager; do not rely on it. When the last round of verification ended or,
                      before the first, when the store became ready. spec.verify.interval counts from this time.
                    format: date-time
                    type: string
                  last:
                    description: The result of the last finished round of verification.
                      The Verified condition sums it up.
                    properties:
                      damaged:
                        description: |-
                          The number of images that this round found to have missing or corrupt parts. Those with a ClusterImage are
                          exported again.
                        format: int32
                        type: integer
                      findings:
                        description: The first 20 images that this round found damaged
                          or could not check, each with the cause.
                        items:
                          description: Finding is an image that a round of verification
                            found damaged or could not check.
                          properties:
                            message:
                              description: A description of the problem, for people
                                to read.
                              type: string
                            name:
                              description: |-
                                The name of the image's ClusterImage or, if only snapshots keep the image, of the newest one's ClusterImageExport.
                                In a replica, it is the name of a holder of the image.
                              type: string
                            reason:
                              description: The problem as one CamelCase word, such
                                as StoreDamaged or NotReached.
                              type: string
                          required:
                          - message
                          - name
                          - reason
                          type: object
                        type: array
                      finishedAt:
                        description: When this round of verification ended. Absent
                          while it is in progress.
                        format: date-time
                        type: string
                      hashed:
                        description: The number of images that this round read back
                          in full and found to match their digests.
                        format: int32
                        type: integer
                      hashedBytes:
                        description: The number of bytes that this round read back
                          to compare with their digests.
                        format: int64
                        type: integer
                      present:
                        description: The number of images that this round found to
                          have all their parts in the store.
                        format: int32
                        type: integer
                      startedAt:
                        description: When this round of verification began.
                        format: date-time
                        type: string
                      unchecked:
                        description: |-
                          The number of images that this round could not check, because they could not be read or their Job ended
                          early. They do not count as damaged.
                        format: int32
                        type: integer
                    required:
                    - damaged
                    - hashed
                    - hashedBytes
                    - present
                    - startedAt
                    - unchecked
                    type: object
                  snapshotHashFrom:
                    description: |-
                      Working state of the imagevault manager; do not rely on it. The sort key of the next image to hash among those
                      that only snapshots keep, if the last round's maxBytes did not reach it.
                    type: string
                type: object
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: a store cannot be a replica of itself
          rule: '!has(self.spec.replicaOf) || self.spec.replicaOf != self.metadata.name'
    served: true
    storage: true
    subresources:
      status: {}
