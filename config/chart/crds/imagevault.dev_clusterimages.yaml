---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: clusterimages.imagevault.dev
spec:
  group: imagevault.dev
  names:
    categories:
    - imagevault
    kind: ClusterImage
    listKind: ClusterImageList
    plural: clusterimages
    singular: clusterimage
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.image
      name: Image
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.size
      name: Size
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.store
      name: Store
      priority: 1
      type: string
    - jsonPath: .status.digest
      name: Digest
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: ClusterImage is one normalised image reference in one store.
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
            description: ClusterImageSpec names the image and its store.
            properties:
              image:
                description: Image is the reference, as in docker.io/library/nginx:1.27.
                maxLength: 1024
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: image is immutable
                  rule: self == oldSelf
              keep:
                description: Keep treats the image as in use even when nothing refers
                  to it.
                type: boolean
              store:
                default: default
                description: Store names the ImageStore.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: store is immutable
                  rule: self == oldSelf
            required:
            - image
            type: object
          status:
            default:
              conditions:
              - lastTransitionTime: "1970-01-01T00:00:00Z"
                message: Waiting for an export Job.
                reason: Pending
                status: "False"
                type: Ready
              phase: Pending
            description: ClusterImageStatus is the state of the image's backup.
            properties:
              attempts:
                description: Attempts counts the failures since the last success.
                format: int32
                type: integer
              awaitedAt:
                description: AwaitedAt is when a pod was last found held back for
                  this image, which then goes first.
                format: date-time
                type: string
              chosenPlatforms:
                description: ChosenPlatforms is what the store's platforms were at
                  the last attempt.
                items:
                  description: Platform is an operating system and an architecture,
                    as in linux/amd64 or linux/arm/v7.
                  pattern: ^[a-z0-9]{1,20}(/[a-z0-9_.]{1,20}){1,2}$
                  type: string
                type: array
              conditions:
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
              damage:
                description: Damage is what is wrong with the stored image, until
                  it is repaired.
                type: string
              digest:
                description: Digest is what the reference restores to.
                type: string
              disuse:
                description: Disuse is counted only where it can end in a deletion.
                properties:
                  checkedAt:
                    format: date-time
                    type: string
                  expired:
                    description: Expired says that this is past the store's retention.
                    type: boolean
                  seconds:
                    format: int64
                    type: integer
                required:
                - checkedAt
                - seconds
                type: object
              exportPullSecrets:
                description: ExportPullSecrets come from the ClusterImageExports that
                  have asked for the image, the latest first.
                items:
                  description: SecretReference names a Secret.
                  properties:
                    name:
                      minLength: 1
                      type: string
                    namespace:
                      description: Namespace is imagevault's own if empty.
                      type: string
                  required:
                  - name
                  type: object
                type: array
              exportedAt:
                format: date-time
                type: string
              exportedUID:
                description: |-
                  ExportedUID is the UID that this object had at its export. If it has another now, the status was
                  restored from a backup, and is not believed until a Job has checked the store.
                type: string
              foreignDigests:
                description: ForeignDigests run under this tag, although their nodes
                  report them under another repository.
                items:
                  description: ForeignDigest is a digest that a node runs under a
                    tag, but reports under another repository.
                  properties:
                    digest:
                      type: string
                    reportedAs:
                      description: ReportedAs is the node's name for the image.
                      type: string
                    verdict:
                      description: Verdict is empty until a Job has compared the digest
                        with the stored tag.
                      enum:
                      - Covered
                      - Distinct
                      type: string
                  required:
                  - digest
                  - reportedAs
                  type: object
                type: array
              handledRequest:
                description: HandledRequest is the last value of imagevault.dev/requested-at
                  that was acted on.
                type: string
              imagePullSecrets:
                description: ImagePullSecrets come from the pods that use the image.
                items:
                  description: SecretReference names a Secret.
                  properties:
                    name:
                      minLength: 1
                      type: string
                    namespace:
                      description: Namespace is imagevault's own if empty.
                      type: string
                  required:
                  - name
                  type: object
                type: array
              isolated:
                description: Isolated says that the image gets a Job of its own, because
                  a Job that it shared died.
                type: boolean
              job:
                description: Job is the Job that is working on the image now.
                type: string
              lastUsedAt:
                description: LastUsedAt is refreshed every few hours while the image
                  is in use.
                format: date-time
                type: string
              move:
                description: Move is set until an export that may move the stored
                  tag has succeeded or been given up.
                enum:
                - Requested
                - Running
                type: string
              nextAttemptAt:
                description: NextAttemptAt is absent if the failure is final. An image
                  that is out of use waits past it, until it is used again.
                format: date-time
                type: string
              phase:
                description: Phase is how far an export has come.
                enum:
                - Pending
                - Exporting
                - Exported
                - Failed
                type: string
              platforms:
                items:
                  type: string
                type: array
              public:
                description: Public says that anyone could pull the image when it
                  was exported.
                type: boolean
              ranAs:
                description: |-
                  RanAs has up to two references under which this digest has run. It is set only on the
                  ClusterImage of a digest that ran under a tag.
                items:
                  type: string
                type: array
              running:
                description: Running is what the newest pod with a tag runs, once
                  that has differed from what the store has.
                properties:
                  digest:
                    type: string
                  reportedAs:
                    description: |-
                      ReportedAs is set if the node knows the image by another tag or repository. The digest may then
                      belong to that name, so it moves the tag only if the registry confirms it.
                    type: string
                  since:
                    description: Since is when that pod was created.
                    format: date-time
                    type: string
                  tried:
                    description: Tried says that a Job has been given this digest.
                    type: boolean
                required:
                - digest
                - since
                type: object
              size:
                description: Size is the bytes of all its manifests and blobs, shared
                  ones included.
                format: int64
                type: integer
              sourceMisses:
                description: SourceMisses counts the checks in a row that got no answer
                  from an image's registry.
                properties:
                  count:
                    format: int32
                    type: integer
                  job:
                    description: Job made the last of them.
                    type: string
                required:
                - count
                - job
                type: object
              storeID:
                description: StoreID is the identity of the store that the last attempt
                  was made on.
                type: string
              triedWith:
                description: |-
                  TriedWith is a fingerprint of the Secrets and settings of the last attempt. When they change,
                  a failed image is tried again at once.
                type: string
              verifiedAt:
                description: VerifiedAt is when every byte of the stored image was
                  last read back and matched its digest.
                format: date-time
                type: string
            type: object
        required:
        - spec
        type: object
    selectableFields:
    - jsonPath: .spec.image
    - jsonPath: .spec.store
    - jsonPath: .status.phase
    served: true
    storage: true
    subresources:
      status: {}
