package exporter

import (
	"fmt"
	"log"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imagestate"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/kubetest"
	"github.com/imagevault/imagevault/internal/work"
	"github.com/imagevault/imagevault/test/wire"
)

func (f *fixture) addPullSecret(name, host, user string) {
	f.Add(f.t, &corev1.Secret{
		ObjectMeta: f.named(name), Type: corev1.SecretTypeDockerConfigJson,
		StringData: map[string]string{corev1.DockerConfigJsonKey: fmt.Sprintf(`{"auths": {%q: {"username": %q, "password": "p"}}}`, host, user)},
	})
}

func TestJobGetsTheStoresSettingsAndOnlyMatchingLogins(t *testing.T) {
	f := newReadyFixture(t, func(spec *v1alpha1.ImageStoreSpec) {
		spec.Platforms, spec.CloudIdentity = []v1alpha1.Platform{"linux/arm64"}, true
		spec.ImagePullSecrets = []v1alpha1.SecretReference{{Name: "origin"}, {Name: "mirror"}, {Name: "other"}, {Name: "missing"}}
		spec.Registries = []v1alpha1.Registry{{Host: "a.test", Mirrors: []string{"http://mirror.test:5000/cache/"}}}
	})
	f.addPullSecret("origin", "a.test", "for-origin")
	f.addPullSecret("mirror", "mirror.test:5000", "for-mirror")
	f.addPullSecret("other", "b.test", "for-other")
	f.addImage("a.test/app:1")

	order := f.nextJob(wire.Export).order
	require.Equal(t, []string{"linux/arm64"}, order.Platforms)
	require.Equal(t, []work.Credential{{Username: "for-origin", Password: "p"}}, order.Images[0].Credentials)
	require.Equal(t, work.Registries{CloudIdentity: true, Hosts: map[string]work.Registry{
		"a.test":           {Mirrors: []work.Mirror{{Host: "mirror.test:5000", Prefix: "cache", Credentials: []work.Credential{{Username: "for-mirror", Password: "p"}}}}},
		"mirror.test:5000": {PlainHTTP: true},
	}}, order.Registries)
}

func TestRateLimitPausesOneRegistry(t *testing.T) {
	f := newReadyFixture(t, nil)
	f.addImage("limited.test/first:1")
	f.nextJob(wire.Export).answer(wire.Report{
		StoreID: storeID, Pause: &work.Pause{Host: "limited.test", Seconds: 3600},
		Answers: []work.Answer{{Fault: &work.Fault{Reason: "RateLimited", Message: "slow down"}}},
	})
	second := f.addImage("limited.test/second:1")
	f.awaitImage(second, "RegistryPaused")
	f.addExported("other.test/app:1")
	require.Empty(t, f.jobs())

	kubetest.EditStatus(t, f, f.store, func(store *v1alpha1.ImageStore) {
		store.Status.PausedRegistries[0].Until = metav1.Time{Time: time.Now().Add(time.Second)}
	})
	f.awaitImage(second, imagestate.ReasonExporting)
}

