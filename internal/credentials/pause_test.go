package credentials

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
	"github.com/imagevault/imagevault/internal/work"
)

// tenants has one pull secret in each namespace, and counts the reads.
type tenants struct {
	client.Reader
	// passwords are for hub.test, by namespace. Without one, the Secret is for another registry.
	passwords map[string]string
	version   int
	reads     int
}

func (s *tenants) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	s.reads++
	host := "hub.test"
	if s.passwords[key.Namespace] == "" {
		host = "other.test"
	}
	*object.(*corev1.Secret) = corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{ResourceVersion: fmt.Sprint(s.version)}, Type: corev1.SecretTypeDockerConfigJson,
		Data: map[string][]byte{corev1.DockerConfigJsonKey: fmt.Appendf(nil, `{"auths": {%q: {"username": "u", "password": %q}}}`, host, s.passwords[key.Namespace])},
	}
	return nil
}

func secretsIn(namespaces ...string) (secrets []v1alpha1.SecretReference) {
	for _, namespace := range namespaces {
		secrets = append(secrets, v1alpha1.SecretReference{Namespace: namespace, Name: "pull"})
	}
	return secrets
}

func TestPauseAppliesToTheCredentialsThatMetTheLimit(t *testing.T) {
	clock := clocktesting.NewFakeClock(time.Now())
	secrets := &tenants{passwords: map[string]string{"limited": "one", "copy": "one", "own": "two"}}
	reader, store := NewReader(secrets, "system", clock), &v1alpha1.ImageStore{}
	pause := func(login string) {
		store.Status.PausedRegistries = []v1alpha1.PausedRegistry{{Host: "hub.test", Login: login, Until: metav1.NewTime(clock.Now().Add(time.Hour))}}
	}
	paused := func(host string, namespaces ...string) bool {
		image := &v1alpha1.ClusterImage{Spec: v1alpha1.ClusterImageSpec{Image: host + "/app:1"}}
		image.Status.ImagePullSecrets = secretsIn(namespaces...)
		until, err := reader.PausedUntil(t.Context(), image, store)
		require.NoError(t, err)
		return !until.IsZero()
	}
	loginID := func() string {
		id, err := reader.LoginID(t.Context(), store.Name, imageref.Ref{Host: "hub.test", Path: "first"}, secretsIn("limited"))
		require.NoError(t, err)
		return id
	}

	pause("")
	assert.True(t, paused("hub.test", "own"), "a pause without a login is for the whole host")
	pause(work.Anonymous)
	assert.False(t, paused("other.test", "own"))
	assert.Zero(t, secrets.reads)
	assert.True(t, paused("hub.test"))
	assert.True(t, paused("hub.test", "unrelated"))
	assert.False(t, paused("hub.test", "own"))

	id := loginID()
	pause(id)
	assert.True(t, paused("hub.test", "copy", "unrelated"))
	assert.False(t, paused("hub.test"))
	assert.False(t, paused("hub.test", "own"))
	assert.False(t, paused("hub.test", "limited", "own"), "it has another login to try")

	reader = NewReader(secrets, "system", clock)
	secrets.reads = 0
	for range 100 {
		assert.True(t, paused("hub.test", "limited"), "after a restart")
		clock.Step(time.Second)
	}
	assert.Equal(t, 1, secrets.reads)

	secrets.passwords["limited"] = "three"
	clock.Step(PauseRecheck)
	assert.Equal(t, id, loginID(), "the ID owes nothing to the password")
	secrets.version++
	clock.Step(PauseRecheck)
	assert.False(t, paused("hub.test", "limited"), "the Secret has other credentials now")
}
