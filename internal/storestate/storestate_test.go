package storestate_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/imagevault/imagevault/api/v1alpha1"
	"github.com/imagevault/imagevault/internal/kube"
	"github.com/imagevault/imagevault/internal/storestate"
	"github.com/imagevault/imagevault/internal/work"
)

var start = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func TestProbesGetRarerTheLongerAStoreFails(t *testing.T) {
	for failingFor, delay := range map[time.Duration]time.Duration{0: 3 * time.Second, time.Minute: 30 * time.Second, time.Hour: 5 * time.Minute} {
		store := &v1alpha1.ImageStore{}
		storestate.Failed(store, work.Fault{Reason: "StoreUnreachable"}, "settings", start)
		now := start.Add(failingFor)
		storestate.Failed(store, work.Fault{Reason: "AccessDenied"}, "settings", now)
		assert.Equal(t, now.Add(delay), store.Status.NextProbeAt.Time, "after %s", failingFor)
	}
}

func TestReadyHoldsOnlyForTheSettingsThatWereProbed(t *testing.T) {
	for reason, seen := range map[string]struct {
		fingerprint string
		fault       *work.Fault
		suspended   bool
	}{
		"Probed":         {fingerprint: "probed", suspended: true},
		"Probing":        {fingerprint: "changed"},
		"Suspended":      {fingerprint: "changed", suspended: true},
		"SecretNotFound": {fault: &work.Fault{Reason: "SecretNotFound"}},
	} {
		store := &v1alpha1.ImageStore{Spec: v1alpha1.ImageStoreSpec{Suspend: seen.suspended}}
		storestate.Probed(store, "id", "probed", nil, start)
		storestate.SettingsSeen(store, seen.fingerprint, seen.fault, start)
		assert.Equal(t, reason, kube.Ready(store.Status.Conditions).Reason)
		assert.Equal(t, reason == "Probed", store.Ready(), reason)
	}
}
