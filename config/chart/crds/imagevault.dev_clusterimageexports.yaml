---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: clusterimageexports.imagevault.dev
spec:
  group: imagevault.dev
  names:
    categories:
    - imagevault
    kind: ClusterImageExport
    listKind: ClusterImageExportList
    plural: clusterimageexports
    shortNames:
    - ivexport
    singular: clusterimageexport
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.desired
      name: Desired
      type: integer
    - jsonPath: .status.succeeded
      name: Succeeded
      type: integer
    - jsonPath: .status.failed
      name: Failed
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.store
      name: Store
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ClusterImageExport takes a snapshot of the container images that the cluster's pods and workloads refer to. It
          copies them to an ImageStore and records their digests there under its own name, so that the same set can be
          restored after tags have moved or the cluster is gone. It runs once; for another snapshot, create another
          ClusterImageExport, or an ExportSchedule.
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
            default:
              store: default
            description: |-
              Which images go into the snapshot, and where it is written. The cluster is read once, so only imagePullSecrets,
              activeDeadlineSeconds, ttlSecondsAfterFinished and deletionPolicy can be changed after creation.
            properties:
              activeDeadlineSeconds:
                default: 3600
                description: |-
                  How many seconds after status.startTime to wait for the images to be exported. Those that are not exported
                  by then count as failed, and the snapshot is written without them. Writing it may take as long again, or ten
                  minutes if that is longer.
                format: int32
                minimum: 1
                type: integer
              additionalImages:
                description: |-
                  Image references to put in the snapshot even if no workload refers to them. spec.includes and spec.excludes
                  apply to them too.
                items:
                  maxLength: 1024
                  type: string
                maxItems: 5000
                type: array
              archives:
                description: |-
                  If set, each image is also written to the store as a tar file of its own, which a container runtime can
                  load. The files share no layers, so they take extra space.
                properties:
                  basePath:
                    default: /exports
                    description: |-
                      The directory for the tar files, relative to the root of the store (the bucket's prefix, or the volume).
                      They are written to a subdirectory named after this ClusterImageExport. It cannot be inside /docker or
                      /imagevault, which the store itself uses.
                    maxLength: 200
                    type: string
                    x-kubernetes-validations:
                    - message: basePath is a path such as /exports, whose parts start
                        with a letter or a digit
                      rule: self.matches('^/?[A-Za-z0-9][A-Za-z0-9._-]*(/[A-Za-z0-9][A-Za-z0-9._-]*)*/?$')
                    - message: docker and imagevault are the store's own directories
                      rule: '!self.matches(''^(?i)/?(docker|imagevault)(/|$)'')'
                type: object
              deletionPolicy:
                default: Retain
                description: |-
                  What happens in the store when this object is deleted. Retain: nothing, so the snapshot keeps its images
                  until it is removed with the command line. Delete: the snapshot and its tar files are removed, and so is the
                  image data that nothing else needs.
                enum:
                - Retain
                - Delete
                type: string
              excludedNamespaces:
                description: Namespaces whose pods and workloads are ignored, even
                  if spec.namespaces lists them.
                items:
                  description: NamespaceName is the name of a namespace.
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 1000
                type: array
              excludes:
                description: Images that match one of these patterns are left out
                  of the snapshot, even if they match spec.includes.
                items:
                  description: |-
                    Glob is a pattern for image names, such as "docker.io/library/nginx*", "ghcr.io/acme/*" or "*:latest". It starts
                    with a registry host or with "*", and is matched against the full name (nginx is
                    docker.io/library/nginx:latest), with and without the tag and digest. "*" stands for any text and "?" for one
                    character; in a host they do not match "/".
                  maxLength: 512
                  type: string
                  x-kubernetes-validations:
                  - message: a glob may hold only the characters of an image name,
                      * and ?
                    rule: self.matches('^(\\[[0-9a-fA-F:*]+\\])?[A-Za-z0-9._:/@*?-]+$')
                  - message: a glob starts with a host, as in docker.io/library/nginx*,
                      or with *
                    rule: self.startsWith('*') || (self.matches('^(localhost|[^/]*[.:*?A-Z][^/]*)/')
                      && !self.startsWith('index.docker.io/'))
                maxItems: 100
                type: array
              imagePullSecrets:
                description: |-
                  Pull secrets to try for every image in the snapshot, in addition to those of its workloads, their service
                  accounts and the ImageStore.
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
              includes:
                description: If not empty, only images that match one of these patterns
                  go into the snapshot.
                items:
                  description: |-
                    Glob is a pattern for image names, such as "docker.io/library/nginx*", "ghcr.io/acme/*" or "*:latest". It starts
                    with a registry host or with "*", and is matched against the full name (nginx is
                    docker.io/library/nginx:latest), with and without the tag and digest. "*" stands for any text and "?" for one
                    character; in a host they do not match "/".
                  maxLength: 512
                  type: string
                  x-kubernetes-validations:
                  - message: a glob may hold only the characters of an image name,
                      * and ?
                    rule: self.matches('^(\\[[0-9a-fA-F:*]+\\])?[A-Za-z0-9._:/@*?-]+$')
                  - message: a glob starts with a host, as in docker.io/library/nginx*,
                      or with *
                    rule: self.startsWith('*') || (self.matches('^(localhost|[^/]*[.:*?A-Z][^/]*)/')
                      && !self.startsWith('index.docker.io/'))
                maxItems: 100
                type: array
              namespaces:
                description: The namespaces whose pods and workloads are searched
                  for images. Empty means all namespaces.
                items:
                  description: NamespaceName is the name of a namespace.
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 1000
                type: array
              store:
                default: default
                description: The name of the ImageStore to write the snapshot to.
                maxLength: 253
                minLength: 1
                type: string
              ttlSecondsAfterFinished:
                description: |-
                  If set, this object is deleted that many seconds after status.completionTime. spec.deletionPolicy decides
                  whether the snapshot is deleted with it. If absent, the object stays.
                format: int32
                minimum: 0
                type: integer
            type: object
            x-kubernetes-validations:
            - message: store and archives are immutable; create another export
              rule: self.store == oldSelf.store && has(self.archives) == has(oldSelf.archives)
                && (!has(self.archives) || self.archives == oldSelf.archives)
            - message: the choice of namespaces is immutable; create another export
              rule: has(self.namespaces) == has(oldSelf.namespaces) && (!has(self.namespaces)
                || self.namespaces == oldSelf.namespaces) && has(self.excludedNamespaces)
                == has(oldSelf.excludedNamespaces) && (!has(self.excludedNamespaces)
                || self.excludedNamespaces == oldSelf.excludedNamespaces)
            - message: the choice of images is immutable; create another export
              rule: has(self.includes) == has(oldSelf.includes) && (!has(self.includes)
                || self.includes == oldSelf.includes) && has(self.excludes) == has(oldSelf.excludes)
                && (!has(self.excludes) || self.excludes == oldSelf.excludes) && has(self.additionalImages)
                == has(oldSelf.additionalImages) && (!has(self.additionalImages) ||
                self.additionalImages == oldSelf.additionalImages)
          status:
            default:
              conditions:
              - lastTransitionTime: "1970-01-01T00:00:00Z"
                message: Waiting for the imagevault manager.
                reason: Pending
                status: "False"
                type: Ready
              phase: Pending
            description: The progress and result of the snapshot.
            properties:
              active:
                default: 0
                description: The number of selected images that the snapshot is still
                  waiting for.
                format: int32
                type: integer
              completionTime:
                description: When the phase became Exported or Failed. Absent until
                  then.
                format: date-time
                type: string
              conditions:
                description: |-
                  Ready is true once the snapshot is written with every selected image. Otherwise its message says what the
                  snapshot waits for or why it failed.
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
              desired:
                default: 0
                description: |-
                  The number of images selected for the snapshot, which is the sum of active, succeeded and failed. A tag
                  counts once for each digest that pods run under it.
                format: int32
                type: integer
              failed:
                default: 0
                description: |-
                  The number of selected images that are left out of the snapshot. It equals desired if the snapshot as a
                  whole failed.
                format: int32
                type: integer
              failedImages:
                description: The first 20 images that are left out of the snapshot,
                  each with the cause.
                items:
                  description: FailedImage is an image that could not be put in the
                    snapshot.
                  properties:
                    image:
                      description: The image reference. For a tag that pods run, the
                        digest that they run is appended.
                      type: string
                    message:
                      description: A description of the failure, for people to read.
                      type: string
                    reason:
                      description: The cause of the failure as one CamelCase word,
                        such as NotFound, Unauthorized or DeadlineExceeded.
                      type: string
                  required:
                  - image
                  - message
                  - reason
                  type: object
                type: array
              phase:
                description: |-
                  How far the snapshot has come. Pending: the workloads have not been read yet. Exporting: images are being
                  copied, or the snapshot is being written. Exported: the snapshot has every selected image. Failed: it lacks
                  some images, or there is no snapshot; the Ready condition says which.
                enum:
                - Pending
                - Exporting
                - Exported
                - Failed
                type: string
              snapshot:
                description: |-
                  Identifies the snapshot in the store. It is set just before the snapshot is written, so it does not mean
                  that the snapshot is complete.
                properties:
                  attempts:
                    description: |-
                      Working state of the imagevault manager; do not rely on it. How many Jobs in a row have failed to write or
                      remove the snapshot.
                    format: int32
                    type: integer
                  holder:
                    description: |-
                      The name under which the snapshot keeps its images in the store: snapshot/CLUSTER/NAME/UID. The command
                      "imagevault forget --holder" takes this name.
                    type: string
                  nextAttemptAt:
                    description: |-
                      Working state of the imagevault manager; do not rely on it. When the next Job may start, after one has
                      failed to write or remove the snapshot.
                    format: date-time
                    type: string
                  partsWritten:
                    description: |-
                      Working state of the imagevault manager; do not rely on it. How many parts of the snapshot have been
                      written. Each part is written by one Job.
                    format: int32
                    type: integer
                  storeID:
                    description: |-
                      The status.id of the ImageStore that the snapshot is written to. If the store gets another ID, it was
                      emptied or replaced, and the phase becomes Failed.
                    type: string
                required:
                - holder
                - storeID
                type: object
              startTime:
                description: When imagevault began to work on this object. spec.activeDeadlineSeconds
                  counts from this time.
                format: date-time
                type: string
              succeeded:
                default: 0
                description: The number of selected images that are in the store,
                  and so go into the snapshot.
                format: int32
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
