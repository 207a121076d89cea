---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: imagereports.imagevault.dev
spec:
  group: imagevault.dev
  names:
    kind: ImageReport
    listKind: ImageReportList
    plural: imagereports
    shortNames:
    - ivreport
    singular: imagereport
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .summary.exported
      name: Exported
      type: integer
    - jsonPath: .summary.pending
      name: Pending
      type: integer
    - jsonPath: .summary.failed
      name: Failed
      type: integer
    - jsonPath: .summary.notCovered
      name: Uncovered
      type: integer
    - jsonPath: .updatedAt
      name: Updated
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          ImageReport tells the users of a namespace whether its images are backed up. The manager keeps one, named
          imagevault, in each namespace that has images. "imagevault status" reads it for those who may not read the cluster.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          images:
            description: |-
              The images of the namespace's pods and workloads, and those that count against its limit. At most 500 are
              listed, and those without a backup come first.
            items:
              description: ImageState is what the users of a namespace may know about
                one of its images.
              properties:
                image:
                  description: The image's reference.
                  type: string
                message:
                  description: Why the image is in this state, or what else there
                    is to know about it.
                  type: string
                state:
                  description: |-
                    Exported: every store that a policy names for the image has it. NotCovered: no policy asks for a backup.
                    Pending: its export is under way or still to come. Failed: it could not be exported.
                  enum:
                  - Exported
                  - NotCovered
                  - Pending
                  - Failed
                  type: string
                unused:
                  description: |-
                    True in an ImageReport if no pod or workload has the image, which a denied pod or an ImageRequest asked for.
                    It is listed because it counts against the namespace's limit.
                  type: boolean
              required:
              - image
              - state
              type: object
            type: array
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
          summary:
            description: How many images are in each state.
            properties:
              exported:
                description: The images that are backed up.
                format: int32
                type: integer
              failed:
                description: The images that could not be exported.
                format: int32
                type: integer
              notCovered:
                description: The images for which no policy asks for a backup.
                format: int32
                type: integer
              pending:
                description: The images whose export is under way or still to come.
                format: int32
                type: integer
              unused:
                description: The images that were asked for but never exported, and
                  that nothing uses. The other counts leave them out.
                format: int32
                type: integer
            required:
            - exported
            - failed
            - notCovered
            - pending
            - unused
            type: object
          updatedAt:
            description: When the manager last wrote the report. While it runs, it
              does so at least every 35 minutes.
            format: date-time
            type: string
        required:
        - summary
        - updatedAt
        type: object
    served: true
    storage: true
    subresources: {}
