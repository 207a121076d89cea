//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/jobs"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/ticket"
	"github.com/imagevault/imagevault/test/cluster"
)

// tenant has a store of its own, which is named after its namespace. Its images are private, so that the default
// policy does not rescue them.
type tenant struct {
	*user
	apps []app
}

func newTenant(t *testing.T, location string, images ...string) tenant {
	n := tenant{user: newUser(t)}
	cluster.Apply(t, fmt.Sprintf("{apiVersion: imagevault.dev/v1alpha1, kind: ImageStore, metadata: {name: %s}, spec: {%s}}", n.namespace, location))
	n.addPolicy(v1alpha1.ImagePolicySpec{Store: n.namespace, Mode: v1alpha1.ModeCapture, Rescue: v1alpha1.RescueAll})
	login := n.addPullSecret("login", cluster.Password)
	for _, name := range images {
		image, d := n.pushPrivate(name)
		n.apps = append(n.apps, app{name: name, image: image, digest: d})
		pod := n.newIdlePod(image)
		pod.Spec.ImagePullSecrets = []corev1.LocalObjectReference{login}
		n.add(pod)
	}
	return n
}

// requireRescueAtOnce starts a pod that has no pull secret, and allows no rescue to fail.
func (n tenant) requireRescueAtOnce(a app) {
	n.t.Helper()
	ref, err := imageref.Parse(a.image)
	require.NoError(n.t, err)
	record := &v1alpha1.ClusterImage{ObjectMeta: metav1.ObjectMeta{Name: kube.ImageName(n.namespace, ref)}}
	kubetest.Await(n.t, n, record, func(record *v1alpha1.ClusterImage) bool { return record.Status.Phase == v1alpha1.PhaseExported })
	pod, began := n.newPod(a.image), time.Now()
	n.add(pod)
	pod = n.awaitRunning(pod)
	n.t.Logf("%s ran after %s", a.name, time.Since(began))
	shop{user: n.user}.requireRescued(pod, a)
	require.Contains(n.t, pod.Spec.Containers[0].Image, "-"+n.namespace+"/sha256-")
	require.Empty(n.t, cluster.Kubectl(n.t, "get", "events", "-n", n.namespace, "--field-selector", "reason=RescueFailed", "-o", "name"))
}

// awaitServe waits until all of a store's `serve` pods are ready, and from a generation of their Deployment or a later one.
func (u *user) awaitServe(store string, generation int64) *appsv1.Deployment {
	u.t.Helper()
	deployment := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: jobs.ServeName(store)}}
	return kubetest.Await(u.t, u, deployment, func(d *appsv1.Deployment) bool {
		return d.Status.ObservedGeneration >= generation && d.Status.Replicas == 1 && d.Status.UpdatedReplicas == 1 && d.Status.AvailableReplicas == 1
	})
}

// issueKeys puts the keys of a new MinIO user into the Secret "rotating", and returns a function that revokes them.
func issueKeys(t *testing.T, name string) (revoke func()) {
	cluster.MC(t, "admin", "user", "add", "s3", name, name+"-password")
	cluster.MC(t, "admin", "policy", "attach", "s3", "readwrite", "--user", name)
	cluster.Apply(t, fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: rotating}, stringData: {AWS_ACCESS_KEY_ID: %[1]s, AWS_SECRET_ACCESS_KEY: %[1]s-password}}", name),
		"-n", cluster.Namespace)
	return func() { cluster.MC(t, "admin", "user", "remove", "s3", name) }
}

func testOtherStores(t *testing.T) {
	bucket := cluster.NewBucket(t)
	revokeOld := issueKeys(t, bucket+"-old")
	cluster.NewVolume(t)
	cluster.Apply(t, "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: other}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}",
		"-n", cluster.Namespace)
	onVolume := newTenant(t, "volume: {claimName: other}, job: {securityContext: {}}", "volume")
	onBucket := newTenant(t, fmt.Sprintf("s3: {bucket: %s, endpoint: %q, secretName: rotating}", bucket, cluster.S3Endpoint), "before", "rotated")
	before := onBucket.awaitServe(onBucket.namespace, 1)
	onBucket.requireRescueAtOnce(onBucket.apps[0])

	revokeNew := issueKeys(t, bucket+"-new")
	onBucket.awaitServe(onBucket.namespace, before.Generation+1)
	revokeOld()
	onBucket.requireRescueAtOnce(onBucket.apps[1])

	revokeNew()
	onVolume.awaitServe(onVolume.namespace, 1)
	onVolume.requireRescueAtOnce(onVolume.apps[0])
	kubetest.Await(t, onBucket, before, func(d *appsv1.Deployment) bool { return d.Status.ReadyReplicas == 0 })
}

// keepPulling asks the rescue address for the canary until the returned function is called, which fails the test if
// that was out of reach for longer than a node takes to notice a change of pods.
func (u *user) keepPulling() (stop func()) {
	t := u.t
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: kube.RescueKeySecret}}
	require.NoError(t, u.Get(t.Context(), client.ObjectKeyFromObject(secret), secret))
	signed := ticket.Key(secret.Data[kube.RescueKeyField]).Sign(ticket.Ticket{Repository: ticket.Canary, Digest: digest.FromString(""), Expires: time.Now().Add(time.Hour)})
	node := &http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	pulls := func() bool {
		response, err := node.Get("http://" + rescueHost + "/v2/" + signed + "/manifests/latest")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	}
	kubetest.Eventually(t, "serve answers", pulls)
	ctx, cancel := context.WithCancel(t.Context())
	longest := make(chan time.Duration, 1)
	go func() {
		gap, last := time.Duration(0), time.Now()
		wait.UntilWithContext(ctx, func(context.Context) {
			if gap = max(gap, time.Since(last)); pulls() {
				last = time.Now()
			}
		}, 100*time.Millisecond)
		longest <- gap
	}()
	return func() {
		cancel()
		gap := <-longest
		t.Logf("the longest time between two pulls was %s", gap)
		require.Less(t, gap, 5*time.Second)
		kubetest.Eventually(t, "serve answers", pulls)
	}
}

// awaitServeReplaced comes after an upgrade from a release whose chart ran `serve` itself.
func (u *user) awaitServeReplaced() {
	u.awaitServe(ticket.DefaultStore, 1)
	old := &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: cluster.Namespace, Name: jobs.ServeService}}
	kubetest.Await(u.t, u, old, func(d *appsv1.Deployment) bool { return *d.Spec.Replicas == 0 && d.Status.Replicas == 0 })
}

// requireServeGoesWithTheRelease uninstalls the chart, and waits until every object of `serve` is deleted.
func requireServeGoesWithTheRelease(t *testing.T) {
	objects := func() string {
		return cluster.Kubectl(t, "get", "deployments,replicasets,services,secrets", "-n", cluster.Namespace, "-l", jobs.LabelServe, "-o", "name")
	}
	require.NotEmpty(t, objects())
	cluster.Helm(t, "uninstall", cluster.Release, "-n", cluster.Namespace, "--no-hooks")
	kubetest.EventuallySlowly(t, "nothing of serve is left", func() bool { return objects() == "" })
}
