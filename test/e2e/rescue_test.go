//go:build e2e

package e2e

import (
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/test/cluster"
)

const rescueHost = "127.0.0.1:30777"

// TestRescue has steps that build on each other.
func TestRescue(t *testing.T) {
	s, bucket := newShop(t), cluster.NewBucket(t)
	values := []string{"store.s3.bucket=" + bucket, "replicas=1"}
	s.apply()
	cluster.Install(t, append(values, "policy.rescue=Public")...)
	for _, a := range s.apps() {
		s.awaitAvailable(s.deployment(a))
		s.awaitExported(a.image)
	}
	awaitRescueReady(t)
	cluster.Crane(t, "delete", s.web.repository()+"@"+s.web.digest)
	cluster.RemoveFromNode(t, s.web.digest)
	cluster.RemoveFromNode(t, s.billing.digest)

	t.Run("what has no pod is saved too", func(t *testing.T) { testWithoutPods(s.in(t)) })
	t.Run("a Deployment scales up though its image is gone", func(t *testing.T) { testScaleUp(s.in(t)) })
	t.Run("naming another's private image gets no rescue and no byte", func(t *testing.T) { testNoDoor(s.in(t)) })
	t.Run("other stores rescue through new keys and beside a broken one", testOtherStores)
	t.Run("the same manifests come up from the bucket alone", func(t *testing.T) { testDrill(s.in(t), bucket, values) })
}

func awaitRescueReady(t *testing.T) {
	t.Helper()
	cluster.Kubectl(t, "wait", "--for=condition=RescueReady", "imagepolicy/default", "--timeout=2m")
}

func testScaleUp(s shop) {
	t, web := s.t, s.deployment(s.web)
	first := s.podsOf(s.web)[0]

	began := time.Now()
	kubetest.Edit(t, s, web, func(web *appsv1.Deployment) { web.Spec.Replicas = new(int32(2)) })
	s.awaitAvailable(web)
	took := time.Since(began)
	t.Logf("the new pod was available after %s", took)
	require.Less(t, took, 30*time.Second)

	pods := s.podsOf(s.web)
	require.Len(t, pods, 2)
	old := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.UID == first.UID })
	s.requireRescued(&pods[1-old], s.web)
	require.Equal(t, first.ResourceVersion, pods[old].ResourceVersion, "the running pod is untouched")
	require.NoError(t, s.Get(t.Context(), client.ObjectKeyFromObject(web), web))
	require.Equal(t, s.web.image, web.Spec.Template.Spec.Containers[0].Image)

	status := cluster.Run(t, program, "status", "-n", s.namespace) // it fails unless coverage is complete
	require.Regexp(t, s.namespace+" +Deployment/"+web.Name+" +1 +"+s.web.image, status)
	require.NotContains(t, status, "No manager")
	described := cluster.Run(t, program, "describe", s.web.image)
	require.Regexp(t, "digest: +"+s.web.digest, described)
	require.Regexp(t, s.namespace+" +Deployment/"+web.Name+" +[12] ", described)
	require.Contains(t, cluster.Run(t, program, "status", "-n", s.namespace, "-o", "html"), "Deployment/"+web.Name+" in "+s.namespace+" could not pull")
	s.requireNoRecordOfRescues()
}

// requireRescued checks that a pod's first container runs the original bytes, from the store.
func (s shop) requireRescued(pod *corev1.Pod, a app) {
	s.t.Helper()
	container := pod.Spec.Containers[0]
	require.Regexp(s.t, "^"+rescueHost+"/rescue/.*@"+a.digest+"$", container.Image)
	require.Regexp(s.t, "@"+a.digest+"$", pod.Status.ContainerStatuses[0].ImageID)
	require.Equal(s.t, a.image, pod.Annotations["original.imagevault.dev/"+container.Name])
	s.awaitEvent("Rescued", a.image)
}

func (s shop) requireNoRecordOfRescues() {
	s.t.Helper()
	// Pods are recorded in order, so the rescued ones have been seen once this one has.
	last := s.image("last")
	_ = s.Create(s.t.Context(), s.newIdlePod(last)) // Enforce denies it, and records it all the same
	kubetest.Await(s.t, s, s.record(last), func(*v1alpha1.ClusterImage) bool { return true })
	require.NotContains(s.t, cluster.Kubectl(s.t, "get", "clusterimages", "-o", "jsonpath={.items[*].spec.image}"), rescueHost)
}

func testNoDoor(s shop) {
	t, stranger := s.t, newUser(s.t)
	pod := stranger.newPod(s.web.image, s.billing.image)
	stranger.add(pod)
	require.Contains(t, stranger.awaitEvent("NotRescued", s.billing.image), "may need credentials")
	pod = kubetest.Await(t, stranger, pod, func(pod *corev1.Pod) bool {
		return len(pod.Status.ContainerStatuses) > 0 && pod.Status.ContainerStatuses[0].State.Running != nil
	})
	require.Equal(t, s.billing.image, pod.Spec.Containers[1].Image)
	require.NotNil(t, pod.Status.ContainerStatuses[1].State.Waiting)
	require.Empty(t, cluster.NodeImages(t, s.billing.digest))

	// The public image's rescue gave the stranger a ticket, which opens that image and nothing else.
	signed, _, _ := strings.Cut(strings.TrimPrefix(pod.Spec.Containers[0].Image, rescueHost+"/"), s.web.repository())
	ticket, hex := signed+s.web.repository(), strings.NewReplacer(":", "-").Replace
	for _, path := range s.web.paths() {
		require.Equal(t, http.StatusOK, fetch(t, ticket+path), path)
		require.Contains(t, refusals, fetch(t, s.web.repository()+path), "without a ticket: %s", path)
	}
	for _, name := range []string{
		s.billing.repository(),
		ticket,
		signed + s.billing.repository(),
		strings.Replace(signed, hex(s.web.digest), hex(s.billing.digest), 1) + s.billing.repository(),
	} {
		for _, path := range append(s.billing.paths(), "/blobs/"+s.billing.digest) { // a manifest is stored as a blob
			require.Contains(t, refusals, fetch(t, name+path), name+path)
		}
	}
	for _, path := range []string{"_catalog", s.billing.repository() + "/tags/list", s.billing.repository() + "/manifests/v1"} {
		require.Contains(t, refusals, fetch(t, path), path)
	}
}

var refusals = []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}

// fetch returns the status of an anonymous request to the endpoint that nodes pull from.
func fetch(t *testing.T, path string) int {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+rescueHost+"/v2/"+path, nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	require.NoError(t, err)
	return response.StatusCode
}
