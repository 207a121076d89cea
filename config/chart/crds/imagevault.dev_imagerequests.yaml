---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.22.0
  name: imagerequests.imagevault.dev
spec:
  group: imagevault.dev
  names:
    kind: ImageRequest
    listKind: ImageRequestList
    plural: imagerequests
    shortNames:
    - ivrequest
    singular: imagerequest
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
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
          ImageRequest has images backed up before any pod uses them, as the ImagePolicies of its namespace would for those
          pods. "imagevault ensure" creates one and waits for it. It is deleted after 30 minutes, which deletes no image.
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
            description: The images to back up. They cannot be changed.
            properties:
              images:
                description: The images, each with what is known of the pod that will
                  use it.
                items:
                  description: RequestedImage is an image of a pod that is yet to
                    be created.
                  properties:
                    image:
                      description: The image's reference, as the pod will have it.
                      maxLength: 1024
                      type: string
                    imagePullSecrets:
                      description: The names of pull secrets in this namespace.
                      items:
                        maxLength: 253
                        type: string
                      maxItems: 16
                      type: array
                    pod:
                      description: The pod's metadata. If absent, every ImagePolicy
                        that selects the namespace is taken to select the pod.
                      properties:
                        labels:
                          additionalProperties:
                            type: string
                          description: The pod's labels, without those that its controller
                            will add.
                          type: object
                      type: object
                    serviceAccountName:
                      description: The service account in this namespace whose pull
                        secrets are tried too. Empty means default.
                      maxLength: 253
                      type: string
                  required:
                  - image
                  type: object
                maxItems: 500
                minItems: 1
                type: array
            required:
            - images
            type: object
            x-kubernetes-validations:
            - message: 'the spec cannot be changed: create another request'
              rule: self == oldSelf
          status:
            default:
              conditions:
              - lastTransitionTime: "1970-01-01T00:00:00Z"
                message: Waiting for the imagevault manager.
                reason: Pending
                status: Unknown
                type: Ready
            description: How far each image has come.
            properties:
              conditions:
                description: Ready is true once every image that a policy covers is
                  exported, and the webhook admits its pods.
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
              images:
                description: The state of each image, in the order of the spec.
                items:
                  description: ImageState is what the users of a namespace may know
                    about one of its images.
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
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
