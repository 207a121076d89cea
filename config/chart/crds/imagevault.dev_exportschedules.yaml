---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: exportschedules.imagevault.dev
spec:
  group: imagevault.dev
  names:
    categories:
    - imagevault
    kind: ExportSchedule
    listKind: ExportScheduleList
    plural: exportschedules
    shortNames:
    - ivschedule
    singular: exportschedule
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.schedule
      name: Schedule
      type: string
    - jsonPath: .spec.timeZone
      name: Time Zone
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.lastSuccessfulTime
      name: Last Success
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ExportSchedule takes snapshots on a cron schedule, by creating a ClusterImageExport for each run. Runs never
          overlap, and one run makes up for all that were missed. Deleting the schedule deletes no snapshot.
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
            description: When snapshots are taken, what goes into them, and how many
              are kept.
            properties:
              keepLast:
                description: |-
                  How many complete snapshots to keep. An older one is deleted from the store, with the image data that nothing
                  else needs, once this many newer ones are complete. Snapshots that lack an image are counted separately, so they
                  never replace a complete one. If absent, all snapshots are kept.
                format: int32
                minimum: 1
                type: integer
              schedule:
                description: |-
                  When to take a snapshot, in the format of a CronJob: five cron fields such as "0 2 * * *", a name such as
                  "@daily", or an interval such as "@every 6h".
                maxLength: 512
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: give the time zone in timeZone, not in schedule
                  rule: '!self.contains(''TZ='')'
              suspend:
                description: |-
                  If true, no run starts. One that has started goes on. When it is set to false again, one run makes up for those
                  that were missed.
                type: boolean
              template:
                default:
                  store: default
                description: The spec of each run's ClusterImageExport. All of it
                  can be changed here, and a change applies from the next run.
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
                        - message: basePath is a path such as /exports, whose parts
                            start with a letter or a digit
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
                    description: Namespaces whose pods and workloads are ignored,
                      even if spec.namespaces lists them.
                    items:
                      description: NamespaceName is the name of a namespace.
                      maxLength: 63
                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                      type: string
                    maxItems: 1000
                    type: array
                  excludes:
                    description: Images that match one of these patterns are left
                      out of the snapshot, even if they match spec.includes.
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
                          description: The name of the Secret, which must be of type
                            kubernetes.io/dockerconfigjson or kubernetes.io/dockercfg.
                          minLength: 1
                          type: string
                        namespace:
                          description: The namespace of the Secret. Empty means the
                            namespace that imagevault is installed in.
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 16
                    type: array
                  includes:
                    description: If not empty, only images that match one of these
                      patterns go into the snapshot.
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
                    description: The name of the ImageStore to write the snapshot
                      to.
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
                - message: ttlSecondsAfterFinished must be at least 60, so that the
                    schedule sees the result of a run
                  rule: '!has(self.ttlSecondsAfterFinished) || self.ttlSecondsAfterFinished
                    >= 60'
              timeZone:
                default: UTC
                description: The time zone of spec.schedule, as a name from the tz
                  database such as Europe/Berlin.
                maxLength: 64
                minLength: 1
                type: string
            required:
            - schedule
            type: object
            x-kubernetes-validations:
            - message: keepLast and template.ttlSecondsAfterFinished both delete old
                runs; set only one
              rule: '!has(self.keepLast) || !has(self.template) || !has(self.template.ttlSecondsAfterFinished)'
          status:
            default:
              conditions:
              - lastTransitionTime: "1970-01-01T00:00:00Z"
                message: Waiting for the imagevault manager.
                reason: Pending
                status: "False"
                type: Ready
            description: The times and the result of the latest runs.
            properties:
              conditions:
                description: |-
                  Ready is true if runs start on time and the last one, if any has ended, took a complete snapshot. Otherwise its
                  message gives the cause.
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
              lastScheduleTime:
                description: The time for which the latest run was scheduled. Absent
                  before the first run.
                format: date-time
                type: string
              lastSnapshot:
                description: The name of that snapshot, and of its ClusterImageExport.
                type: string
              lastSuccessfulTime:
                description: When a run last finished a complete snapshot, which is
                  one that has every selected image.
                format: date-time
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
