//go:build e2e

// Package e2e installs the shipped chart and image on a real cluster. Only the clouds' identity services are stand-ins.
package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

// user is someone who deploys into a namespace of their own.
type user struct {
	client.WithWatch
	t         *testing.T
	namespace string
}

func newUser(t *testing.T) *user {
	return &user{cluster.Client(t), t, cluster.NewNamespace(t)}
}

// step runs a subtest as the same user, and ends the test if that fails.
func (u *user) step(name string, run func(u *user)) {
	u.t.Helper()
	require.True(u.t, u.t.Run(name, func(t *testing.T) { run(&user{u.WithWatch, t, u.namespace}) }))
}

// image names an image that no other test uses.
func (u *user) image(name string) string {
	return fmt.Sprintf("%s/%s/%s:v1", cluster.Registry, u.namespace, name)
}

// pushRunnable returns the reference and the digest of a new image.
func (u *user) pushRunnable(name string) (image, digest string) {
	return u.image(name), lab.PushRunnable(u.t, u.image(name))
}

func (u *user) newPod(images ...string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: u.namespace, Name: "pod-" + rand.String(6)},
		Spec:       corev1.PodSpec{TerminationGracePeriodSeconds: new(int64(1))},
	}
	for i, image := range images {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: fmt.Sprint("c", i), Image: image})
	}
	return pod
}

// newIdlePod is never scheduled, so it costs the node nothing.
func (u *user) newIdlePod(images ...string) *corev1.Pod {
	pod := u.newPod(images...)
	pod.Spec.SchedulerName = "nobody"
	return pod
}

func (u *user) add(object client.Object) {
	u.t.Helper()
	require.NoError(u.t, u.Create(u.t.Context(), object))
}

func (u *user) deploy(pod *corev1.Pod) *appsv1.Deployment {
	u.t.Helper()
	labels := map[string]string{"app": pod.Name}
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: u.namespace, Name: pod.Name}, Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod.Spec},
	}}
	u.add(deployment)
	u.t.Cleanup(func() {
		cluster.Kubectl(u.t, "delete", "deployments,replicasets", "--all", "-n", u.namespace, "--wait=false")
	})
	return deployment
}

func (u *user) awaitAvailable(deployment *appsv1.Deployment) {
	u.t.Helper()
	kubetest.Await(u.t, u, deployment, func(d *appsv1.Deployment) bool { return d.Status.AvailableReplicas == *d.Spec.Replicas })
}

func (u *user) awaitRunning(pod *corev1.Pod) *corev1.Pod {
	u.t.Helper()
	return kubetest.Await(u.t, u, pod, func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
}

func (u *user) record(image string) *v1alpha1.ClusterImage {
	ref, err := imageref.Parse(image)
	require.NoError(u.t, err)
	return &v1alpha1.ClusterImage{ObjectMeta: metav1.ObjectMeta{Name: kube.ImageName("default", ref)}}
}

func (u *user) awaitPhase(image string, phase v1alpha1.Phase) *v1alpha1.ClusterImage {
	u.t.Helper()
	return kubetest.Await(u.t, u, u.record(image), func(record *v1alpha1.ClusterImage) bool { return record.Status.Phase == phase })
}

func (u *user) awaitExported(image string) *v1alpha1.ClusterImage {
	u.t.Helper()
	return u.awaitPhase(image, v1alpha1.PhaseExported)
}

// backUp has a new image captured and exported.
func (u *user) backUp(name string) (image, digest string) {
	u.t.Helper()
	image, digest = u.pushRunnable(name)
	u.add(u.newIdlePod(image))
	u.awaitExported(image)
	return image, digest
}

var defaultStore = &v1alpha1.ImageStore{ObjectMeta: metav1.ObjectMeta{Name: "default"}}

func (u *user) editStore(change func(*v1alpha1.ImageStore)) {
	u.t.Helper()
	kubetest.Edit(u.t, u, defaultStore, change)
}

func (u *user) awaitStore(holds func(ready metav1.Condition) bool) *v1alpha1.ImageStore {
	u.t.Helper()
	return kubetest.Await(u.t, u, defaultStore, func(store *v1alpha1.ImageStore) bool {
		ready := kube.Ready(store.Status.Conditions)
		return ready.ObservedGeneration == store.Generation && holds(ready)
	})
}

func (u *user) awaitStoreReady() *v1alpha1.ImageStore {
	u.t.Helper()
	return u.awaitStore(func(ready metav1.Condition) bool { return ready.Status == metav1.ConditionTrue })
}

func (u *user) awaitStoreFault(words string) {
	u.t.Helper()
	u.awaitStore(func(ready metav1.Condition) bool {
		return ready.Status == metav1.ConditionFalse && strings.Contains(ready.Message, words)
	})
}

func managerPods(t *testing.T) []string {
	return strings.Fields(cluster.Kubectl(t, "get", "pods", "-n", cluster.Namespace, "-l", "app.kubernetes.io/component=manager", "-o", "name"))
}

// leader returns the manager's pod that holds the lease, or nil.
func (u *user) leader() *corev1.Pod {
	holder := cluster.Kubectl(u.t, "get", "lease/imagevault", "-n", cluster.Namespace, "-o", "jsonpath={.spec.holderIdentity}")
	name, _, _ := strings.Cut(holder, "_")
	pod := &corev1.Pod{}
	if u.Get(u.t.Context(), client.ObjectKey{Namespace: cluster.Namespace, Name: name}, pod) != nil {
		return nil
	}
	return pod
}

// useMinIO gives the programs that a test runs the endpoint and the keys of the cluster's object store.
func useMinIO(t *testing.T) {
	t.Setenv("AWS_ENDPOINT_URL", cluster.S3Endpoint)
	t.Setenv("AWS_ACCESS_KEY_ID", cluster.Login)
	t.Setenv("AWS_SECRET_ACCESS_KEY", cluster.Password)
}

// requireServed pulls images from a stock registry on the store, and compares their digests.
func requireServed(t *testing.T, stock *lab.Registry, digests map[string]string) {
	t.Helper()
	for image, digest := range digests {
		require.Equal(t, digest, lab.Pull(t, stock.Host+"/"+image), image)
	}
}
