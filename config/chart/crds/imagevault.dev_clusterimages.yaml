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
    shortNames:
    - ivimage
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
    - jsonPath: .status.displaySize
      name: Stored
      type: string
    - jsonPath: .status.progress
      name: Progress
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ClusterImage is the backup of one container image in one ImageStore. imagevault creates one for each image that
          an ImagePolicy or a ClusterImageExport selects, and runs a Job that exports the image: copies it from its
          registry into the store. Create one yourself to back up an image that no pod uses. Deleting a ClusterImage
          deletes no data.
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
            description: The image to back up, and the store to copy it to.
            properties:
              image:
                description: |-
                  The image reference, as in docker.io/library/nginx:1.27. It has a tag, a digest or both; a short name is
                  completed as the kubelet would complete it. Immutable.
                maxLength: 1024
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: image is immutable
                  rule: self == oldSelf
              keep:
                description: |-
                  If true, the image counts as in use even when no pod or workload refers to it, so the store's retention
                  never removes it.
                type: boolean
              store:
                default: default
                description: The name of the ImageStore to copy the image to. Immutable.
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
            description: The state of the image's backup, and what is known about
              the pods that use the image.
            properties:
              attempts:
                description: The number of export attempts in a row that have failed.
                format: int32
                type: integer
              awaitedAt:
                description: |-
                  Working state of the imagevault manager; do not rely on it. When a pod was last seen gated or denied because
                  this image is not exported. For the next 30 minutes, the image goes ahead of others in the export queue.
                format: date-time
                type: string
              chosenPlatforms:
                description: |-
                  Working state of the imagevault manager; do not rely on it. The ImageStore's spec.platforms at the last
                  export attempt. When the store asks for more platforms than these, the image is exported again.
                items:
                  description: |-
                    Platform is os/architecture[/variant], as in linux/amd64 or linux/arm/v7. Without a variant it selects all
                    variants; with one, that variant and older ones. Aliases such as x86_64 for amd64 are not recognised.
                  pattern: ^[a-z0-9]{1,20}(/[a-z0-9_.]{1,20}){1,2}$
                  type: string
                type: array
              conditions:
                description: |-
                  Ready is true while the phase is Exported; otherwise its message says what the image waits for or why it
                  failed. LastCopy is present, and true, if the image can no longer be pulled from its registry, so the store
                  may have the only copy. Waiting is present, and true, while the image's Job has been waiting for a registry or
                  the store for more than a few seconds.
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
                description: What was found wrong with the stored copy. Cleared when
                  an export has repaired it.
                type: string
              digest:
                description: |-
                  The digest of the manifest or index that was last exported, which is what restoring spec.image gives. It
                  stays set if the image stops being Exported, for example while damage is repaired.
                type: string
              displaySize:
                description: |-
                  The same size for people to read, as in "1.2 GiB". An image that an earlier version of imagevault exported
                  gets it within six hours if it is in use, and otherwise when it is next verified.
                type: string
              disuse:
                description: |-
                  How long no pod or workload has referred to the image. Set only while the image is unused and can expire:
                  its store has spec.retention, or it failed and was never exported. Never set if spec.keep is true.
                properties:
                  checkedAt:
                    description: When the count of seconds was last updated. To limit
                      writes, that can be as rare as about once a day.
                    format: date-time
                    type: string
                  expired:
                    description: |-
                      True if the image has been unused for at least the store's spec.retention.unusedFor, and so is due to be
                      removed.
                    type: boolean
                  seconds:
                    description: |-
                      How many seconds the image had been unused at checkedAt. Time during which imagevault was down does not
                      count.
                    format: int64
                    type: integer
                required:
                - checkedAt
                - seconds
                type: object
              exportPullSecrets:
                description: |-
                  The pull secrets that ClusterImageExports have supplied for the image, their own and their workloads',
                  newest first. Export Jobs try them after imagePullSecrets.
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
                type: array
              exportedAt:
                description: When an export Job last stored the image, or confirmed
                  that the store has it.
                format: date-time
                type: string
              exportedUID:
                description: |-
                  Working state of the imagevault manager; do not rely on it. The UID that this object had when the image was
                  exported. If the UID differs now, this status was restored from a cluster backup, and the image counts as
                  not exported until a Job has checked the store.
                type: string
              foreignDigests:
                description: |-
                  Digests that pods run under this tag, but that their nodes report as belonging to another repository. This
                  happens when a node has pulled the same content under two names. A Job checks whether each needs a backup of
                  its own.
                items:
                  description: |-
                    ForeignDigest is a digest that a pod runs under a tag, but that its node reports as belonging to another
                    repository.
                  properties:
                    coveredBy:
                      description: |-
                        The digest that the tag had in the store when the verdict was Covered. It counts as used while this digest
                        runs, even after the tag has moved.
                      type: string
                    digest:
                      description: The digest that the node reports in the pod's imageID.
                      type: string
                    reportedAs:
                      description: 'The node''s name for the image: the other repository,
                        followed by @ and the digest.'
                      type: string
                    verdict:
                      description: |-
                        The result of comparing the digest with the stored tag; empty until a Job has done so. Covered: the digest
                        gets no further backup, because the store has the same content under this tag or under reportedAs, or
                        because neither the store nor the tag's repository has the digest. Distinct: it is a different image, and
                        gets its own ClusterImage.
                      enum:
                      - Covered
                      - Distinct
                      type: string
                  required:
                  - digest
                  - reportedAs
                  type: object
                type: array
              fromNodes:
                description: The nodes that the stored copy was saved from. Empty
                  if it came from a registry, or was found in the store.
                items:
                  type: string
                type: array
              handledRequest:
                description: |-
                  Working state of the imagevault manager; do not rely on it. The last value of the annotation
                  imagevault.dev/requested-at that was acted on. Any other value asks for a new export.
                type: string
              imagePullSecrets:
                description: |-
                  The pull secrets of the pods that use the image, at most 256. Export Jobs try the matching credentials in
                  them first.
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
                type: array
              isolated:
                description: |-
                  Working state of the imagevault manager; do not rely on it. True if the image is exported by a Job of its
                  own, because a Job that it shared with other images ended without a result.
                type: boolean
              job:
                description: |-
                  The name of the Job, in imagevault's namespace, that is exporting the image or removing it from the store.
                  Empty if there is none.
                type: string
              lastUsedAt:
                description: |-
                  When a pod or a ClusterImageExport was last seen to need the image. To limit writes it is updated only every
                  few hours: it is at most six hours old while a pod that an ImagePolicy selects uses the image.
                format: date-time
                type: string
              lost:
                description: |-
                  Why the registry did not give the image, and which nodes still run it. Set while the image is Failed for that
                  reason, is stored from nodes, or has another build on a node.
                properties:
                  contentPath:
                    description: |-
                      Working state of the imagevault manager; do not rely on it. The store's saveFromNodes.contentPath, or empty
                      while that is off. When it changes, the nodes are tried again.
                    type: string
                  digest:
                    description: |-
                      The digest in the imageID of the newest pod that runs the image. For an image that was loaded onto its nodes
                      and never pulled, it is the digest of the config.
                    type: string
                  message:
                    description: The same in full.
                    type: string
                  nodes:
                    description: 'Some of the nodes that run that digest: up to three
                      of each platform.'
                    items:
                      description: NodeCopy is a node that runs an image, and what
                        came of trying to save it from there.
                      properties:
                        attempts:
                          description: The number of Jobs in a row that have failed
                            on this node.
                          format: int32
                          type: integer
                        message:
                          description: The cause of a result other than Saved.
                          type: string
                        name:
                          description: The name of the node.
                          type: string
                        nextAttemptAt:
                          description: When the node is tried again after such a failure.
                          format: date-time
                          type: string
                        platform:
                          description: The node's operating system and architecture,
                            as in linux/arm64.
                          type: string
                        result:
                          description: |-
                            Empty until the node has been tried. Saved: the store has what this node has. LayersDiscarded: the node lacks
                            layers. NotOnNode: it lacks the manifest. Anything else says why the Job failed.
                          type: string
                      required:
                      - name
                      type: object
                    type: array
                  reason:
                    description: Why the registry did not give the image at the last
                      attempt, in one word.
                    type: string
                  since:
                    description: When that pod was created. Older pods do not change
                      the digest.
                    format: date-time
                    type: string
                  trying:
                    description: The node on which the image's Job runs. Empty if
                      there is no Job, or if it asks the registry.
                    type: string
                required:
                - message
                - reason
                type: object
              missing:
                description: |-
                  The parts of the image's index that are wanted but not stored, because the registry or the nodes did not have
                  them at the last export. Absent if there are none. A later export stores those that have appeared.
                properties:
                  attestations:
                    description: The number of missing attestations.
                    format: int32
                    type: integer
                  others:
                    description: 'The number of other missing manifests: those that
                      name no platform, and platforms that are not listed.'
                    format: int32
                    type: integer
                  platforms:
                    description: The missing platforms, as in linux/arm64; at most
                      16 are listed.
                    items:
                      type: string
                    type: array
                type: object
              move:
                description: |-
                  Working state of the imagevault manager; do not rely on it. Why the next or current export may point the
                  stored tag at another digest. Requested: the annotation imagevault.dev/requested-at asked for what the
                  registry has now. Running: a newer pod runs another digest. Cleared when that export succeeds or is given
                  up.
                enum:
                - Requested
                - Running
                type: string
              nextAttemptAt:
                description: |-
                  When the image is due to be exported again. After a failure, the delay doubles from ten seconds up to an
                  hour. Absent if no further attempt is scheduled, as after a success or a failure that trying again cannot
                  fix. A Failed image is not retried while lastUsedAt is more than 12 hours old, unless spec.keep is true.
                format: date-time
                type: string
              phase:
                description: |-
                  How far the backup has come. Pending: the image waits for a Job. Exporting: a Job has been assigned to copy
                  it. Exported: the store has all of it, except what missing lists. Failed: the last attempt failed. Exported
                  and Failed stay while a Job tries the image again. The Ready condition gives the details.
                enum:
                - Pending
                - Exporting
                - Exported
                - Failed
                type: string
              platforms:
                description: |-
                  The platforms of the image that are stored, as in linux/amd64; at most 32 are listed. Empty for an artifact
                  that names no platform.
                items:
                  type: string
                type: array
              previousLocation:
                description: |-
                  Where the image was backed up before its ImageStore was pointed at another location. Cleared when the image is
                  exported to the new one.
                type: string
              progress:
                description: |-
                  How much of the image its Job has downloaded or found in the store, as in "45% of 1.2 GiB". It is for people
                  to read. Set only while an export has been running for more than a few seconds, and up to a minute old.
                type: string
              public:
                description: |-
                  True if the registry, or a mirror of it, served this digest without credentials during an export. An
                  ImagePolicy with rescue: Public gives pods only such images.
                type: boolean
              ranAs:
                description: |-
                  Up to two image references under which pods have used this digest. Set only if spec.image is a digest that
                  has run under a tag.
                items:
                  type: string
                type: array
              running:
                description: |-
                  The digest that the newest pod runs under this tag, which the stored tag follows. Absent until a pod runs a
                  digest other than the stored one. A requested export also sets it, to the digest stored until then, so that
                  existing pods do not move the tag back.
                properties:
                  digest:
                    description: |-
                      The digest that the node reports in the imageID of the newest pod with this tag. After a requested export,
                      the digest that was stored before the request.
                    type: string
                  reportedAs:
                    description: |-
                      The node's name for the image, if that is not this tag. The digest may then belong to that other name, so a
                      Job checks it against the store and the registry before the stored tag follows it.
                    type: string
                  since:
                    description: |-
                      When the pod that runs this digest was created, or when the requested export began. Older pods do not move
                      the stored tag.
                    format: date-time
                    type: string
                  tried:
                    description: |-
                      Working state of the imagevault manager; do not rely on it. True once the digest has been passed to an
                      export Job or needs none, so that it starts only one export.
                    type: boolean
                required:
                - digest
                - since
                type: object
              sideLoaded:
                description: |-
                  Working state of the imagevault manager; do not rely on it. Set once a pod has run a build under this tag that
                  was loaded onto its node, and not pulled.
                properties:
                  storedIDs:
                    description: |-
                      The first digits of the digests of the stored image's configs and manifests, one of which a node reports for the
                      same build. Empty until an export Job has listed them.
                    items:
                      type: string
                    type: array
                type: object
              size:
                description: |-
                  The size in bytes of the stored manifests and blobs of the image and of its signatures and other
                  attachments. Blobs that it shares with other images are counted in full.
                format: int64
                type: integer
              sourceMisses:
                description: |-
                  Counts the periodic source checks in a row in which the image's registry gave no usable answer. The third
                  sets the LastCopy condition and clears the count.
                properties:
                  count:
                    description: The number of source checks in a row in which the
                      image's registry gave no usable answer.
                    format: int32
                    type: integer
                  job:
                    description: |-
                      Working state of the imagevault manager; do not rely on it. The name of the Job that made the last
                      unanswered check, so that no Job is counted twice.
                    type: string
                required:
                - count
                - job
                type: object
              storeID:
                description: |-
                  Working state of the imagevault manager; do not rely on it. The status.id that the ImageStore had at the
                  last finished export attempt. If the store has another ID now, it was emptied or replaced, and the image is
                  exported again.
                type: string
              triedWith:
                description: |-
                  Working state of the imagevault manager; do not rely on it. A hash of the settings, and of the versions of
                  the pull secrets, that the last export attempt used. When they change, a failed image is tried again without
                  waiting for nextAttemptAt.
                type: string
              verifiedAt:
                description: |-
                  When the store's periodic verification last read back every byte of the image and found that it matched its
                  digest. Absent if it has not done so for this copy yet.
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
