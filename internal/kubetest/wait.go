package kubetest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

// Patience is how long a test waits for anything. It is generous, because machines are shared.
const Patience = 2 * time.Minute

const poll, slowPoll = 50 * time.Millisecond, 500 * time.Millisecond

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	eventually(t, what, poll, holds)
}

// EventuallySlowly is [Eventually] for a check that runs a program such as kubectl, which costs too much
// CPU at the usual rate. It can miss a condition that holds only briefly.
func EventuallySlowly(t testing.TB, what string, holds func() bool) {
	t.Helper()
	eventually(t, what, slowPoll, holds)
}

func eventually(t testing.TB, what string, pause time.Duration, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !holds(); time.Sleep(pause) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

type pointerTo[T any] interface {
	*T
	client.Object
}

// Await waits until an object of the same kind and name as like exists and a condition holds for it.
func Await[T any, P pointerTo[T]](t testing.TB, c client.Reader, like P, holds func(P) bool) P {
	t.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(poll) {
		object := P(new(T))
		err := c.Get(t.Context(), client.ObjectKeyFromObject(like), object)
		if err == nil && holds(object) {
			return object
		}
		if time.Now().After(deadline) {
			object.SetManagedFields(nil)
			last, _ := yaml.Marshal(object)
			t.Fatalf("gave up waiting for %T %s (error: %v):\n%s", like, like.GetName(), err, last)
		}
	}
}

// Edit changes the current version of an object.
func Edit[T any, P pointerTo[T]](t testing.TB, c client.Client, like P, change func(P)) {
	t.Helper()
	edit(t, c, like, change, func(object P) error { return c.Update(t.Context(), object) })
}

// EditStatus changes the status of the current version of an object.
func EditStatus[T any, P pointerTo[T]](t testing.TB, c client.Client, like P, change func(P)) {
	t.Helper()
	edit(t, c, like, change, func(object P) error { return c.Status().Update(t.Context(), object) })
}

func edit[T any, P pointerTo[T]](t testing.TB, c client.Reader, like P, change func(P), write func(P) error) {
	t.Helper()
	require.NoError(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object := P(new(T))
		if err := c.Get(t.Context(), client.ObjectKeyFromObject(like), object); err != nil {
			return err
		}
		change(object)
		return write(object)
	}))
}
