//go:build e2e

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
	"github.com/imagevault/imagevault/test/lab"
)

// testDrill follows "Starting a cluster with no registry" in docs/recovery.md.
func testDrill(s shop, bucket string, values []string) {
	t := s.t
	system := []string{cluster.Image, cluster.PauseImage}
	var digests []string
	for _, image := range system {
		digests = append(digests, s.awaitExported(image).Status.Digest)
	}
	cluster.Replace(t)
	cluster.Stop(t, "registry") // two sources no longer answer, and the private one has lost everything
	cluster.Stop(t, "system")
	require.Empty(t, cluster.Kubectl(t, "get", "customresourcedefinitions,deployments", "-A", "-o", "name"))
	for _, a := range s.allApps() {
		require.Empty(t, cluster.NodeImages(t, a.digest))
	}
	require.Empty(t, cluster.Run(t, "ctr", "-n", "k8s.io", "images", "list", "--quiet"), "the node has not even a pause image")

	useMinIO(t)
	t.Setenv("IMAGEVAULT_STORE", "s3://"+bucket)
	archive := filepath.Join(t.TempDir(), "bootstrap.tar")
	cluster.Run(t, program, append([]string{"restore", "--archive", archive}, system...)...)
	cluster.Run(t, "ctr", "-n", "k8s.io", "images", "import", archive)
	for _, digest := range digests {
		t.Cleanup(func() { cluster.RemoveFromNode(t, digest) }) // so that later tests have a node that pulled them
	}

	cluster.Install(t, append(values, "policy.mode=Enforce", "policy.rescue=All")...)
	awaitRescueReady(t)
	cluster.Kubectl(t, "create", "namespace", s.namespace)
	s.awaitDeniedBy("default")

	s.apply()
	for _, a := range s.allApps() {
		require.Equal(t, a.digest, s.awaitExported(a.image).Status.Digest)
	}
	cluster.Kubectl(t, "scale", "deployment/"+s.standby.name, "--replicas=1", "-n", s.namespace)
	cluster.Kubectl(t, "create", "job", "now", "--from=cronjob/"+s.report.name, "-n", s.namespace)
	cluster.Kubectl(t, "create", "deployment", s.database.name, "--image", s.database.image, "-n", s.namespace) // as its operator would
	for _, a := range s.allApps() {
		kubetest.Eventually(t, a.name+" runs", func() bool {
			pods := s.podsOf(a)
			return len(pods) > 0 && pods[0].Status.Phase == corev1.PodRunning
		})
		s.requireRescued(&s.podsOf(a)[0], a)
	}
	for i, image := range system {
		require.Equal(t, digests[i], s.awaitExported(image).Status.Digest)
	}
	cluster.Run(t, program, "status") // it fails unless coverage is complete
	s.requireNoRecordOfRescues()
}

// testWithoutPods must run straight after the install, to show that the install alone backs these images up.
func testWithoutPods(s shop) {
	for _, a := range s.idleApps() {
		require.Equal(s.t, a.digest, s.awaitExported(a.image).Status.Digest)
		require.Empty(s.t, s.podsOf(a))
	}
	require.Equal(s.t, cluster.Crane(s.t, "digest", cluster.PauseImage), s.awaitExported(cluster.PauseImage).Status.Digest)
	require.Contains(s.t, cluster.Run(s.t, program, "status", "-n", s.namespace), "Images without a pod that are backed up: 3 of 3.")
}

// shop is an application with public images and private ones.
type shop struct {
	*user
	// web and billing run.
	web, billing app
	// These have no pod: a Deployment at zero, a CronJob that never runs, and an object of a custom kind.
	standby, report, database app
}

// app is a workload and its image, which alone has the layer.
type app struct{ name, image, digest, layer string }

func newShop(t *testing.T) shop {
	u := newUser(t)
	t.Cleanup(func() {
		cluster.Kubectl(t, "delete", "deployments,replicasets,cronjobs,jobs", "--all", "-n", u.namespace, "--wait=false")
	})
	return shop{
		user: u, web: u.pushApp(cluster.Registry, "web"), billing: u.pushApp(cluster.PrivateRegistry, "billing", privateCredentials),
		standby: u.pushApp(cluster.Registry, "standby"), report: u.pushApp(cluster.PrivateRegistry, "report", privateCredentials),
		database: u.pushApp(cluster.PrivateRegistry, "database", privateCredentials),
	}
}

func (u *user) pushApp(registry, name string, options ...remote.Option) app {
	image, content := fmt.Sprintf("%s/%s/%s:v1", registry, u.namespace, name), lab.RunnableImage(u.t)
	manifest, err := content.Manifest()
	require.NoError(u.t, err)
	return app{name, image, lab.Push(u.t, image, content, options...), manifest.Layers[1].Digest.String()}
}

func (a app) repository() string { return strings.TrimSuffix(a.image, ":v1") }

// paths are those of the image's own bytes, below a repository.
func (a app) paths() []string { return []string{"/manifests/" + a.digest, "/blobs/" + a.layer} }

func (s shop) in(t *testing.T) shop {
	s.user = &user{s.WithWatch, t, s.namespace}
	return s
}

func (s shop) apps() []app { return []app{s.web, s.billing} }

func (s shop) idleApps() []app { return []app{s.standby, s.report, s.database} }

func (s shop) allApps() []app { return append(s.apps(), s.idleApps()...) }

// apply creates the same objects each time.
func (s shop) apply() {
	s.t.Helper()
	secret := s.addPullSecret("login", cluster.Password)
	for _, a := range s.apps() {
		cluster.Apply(s.t, fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      imagePullSecrets: [{name: %[3]s}]
      containers: [{name: %[1]s, image: %[2]q}]
`, a.name, a.image, secret.Name), "-n", s.namespace)
	}
	s.add(&corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "reports"}, ImagePullSecrets: []corev1.LocalObjectReference{secret}})
	s.add(kubetest.CronJob(s.t, s.namespace, s.report.name, s.report.image, "serviceAccountName: reports"))
	s.add(kubetest.Controller(s.t, s.namespace, "Deployment", s.standby.name, s.standby.image, "replicas: 0"))
	kubetest.AddCRD(s.t, s, "clusters.postgresql.cnpg.io", "v1", "Cluster", "Namespaced")
	s.add(kubetest.Object(s.t, s.namespace, fmt.Sprintf(
		"{apiVersion: postgresql.cnpg.io/v1, kind: Cluster, metadata: {name: %s}, spec: {imageName: %q, imagePullSecrets: [{name: %s}]}}",
		s.database.name, s.database.image, secret.Name)))
}

func (s shop) deployment(a app) *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: a.name}}
}

func (s shop) podsOf(a app) []corev1.Pod {
	var list corev1.PodList
	require.NoError(s.t, s.List(s.t.Context(), &list, client.InNamespace(s.namespace), client.MatchingLabels{"app": a.name}))
	return list.Items
}
