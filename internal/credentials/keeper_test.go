package credentials

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/imageref"
)

// shortLived are tenants whose Secrets go when their passwords are deleted.
type shortLived struct {
	tenants
	t      *testing.T
	clock  *clocktesting.FakeClock
	reader *Reader
	store  string
}

func newShortLived(t *testing.T, passwords map[string]string) *shortLived {
	s := &shortLived{tenants: tenants{passwords: passwords}, t: t, clock: clocktesting.NewFakeClock(time.Now())}
	s.reader = NewReader(s, "imagevault", s.clock)
	return s
}

func (s *shortLived) Get(ctx context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	if _, exists := s.passwords[key.Namespace]; !exists {
		return apierrors.NewNotFound(corev1.Resource("secrets"), key.Name)
	}
	return s.tenants.Get(ctx, key, object)
}

func (s *shortLived) keep(reference, namespace string, ranAs ...string) error {
	s.reader.Expect(&v1alpha1.ClusterImage{
		ObjectMeta: metav1.ObjectMeta{Name: reference}, Spec: v1alpha1.ClusterImageSpec{Image: reference, Store: s.store},
		Status: v1alpha1.ClusterImageStatus{ImagePullSecrets: secretsIn(namespace), RanAs: ranAs},
	})
	return s.reader.Keep(s.t.Context(), reference)
}

func (s *shortLived) passwordsFor(reference string, namespaces ...string) (passwords []string) {
	ref, err := imageref.Parse(reference)
	require.NoError(s.t, err)
	s.clock.Step(secretLifetime)
	credentials, err := s.reader.For(s.t.Context(), s.store, ref, secretsIn(namespaces...), 0)
	require.NoError(s.t, err)
	for _, credential := range credentials {
		passwords = append(passwords, credential.Password)
	}
	return passwords
}

func TestCopyStandsInOnlyForASecretThatIsGone(t *testing.T) {
	s := newShortLived(t, map[string]string{"ci": "old"})
	require.NoError(t, s.keep("hub.test/app:1", "ci"))
	s.passwords["ci"] = "new"
	require.Equal(t, []string{"new"}, s.passwordsFor("hub.test/app:1", "ci"))

	delete(s.passwords, "ci")
	require.Equal(t, []string{"old"}, s.passwordsFor("hub.test/app:1", "ci"))
	require.Equal(t, []string{"old"}, s.passwordsFor("hub.test/app:1", "later"), "a later pod has replaced the Secrets in status")
	require.NoError(t, s.keep("hub.test/app:2", "ci"))
	require.Empty(t, s.passwordsFor("hub.test/app:2", "ci"))

	s.clock.Step(copyLifetime)
	require.Empty(t, s.passwordsFor("hub.test/app:1", "ci"))
	s.clock.Step(2 * PauseRecheck)
	s.reader.DropExpired()
	require.Zero(t, s.reader.Kept())
	require.Equal(t, 1, s.reader.secrets.Len(), "only the empty entry that DropExpired writes is cached")
}

func TestCopyServesOnlyItsOwnStore(t *testing.T) {
	s := newShortLived(t, map[string]string{"ci": "p"})
	s.store = "first"
	require.NoError(t, s.keep("hub.test/app:1", "ci"))
	require.Equal(t, []string{"p"}, s.passwordsFor("hub.test/app:1"))
	s.store = "second"
	require.Empty(t, s.passwordsFor("hub.test/app:1"))
}

func TestDigestTakesOverTheCopyOfTheTagThatItRanUnder(t *testing.T) {
	s := newShortLived(t, map[string]string{"ci": "p"})
	require.NoError(t, s.keep("hub.test/app:1", "ci"))
	delete(s.passwords, "ci")
	ran, other := "hub.test/app@sha256:"+strings.Repeat("a", 64), "hub.test/app@sha256:"+strings.Repeat("b", 64)
	require.NoError(t, s.keep(ran, "ci", "hub.test/app:1"))
	require.NoError(t, s.keep(other, "ci", "hub.test/app:2"))
	s.reader.Forget("hub.test/app:1")
	require.Equal(t, []string{"p"}, s.passwordsFor(ran, "ci"))
	require.Empty(t, s.passwordsFor(other, "ci"))
	require.Empty(t, s.passwordsFor("hub.test/app:1", "ci"))
}

func TestCopiesAreBoundedForEachNamespaceAndInAll(t *testing.T) {
	const size = 30 << 10
	s := newShortLived(t, map[string]string{})
	// fill returns how many copies a namespace gets.
	fill := func(namespace string) (copies int) {
		s.passwords[namespace] = strings.Repeat("x", size)
		for ; ; copies++ {
			require.Less(t, copies*size, maxKeptBytesPerNamespace)
			if err := s.keep(fmt.Sprintf("hub.test/%s:%d", namespace, copies), namespace); err != nil {
				require.ErrorIs(t, err, ErrNoRoom)
				return copies
			}
		}
	}
	require.Equal(t, fill("first"), fill("second"))
	for i := 0; fill(fmt.Sprint("ns", i)) > 0; i++ {
		require.Less(t, s.reader.Kept()*size, maxKeptBytes)
	}
	s.reader.Forget("hub.test/first:0")
	require.Equal(t, 1, fill("last"))
}