func TestRateLimitPausesOneLogin(t *testing.T) {
	f, host := newRegistryFixture(t, func(w http.ResponseWriter, r *http.Request) {
		switch user, _, _ := r.BasicAuth(); user {
		case "":
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
		case "greedy":
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(http.StatusTooManyRequests)
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	})
	f.addPullSecret("greedy", host, "greedy")
	f.addPullSecret("copy", host, "greedy")
	f.addPullSecret("modest", host, "modest")
	addWith := func(name, secret string) *v1alpha1.ClusterImage {
		image := f.addImage(host + name)
		kubetest.EditStatus(t, f, image, func(image *v1alpha1.ClusterImage) {
			image.Status.ImagePullSecrets = []v1alpha1.SecretReference{{Name: secret}}
		})
		return image
	}
	f.stop()
	addWith("/a:1", "greedy")
	addWith("/b:1", "modest")
	f.start()
	shared := f.nextJob(wire.Export)
	require.Len(t, shared.order.Images, 2)
	shared.answer(shared.carryOut(t.Context(), log.New(t.Output(), "", 0)))
	require.Len(t, f.awaitStore("Probed").Status.PausedRegistries, 1)

	f.editStore(func(spec *v1alpha1.ImageStoreSpec) { spec.Suspend = true })
	f.awaitStore("Probed")
	same, other, anonymous := addWith("/c:1", "copy"), addWith("/d:1", "modest"), f.addImage(host+"/e:1")
	f.awaitImage(anonymous, "StoreSuspended")
	f.editStore(func(spec *v1alpha1.ImageStoreSpec) { spec.Suspend = false })
	require.ElementsMatch(t, []string{other.Spec.Image, anonymous.Spec.Image}, f.nextJob(wire.Export).references())
	f.awaitImage(same, "RegistryPaused")
}

func TestStatusSaysWhatAnImageIsStoredWithout(t *testing.T) {
	f := newReadyFixture(t, nil)
	image := f.addImage("registry.test/app:1")
	f.nextJob(wire.Export).answerAll(work.Answer{Digest: someDigest, Missing: &work.Missing{Platforms: []string{"linux/arm64"}, Attestations: 1}})
	status := f.awaitImage(image, imagestate.ReasonExported).Status
	require.Equal(t, &v1alpha1.Missing{Platforms: []string{"linux/arm64"}, Attestations: 1}, status.Missing)
	require.Contains(t, kube.Ready(status.Conditions).Message, "without linux/arm64 and 1 attestation")

	f.requestAgain(image, "now")
	f.nextJob(wire.Export).succeed()
	require.Nil(t, f.awaitImage(image, imagestate.ReasonExported).Status.Missing)
}

func TestFinalFailureRestsUntilSettingsChange(t *testing.T) {
	f := newReadyFixture(t, nil)
	image := f.addImage("localhost:5000/app:dev")
	f.nextJob(wire.Export).answerAll(work.Answer{Fault: &work.Fault{Reason: "NodeLocal", Message: "only on a node", Final: true}})
	require.False(t, imagestate.Queued(f.awaitImage(image, "NodeLocal")))

	f.editStore(func(spec *v1alpha1.ImageStoreSpec) {
		spec.Registries = []v1alpha1.Registry{{Host: "localhost:5000", Mirrors: []string{"https://registry.test"}}}
	})
	f.nextJob(wire.Export).succeed()
	f.awaitImage(image, imagestate.ReasonExported)
}

func TestNewSecretEndsALongBackOff(t *testing.T) {
	f := newReadyFixture(t, func(spec *v1alpha1.ImageStoreSpec) {
		spec.ImagePullSecrets = []v1alpha1.SecretReference{{Name: "late"}}
	})
	image := f.addImage("private.test/app:1")
	first := f.nextJob(wire.Export)
	kubetest.EditStatus(t, f, image, func(image *v1alpha1.ClusterImage) { image.Status.Attempts = 20 })
	first.fail("Unauthorized", "no")
	require.Greater(t, time.Until(f.awaitImage(image, "Unauthorized").Status.NextAttemptAt.Time), 30*time.Minute)

	f.addPullSecret("late", "private.test", "user")
	require.Len(t, f.nextJob(wire.Export).order.Images[0].Credentials, 1)
}

func TestAnotherPlatformIsAddedToExportedImages(t *testing.T) {
	f := newReadyFixture(t, func(spec *v1alpha1.ImageStoreSpec) { spec.Platforms = []v1alpha1.Platform{"linux/amd64"} })
	image := f.addExported("registry.test/app:1")
	f.editStore(func(spec *v1alpha1.ImageStoreSpec) { spec.Platforms = nil })
	again := f.nextJob(wire.Export)
	require.Empty(t, again.order.Platforms)
	require.Equal(t, someDigest, again.order.Images[0].Digest, "the tag does not move")
	again.succeed()
	require.False(t, imagestate.Queued(f.awaitImage(image, imagestate.ReasonExported)))
}
