package jobs

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/work"
)

const (
	// ServeService is the chart's Service at the rescue address. It selects the `serve` pods of all stores.
	ServeService = kube.Name + "-serve"
	// ServePort is the port of those pods, and of their Services.
	ServePort = 5000
	// LabelServe is on all that serves one store, and has its ServeName.
	LabelServe = "imagevault.dev/serve"

	servePortName = "registry"
	serveKeysDir  = "/etc/imagevault-serve"
)

// ServeName names the Deployment and the Service of one store. A store's own name may not fit a Service.
func ServeName(store string) string { return ServeService + "-" + kube.Hash(store) }

// ServeAddress is the host and port at which other pods reach the `serve` of a store.
func ServeAddress(namespace, store string) string {
	return fmt.Sprintf("%s.%s.svc:%d", ServeName(store), namespace, ServePort)
}

// ServeSettings are the chart's values for `serve`.
type ServeSettings struct {
	Replicas       int32                       `json:"replicas"`
	Resources      corev1.ResourceRequirements `json:"resources"`
	HtpasswdSecret string                      `json:"htpasswdSecret"`
}

// Server is the objects that serve one store. They have no owners yet.
type Server struct {
	Deployment *appsv1.Deployment
	Service    *corev1.Service
	// Order is named after the store's fingerprint, so new settings roll the pods, and no pod reads stale ones.
	Order *corev1.Secret
}

// Matches reports whether a Deployment was made from the same settings.
func (s Server) Matches(existing *appsv1.Deployment) bool {
	return existing.Annotations[annotationSettings] == s.Deployment.Annotations[annotationSettings]
}

// NewServer returns a `serve` that reaches the store as its Jobs do, with their placement and identity.
func (in Installation) NewServer(store *v1alpha1.ImageStore, access Access, settings ServeSettings) (Server, error) {
	order, err := work.Order{Store: access.location, TrustedCA: in.TrustedCA}.Encode()
	if err != nil {
		return Server{}, err
	}
	name := ServeName(store.Name)
	labels := map[string]string{"app.kubernetes.io/name": kube.Name, "app.kubernetes.io/component": "serve", LabelServe: name}
	named := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: in.Namespace, Name: name, Labels: merged(labels), Annotations: map[string]string{AnnotationStore: store.Name}}
	}
	secret := &corev1.Secret{ObjectMeta: named(name + "-" + access.Fingerprint), Immutable: new(true), Data: map[string][]byte{work.OrderFile: order}}

	pod := in.newJob(store, access, Request{Name: secret.Name}).Spec.Template
	pod.Labels = merged(pod.Labels, labels)
	delete(pod.Labels, LabelKind)
	pod.Annotations[annotationSettings] = access.Fingerprint
	in.runServe(&pod.Spec, store.Name, settings)
	deployment := &appsv1.Deployment{ObjectMeta: named(name), Spec: appsv1.DeploymentSpec{
		Replicas: &settings.Replicas, Selector: &metav1.LabelSelector{MatchLabels: merged(labels)}, Template: pod,
		RevisionHistoryLimit: new(int32(0)), // the order of an earlier revision is deleted
		// The old pods stay until the new ones can read the store.
		Strategy: appsv1.DeploymentStrategy{RollingUpdate: &appsv1.RollingUpdateDeployment{
			MaxUnavailable: new(intstr.FromInt32(0)), MaxSurge: new(intstr.FromString("100%")),
		}},
	}}
	spec, _ := json.Marshal(deployment.Spec) // plain data always encodes
	deployment.Annotations[annotationSettings] = kube.Hash(string(spec))

	service := &corev1.Service{ObjectMeta: named(name), Spec: corev1.ServiceSpec{
		Selector: merged(labels), Ports: []corev1.ServicePort{{Name: servePortName, Port: ServePort}},
	}}
	return Server{Deployment: deployment, Service: service, Order: secret}, nil
}

// runServe turns the pod of a Job into one of `serve`.
func (in Installation) runServe(pod *corev1.PodSpec, store string, settings ServeSettings) {
	pod.RestartPolicy = corev1.RestartPolicyAlways
	// By default Kubernetes waits five minutes for a node that has died, and no pod could be rescued meanwhile.
	pod.Tolerations = slices.Clone(pod.Tolerations)
	for _, taint := range []string{corev1.TaintNodeUnreachable, corev1.TaintNodeNotReady} {
		if !slices.ContainsFunc(pod.Tolerations, func(t corev1.Toleration) bool { return t.Key == taint || t.Key == "" }) {
			pod.Tolerations = append(pod.Tolerations, corev1.Toleration{
				Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(10)),
			})
		}
	}
	container := &pod.Containers[0]
	container.Args = []string{"serve-order", "--store-name=" + store, "--namespace=" + in.Namespace}
	keys := &corev1.ProjectedVolumeSource{}
	addFile := func(flag, secret, key string) {
		container.Args = append(container.Args, "--"+flag+"="+path.Join(serveKeysDir, key))
		keys.Sources = append(keys.Sources, corev1.VolumeProjection{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: secret}, Items: []corev1.KeyToPath{{Key: key, Path: key}},
		}})
	}
	addFile("rescue-key", kube.RescueKeySecret, kube.RescueKeyField)
	if settings.HtpasswdSecret != "" {
		addFile("htpasswd", settings.HtpasswdSecret, "htpasswd")
	}
	mount(pod, "keys", serveKeysDir, corev1.VolumeSource{Projected: keys})
	for i := range container.VolumeMounts {
		container.VolumeMounts[i].ReadOnly = true
	}
	container.Resources = settings.Resources
	container.Ports = []corev1.ContainerPort{{Name: servePortName, ContainerPort: ServePort}}
	get := func(path string) corev1.ProbeHandler {
		return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromString(servePortName)}}
	}
	container.ReadinessProbe = &corev1.Probe{ProbeHandler: get("/readyz"), PeriodSeconds: 1, TimeoutSeconds: 3}
	container.LivenessProbe = &corev1.Probe{ProbeHandler: get("/healthz"), PeriodSeconds: 10, TimeoutSeconds: 5}
}
